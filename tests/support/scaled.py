"""Quantised operands with a different scale in every row and block, and their values in float64."""

import re
from dataclasses import dataclass

import amdkern
import pytest
import torch

from buildlib import tables

FP8 = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}
PLAIN = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
FP4_VALUES = torch.tensor(
    [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64
)


@dataclass
class Operand:
    codes: torch.Tensor
    scale: torch.Tensor | None
    values: torch.Tensor  # float64, on the host


def put(backend, tensor, strides=None, offset=0):
    """Among bytes of all ones, which are NaNs in most formats. Matrices have aligned rows by default."""
    size = tensor.dtype.itemsize
    if strides is None and tensor.dim() == 2:
        strides = ((tensor.shape[1] * size // 16 + 1) * 16 // size, 1)
    strides = strides or torch.empty(tensor.shape, device="meta").stride()
    extent = (
        offset
        + 1
        + sum(max(length - 1, 0) * stride for length, stride in zip(tensor.shape, strides, strict=True))
    )
    bits = getattr(torch, f"int{8 * size}")
    view = backend.storage(extent, bits).fill_(-1).as_strided(tensor.shape, strides, offset)
    return view.copy_(tensor.view(bits)).view(tensor.dtype)


def decoded(codes):
    if codes.dtype is torch.uint8:
        return FP4_VALUES[torch.stack((codes & 15, codes >> 4), -1).flatten(-2).long()]
    return codes.double()


def e8m0_values(scale):
    return torch.where(scale == 255, torch.nan, 2.0 ** (scale.double() - 127))


def encoded(values, kind):
    """Values that the format holds exactly; or rounded, if it is not fp4."""
    if kind != "e2m1":
        return values.to({**FP8, **PLAIN}[kind])
    nibbles = (values[..., None] - FP4_VALUES).abs().argmin(-1).to(torch.uint8)
    return nibbles[..., ::2] | nibbles[..., 1::2] << 4


def _random_codes(shape, kind, exact):
    return encoded(torch.randint(-4, 5, shape).double() if exact else torch.randn(shape).double() * 3, kind)


def mx_of(backend, codes, scale):
    values = decoded(codes) * e8m0_values(scale).repeat_interleave(32, -1)
    return Operand(put(backend, codes), put(backend, scale), values)


def mx(backend, shape, kind="e4m3", exact=True):
    """With `exact`, every sum is exact in fp32, in any order."""
    codes = _random_codes(shape, kind, exact)
    if kind in PLAIN:
        return Operand(put(backend, codes), None, codes.double())
    spread = 2 if exact else 6
    return mx_of(
        backend,
        codes,
        torch.randint(127 - spread, 128 + spread, (*shape[:-1], shape[-1] // 32), dtype=torch.uint8),
    )


def fp8(backend, shape, kind="e4m3", block=(1, 128), exact=True, scale_type=torch.float32):
    """A side of `block` that is None spans the operand."""
    codes = _random_codes(shape, kind, exact)
    if kind in PLAIN:
        return Operand(put(backend, codes), None, codes.double())
    sides = [side or max(length, 1) for side, length in zip(block, shape[-2:], strict=True)]
    counts = [
        1 if given is None else -(-length // side)
        for length, side, given in zip(shape[-2:], sides, block, strict=True)
    ]
    factors = 2.0 ** torch.randint(-2, 3, (*shape[:-2], *counts))
    scale = (factors if exact else factors * (1 + torch.rand_like(factors))).to(scale_type)
    spread = scale.double().repeat_interleave(sides[0], -2).repeat_interleave(sides[1], -1)
    return Operand(
        put(backend, codes), put(backend, scale), codes.double() * spread[..., : shape[-2], : shape[-1]]
    )


def call(op, a, b, bias=None, shuffled=False, **options):
    weight, scale = (amdkern.preshuffle(b.codes, b.scale), None) if shuffled else (b.codes, b.scale)
    if op is amdkern.wvsplitk_gemm:
        return op(a.codes, weight, bias, x_scale=a.scale, weight_scale=scale, **options)
    return op(a.codes, weight, a.scale, scale, bias, **options)


def variants_for(backend, op, a, b, shuffled=False):
    """Every kernel that can take the operands, as the refusal of another lists them."""
    with pytest.raises(ValueError, match="must be one of") as refusal:
        call(op, a, b, shuffled=shuffled, variant="none")
    return str(refusal.value).partition("must be one of ")[2].split(", ")


@dataclass(frozen=True)
class Variant:
    """A kernel, with operands that it can take."""

    name: str
    is_mx: bool = True
    a: str = "e4m3"
    b: str = "e4m3"
    shuffled: bool = False
    tokens: int = 16
    rows: int = 32
    step: int = 512
    stages: int = 2
    k_unit: int = 32  # of which K must be a multiple

    def __str__(self):
        return self.name + ("" if self.b not in PLAIN else f"_{self.b}") + ("" if self.is_mx else "_blocks")

    @property
    def op(self):
        return (
            amdkern.wvsplitk_gemm
            if self.b in PLAIN
            else amdkern.mxfp8_gemm
            if self.is_mx
            else amdkern.blockscale_gemm
        )

    def operands(self, backend, tokens, rows, k, exact=True):
        if self.is_mx:
            return mx(backend, (tokens, k), self.a, exact), mx(backend, (rows, k), self.b, exact)
        return fp8(backend, (tokens, k), self.a, exact=exact), fp8(
            backend, (rows, k), self.b, (128, 128), exact
        )

    def __call__(self, a, b, bias=None, **options):
        unsplit = {} if self.b in PLAIN else {"split_k": 1}
        name = self.name + ("_split1" if self.b in PLAIN else "")
        return call(self.op, a, b, bias, self.shuffled, variant=name, **unsplit | options)


def _variant_of(kernel, target):
    constants, name = kernel.constants, re.sub("^scaled_|_(bf|fp)16$", "", kernel.name)
    if "TYPE" in constants:
        kinds = {"a": constants["TYPE"].lower(), "b": constants["TYPE"].lower(), "shuffled": True}
    else:
        a = constants.get("A_FORMAT", "AS_BF16").replace("AS_BF16", "E4M3").lower()
        kinds = {"a": a, "b": constants["B_FORMAT"].lower(), "shuffled": constants.get("B_DIRECT") == "1"}
    if constants.get("AS_IS") == "1" and target.name == "gfx942":
        kinds |= {"a": "e4m3fnuz", "b": "e4m3fnuz"}
    is_mx = constants["SCALING"] != "BLOCK_SCALED"
    tokens, rows, stages = (int(constants[side]) for side in ("TILE_M", "TILE_N", "STAGES"))
    streams = kernel.source.stem == "stream"
    if streams:
        bits = {"E2M1": 4, "E4M3": 8}.get(constants["B_FORMAT"], 16)
        step = int(constants["WAVES_K"]) * int(constants["STEP_BYTES"]) * 8 // bits
    else:
        step = 256 if "e2m1_e2m1_words" in name else 128 if "NATIVE" in constants["PRODUCT"] else 64
        step = step * int(constants["STEP_BYTES"]) // 128
    in_words = constants["PRODUCT"] == "NATIVE_MX" and (streams or re.search("registers|words", name))
    k_unit = 128 if in_words else 32 if is_mx else 16
    return Variant(name, is_mx, **kinds, tokens=tokens, rows=rows, step=step, stages=stages, k_unit=k_unit)


def needs_quantized(kernel):
    """Whether only a Quantized can describe its weights. support/formats.py has those."""
    constants = kernel.constants
    return constants.get("B_FORMAT") in ("INT8", "NV_E2M1") or constants.get("GROUP_K", "0") != "0"


def variants(backend):
    if not backend.is_gpu:
        return [
            Variant(name, is_mx, rows=12, step=256, k_unit=32 if is_mx else 16)
            for name in backend.variants("variant")
            for is_mx in (True, False)
        ]
    target = next(target for target in tables.targets() if target.name == backend.name)
    built = [
        kernel
        for kernel in tables.kernels(target)
        if "B_FORMAT" in kernel.constants and not needs_quantized(kernel) and "transposed" not in kernel.name
    ]
    return [
        *(_variant_of(kernel, target) for kernel in built),
        *(Variant("gather", is_mx, rows=64, step=32, k_unit=32 if is_mx else 16) for is_mx in (True, False)),
    ]


def reference(a, b, bias=None):
    return a.values @ b.values.T + (0 if bias is None else bias.cpu().double())


def assert_exact(result, a, b, bias=None):
    torch.testing.assert_close(
        result.cpu(), reference(a, b, bias).to(result.dtype), rtol=0, atol=0, equal_nan=True
    )
