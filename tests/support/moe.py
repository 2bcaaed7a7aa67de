"""Expert layers of every format, and a float64 loop over their tokens."""

from dataclasses import dataclass, field

import amdkern
import torch
import torch.nn.functional as F
from amdkern import Activation

from support import scaled
from support.scaled import Operand, put

RELU2 = Activation("relu2")
FORMATS = ("plain", "blocks", "rows", "tensor", "e4m3", "e5m2", "e2m1")


def _sparse_integers(shape):
    """About eight of -1, 1 and 2 in a row, which keeps the sums of both GEMMs exact."""
    return torch.tensor([-1.0, 1.0, 2.0])[torch.randint(3, shape)].double() * (
        torch.rand(shape) * shape[-1] < 8
    )


def experts(backend, shape, format, dtype, paired=False):
    values = _sparse_integers(shape)
    if format == "plain":
        return Operand(put(backend, values.to(dtype)), None, values)
    if format in ("e4m3", "e5m2", "e2m1"):
        scale = torch.randint(125, 128, (*shape[:2], shape[2] // 32), dtype=torch.uint8)
        return scaled.mx_of(backend, scaled.encoded(values, format), scale)
    format, _, encoding = format.partition("_")
    rows = torch.arange(shape[1])
    block_of_row = {"tensor": rows * 0, "rows": rows, "blocks": rows // 128}[format]
    if format == "blocks" and paired:
        half = shape[1] // 2
        block_of_row = rows % half // 128 + rows // half * -(-half // 128)
    block_of_k = torch.arange(shape[2]) // 128 * (format == "blocks")
    scale = 2.0 ** torch.randint(-2, 1, (shape[0], int(block_of_row[-1]) + 1, int(block_of_k[-1]) + 1))
    stored = scale if format == "blocks" else scale[:, :, 0] if format == "rows" else scale[:, 0, 0]
    return Operand(
        put(backend, scaled.encoded(values, f"e4m3{encoding}")),
        put(backend, stored),
        values * scale[:, block_of_row][:, :, block_of_k],
    )


def activate(activation, sums):
    limit = activation.limit or torch.inf
    gate, up = sums, None
    if activation.gated:
        gate, up = (sums[..., ::2], sums[..., 1::2]) if activation.interleaved else sums.chunk(2, -1)
    g, alpha, beta = gate.clamp(max=limit), activation.alpha, activation.beta
    if activation.kind == "situ":
        u = up.clamp(-limit, limit)
        return alpha * (g / alpha).tanh() * g.sigmoid() * (beta * (u / beta).tanh() if beta else u)
    value = {
        "silu": g * torch.sigmoid(activation.alpha * g),
        "swiglustep": F.silu(gate).clamp(max=limit),
        "gelu": F.gelu(g),
        "gelu_tanh": F.gelu(g, approximate="tanh"),
        "relu2": F.relu(g).square(),
    }[activation.kind]
    return value if up is None else value * (up.clamp(-limit, limit) + activation.beta)


def _quantized(row, format):
    """By torch alone: the scale is the least under which nothing saturates."""
    block, largest = {"e4m3": (32, 448), "e2m1": (32, 6), "blocks": (128, 448)}[format]
    parts = []
    for part in row.split(block):
        scale = (part.abs().max() / largest).clamp(min=2.0**-126)
        scale = scale.float().double() if format == "blocks" else 2 ** scale.log2().ceil()
        if format == "e2m1":  # ties go to the even code, which argmin finds first in this order
            grid = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6]).double()
            parts.append(grid[((part / scale).abs()[:, None] - grid).abs().argmin(1)] * part.sign() * scale)
        else:
            parts.append(
                (part.float() / scale.float()).clamp(-448, 448).to(torch.float8_e4m3fn).double() * scale
            )
    return torch.cat(parts)


@dataclass
class Layer:
    x: torch.Tensor
    w1: Operand
    w2: Operand
    weights: torch.Tensor
    ids: torch.Tensor
    format: str
    options: dict = field(default_factory=dict)
    parts: tuple | None = None  # of w1, where the shape of its scales would not tell

    def arguments(self, shuffled=False):
        w1, w2 = (self.w1.codes, self.w1.scale), (self.w2.codes, self.w2.scale)
        if self.parts:
            w1 = amdkern.Quantized(*w1, "fp8", parts=self.parts), None
        if shuffled:
            w1, w2 = (amdkern.preshuffle(*w1), None), (amdkern.preshuffle(*w2), None)
        given = dict(zip(("w1", "w1_scale", "w2", "w2_scale"), (*w1, *w2), strict=True))
        return {"x": self.x, "topk_weights": self.weights, "topk_ids": self.ids, **given, **self.options}

    def __call__(self, shuffled=False, **options):
        return amdkern.moe_gemm(**self.arguments(shuffled) | options)

    def _input(self, row):
        mode = self.options.get("quantize_activations")
        is_mx = self.format in ("e4m3", "e5m2", "e2m1")
        return (
            _quantized(
                row, "e2m1" if (self.format, mode) == ("e2m1", True) else "e4m3" if is_mx else "blocks"
            )
            if mode
            else row
        )

    def reference(self):
        """Intermediates have x's type."""
        host = {
            name: value.cpu() if torch.is_tensor(value) else value for name, value in self.options.items()
        }
        on_input, mapping = host.get("apply_router_weight_on_input"), host.get("expert_map")
        w1_bias, w2_bias = (
            host.get(name, torch.zeros(len(self.w1.values))).double() for name in ("w1_bias", "w2_bias")
        )
        result = torch.zeros(self.x.shape, dtype=torch.float64)
        for token, (row, ids, weights) in enumerate(
            zip(self.x.cpu().double(), self.ids.tolist(), self.weights.tolist(), strict=True)
        ):
            for given, weight in zip(ids, weights, strict=True):
                expert = (
                    given if mapping is None else int(mapping[given]) if 0 <= given < len(mapping) else -1
                )
                if not 0 <= expert < len(self.w1.values):
                    continue
                sums = (
                    self.w1.values[expert] @ self._input(row) * (weight if on_input else 1) + w1_bias[expert]
                )
                middle = activate(host["activation"], sums).to(self.x.dtype).double()
                hidden = (
                    (self.w2.values[expert] @ self._input(middle) + w2_bias[expert]).to(self.x.dtype).double()
                )
                result[token] += hidden * (1 if on_input else weight)
        return result

    def assert_exact(self, result):
        torch.testing.assert_close(
            result.cpu(), self.reference().to(result.dtype), rtol=0, atol=0, equal_nan=True
        )

    def assert_close(self, result, share):
        """For each token, within a share of its length."""
        wanted = self.reference()
        errors = (result.cpu().double() - wanted).norm(dim=1)
        assert (errors <= share * wanted.norm(dim=1)).all(), (errors / wanted.norm(dim=1)).max()


def layer(
    backend,
    tokens=5,
    count=3,
    top_k=2,
    hidden=64,
    intermediate=32,
    format="plain",
    dtype=torch.bfloat16,
    activation=RELU2,
    biases=False,
    restarts=True,
    **options,
):
    """Its limit keeps a square small, so that with relu2 the result is exact."""
    if activation is RELU2:
        activation = Activation("relu2", limit=3.0)
    rows = intermediate * (1 + activation.gated)
    is_paired = activation.gated and not activation.interleaved
    w1 = experts(backend, (count, rows, hidden), format, dtype, is_paired and restarts)
    is_ambiguous = is_paired and format.startswith("blocks") and intermediate % 128 > 64
    parts = None if not is_ambiguous else (intermediate,) * 2 if restarts else (rows,)
    w2 = experts(backend, (count, hidden, intermediate), format, dtype)
    if biases:
        options |= {
            name: put(backend, torch.randint(-2, 3, (count, size)).to(dtype))
            for name, size in (("w1_bias", rows), ("w2_bias", hidden))
        }
    x = put(backend, torch.randint(-2, 3, (tokens, hidden)).to(dtype))
    weights = put(backend, 2.0 ** torch.randint(-1, 2, (tokens, top_k)))
    ids = put(backend, torch.randint(count, (tokens, top_k), dtype=torch.int32))
    return Layer(x, w1, w2, weights, ids, format, {"activation": activation, **options}, parts)
