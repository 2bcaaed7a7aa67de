"""The cases of the expert layer and of the grouped GEMM."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from amdkern import preshuffle, quantize
from amdkern._activation import as_activation
from amdkern._torch import checkpoints, references
from amdkern._torch.weights import Weight, described
from amdkern.profiler.case import DTYPES, Call, Case, Data, Operands, Tolerance, bytes_of, option, required


@dataclass(frozen=True, kw_only=True)
class Experts(Case):
    """Turns share their weights, which are large, and differ in their routing."""

    turns_differ = True

    experts: int = required("experts", "-e")
    format: str = option(
        "", "the weights' format, if they are quantised", *checkpoints.FORMATS, "int4", "int8", "nvfp4"
    )
    layout: str = option("rows", "how the weights are stored", "rows", "preshuffled")

    def _quantized(self, plain: Tensor, halves: int) -> Weight:
        """Each half of an expert's rows is a matrix of `plain`, and is quantised apart."""
        if not self.format:
            return Weight(plain.view(self.experts, -1, plain.shape[-1]))
        if self.format in checkpoints.FORMATS:
            weight = Weight(*checkpoints.quantize(plain, self.format, "rceil"))
            weight = weight._replace(format="fp8", block=(128, 128)) if self.format == "fp8_block" else weight
        else:
            weight = described(quantize(plain, self.format))
        data, scale, zero, whole = (
            each if each is None else each.view(self.experts, -1, each.shape[-1])
            for each in (weight.data, weight.scale, weight.zero, weight.global_scale)
        )
        parts = (plain.shape[1],) * halves if weight.format else None
        return weight._replace(data=data, scale=scale, parts=parts, zero=zero, global_scale=whole)  # type: ignore[arg-type]

    def _weights(
        self, data: Data, name: str, scale_name: str, rows: int, k: int, halves: int = 1
    ) -> Operands:
        """`kept` has what is made of the weights once, for all turns."""
        plain = data.values(self.dtype, self.experts * halves, rows, k, fan_in=k)
        if data.integers:
            plain *= 2.0 ** -(k.bit_length() // 2 + 2)  # or two GEMMs in a row would overflow fp16
        stored = self._quantized(plain, halves)
        passed = stored.passed()
        if self.layout == "preshuffled":
            passed = preshuffle(*passed), None
        kept = {
            "passed": dict(zip((name, scale_name), passed, strict=True)),
            "stored": stored,
            "plain": plain.view(self.experts, -1, k),
        }
        return {name: stored.data, scale_name: stored.scale, f"kept_{name}": kept}

    def arguments(self, operands: Operands) -> Operands:
        given = dict(operands)
        for name in [name for name in operands if name.startswith("kept_")]:
            given |= given.pop(name)["passed"]
        return given


def _torch_layer(case: "Moe", x: Tensor, w1: Tensor, w2: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(w1), device=x.device), right=True, out_int32=True)
    hidden = torch._grouped_mm(x[order // ids.shape[1]], w1.mT, ends)
    sorted_rows = torch._grouped_mm(references.activate(hidden, as_activation(case.activation)), w2.mT, ends)
    rows = torch.empty_like(sorted_rows).index_copy_(0, order, sorted_rows)
    return torch.bmm(weights.to(x.dtype)[:, None], rows.view(*ids.shape, -1))[:, 0]


@dataclass(frozen=True, kw_only=True)
class Moe(Experts):
    op = "moe_gemm"

    tokens: int = required("tokens", "-m")
    top_k: int = required("routes for each token")
    hidden: int = required("the hidden size")
    intermediate: int = required("the intermediate size")
    activation: str = option(
        "silu",
        "the activation",
        "silu",
        "gelu",
        "gelu_tanh",
        "swigluoai",
        "swiglustep",
        "situ",
        "relu2_no_mul",
    )
    quantize_activations: bool = option(False, "quantise both GEMMs' inputs")

    def _halves(self) -> int:
        activation = as_activation(self.activation)
        return 2 if activation.gated and not activation.interleaved else 1

    def _first_rows(self) -> int:
        return self.intermediate * (1 + as_activation(self.activation).gated)

    def operands(self, data: Data) -> Operands:
        if self.top_k > self.experts:
            raise ValueError(f"top_k is {self.top_k}, but must be at most the {self.experts} experts")
        halves = self._halves()
        layer = {
            **self._weights(data, "w1", "w1_scale", self._first_rows() // halves, self.hidden, halves),
            **self._weights(data, "w2", "w2_scale", self.hidden, self.intermediate),
            "activation": self.activation,
            "quantize_activations": self.quantize_activations,
        }
        return self.next_turn(layer, data)

    def next_turn(self, operands: Operands, data: Data) -> Operands:
        scores = torch.randn(self.tokens, self.experts, device=data.device, generator=data.generator)
        weights, ids = scores.softmax(-1).topk(self.top_k)
        x = data.values(self.dtype, self.tokens, self.hidden)
        return {**operands, "x": x, "topk_weights": weights / weights.sum(-1, keepdim=True), "topk_ids": ids}

    def flops(self, result: Any) -> int:
        return 2 * self.tokens * self.top_k * self.hidden * (self._first_rows() + self.intermediate)

    def bytes_read(self, operands: Operands) -> int:
        weights = bytes_of([operands[name] for name in ("w1", "w1_scale", "w2", "w2_scale")])
        return weights // self.experts * len(operands["topk_ids"].unique()) + bytes_of(operands["x"])

    def _rounded(self, rows: Tensor) -> Tensor:
        rows = rows.to(DTYPES[self.dtype])
        if not (self.quantize_activations and self.format):
            return rows.float()
        return checkpoints.round_activations(rows, self.format.removesuffix("_e5m2"))

    def reference(self, operands: Operands) -> Tensor:
        x, ids = self._rounded(operands["x"]), operands["topk_ids"]
        w1, w2, result = operands["kept_w1"]["stored"], operands["kept_w2"]["stored"], torch.zeros_like(x)
        for expert in ids.unique().tolist():
            tokens, routes = (ids == expert).nonzero(as_tuple=True)
            first = references.expert(x[tokens], w1, None, expert, self._halves() == 2)
            hidden = self._rounded(references.activate(first, as_activation(self.activation)))
            second = references.expert(hidden, w2, None, expert)
            result[tokens] += second * operands["topk_weights"][tokens, routes, None]
        return result

    def peer(self, operands: Operands) -> Call:
        """A sort and two _grouped_mm, on weights that are not quantised."""
        w1, w2 = operands["kept_w1"]["plain"], operands["kept_w2"]["plain"]
        return partial(
            _torch_layer, self, operands["x"], w1, w2, operands["topk_weights"], operands["topk_ids"]
        )

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        """Each route's rows are rounded, and a last bit there can change a quantised activation."""
        return Tolerance(torch.finfo(dtype).eps, 1.0 if self.quantize_activations and self.format else 2**-4)


@dataclass(frozen=True, kw_only=True)
class Grouped(Experts):
    op = "grouped_gemm"

    m: int = required("rows, over all experts", "-m")
    n: int = required("output features", "-n")
    k: int = required("input features", "-k")

    def operands(self, data: Data) -> Operands:
        return self.next_turn(self._weights(data, "weights", "weight_scale", self.n, self.k), data)

    def next_turn(self, operands: Operands, data: Data) -> Operands:
        owners = torch.randint(self.experts, (self.m,), device=data.device, generator=data.generator)
        offsets = owners.bincount(minlength=self.experts).cumsum(0).int()
        return {**operands, "x": data.values(self.dtype, self.m, self.k), "offsets": offsets}

    def _row_counts(self, operands: Operands) -> list[int]:
        counts: list[int] = operands["offsets"].diff(prepend=operands["offsets"].new_zeros(1)).tolist()
        return counts

    def flops(self, result: Any) -> int:
        return 2 * self.m * self.n * self.k

    def bytes_read(self, operands: Operands) -> int:
        weights = bytes_of([operands["weights"], operands["weight_scale"]])
        return weights // self.experts * sum(map(bool, self._row_counts(operands))) + bytes_of(operands["x"])

    def reference(self, operands: Operands) -> Tensor:
        groups = enumerate(operands["x"].float().split(self._row_counts(operands)))
        weights = operands["kept_weights"]["stored"], None
        return torch.cat([references.expert(rows, *weights, index) for index, rows in groups if len(rows)])

    def peer(self, operands: Operands) -> Call:
        return partial(
            torch._grouped_mm, operands["x"], operands["kept_weights"]["plain"].mT, operands["offsets"]
        )
