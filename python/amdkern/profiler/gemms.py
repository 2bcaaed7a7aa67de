"""The cases of the plain and scaled GEMMs."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern import preshuffle, quantize, quantize_block, quantize_mx, quantize_tokens
from amdkern._api.weights import USUAL_BLOCKS
from amdkern._torch import references
from amdkern._torch.weights import Weight, values_of
from amdkern.profiler.case import DTYPES, Call, Case, Data, Operands, Tolerance, option, required, to_fp8

MX_FORMATS = ("mxfp8", "mxfp8_e5m2", "mxfp4")
DESCRIBED_FORMATS = ("int4", "int8", "fp8", "nvfp4")
FP8_SLACK = 2**-7  # some chips' fp8 instructions keep only about 14 bits of their sums


@dataclass(frozen=True, kw_only=True)
class Gemm(Case):
    names: ClassVar[tuple[str, ...]] = ("a", "b", "a_scale", "b_scale", "bias")

    m: int = required("tokens", "-m")
    n: int = required("output features", "-n")
    k: int = required("input features", "-k")
    bias: bool = option(False, "add a bias")
    out_dtype: str = option("", "the result's type", *DTYPES)
    layout: str = option("rows", "how the weight is stored", "rows", "padded", "columns", "preshuffled")
    split_k: int = option(0, "into how many parts K is split; 0 leaves it to the plan", least=0)

    def quantize(self, a: Tensor, b: Tensor) -> tuple[tuple[Tensor, Any], tuple[Tensor, Any]]:
        return (a, None), (b, None)

    def weight(self, operands: Operands) -> Weight:
        return Weight(operands[self.names[1]], operands[self.names[3]])

    def _stored(self, weight: Tensor) -> Tensor:
        rows, columns = weight.shape
        strides = {"padded": (columns + 128, 1), "columns": (1, rows)}.get(self.layout)
        return weight.new_empty_strided(weight.shape, strides).copy_(weight) if strides else weight

    def operands(self, data: Data) -> Operands:
        a, b = data.values(self.dtype, self.m, self.k), data.values(self.dtype, self.n, self.k, fan_in=self.k)
        (a, a_scale), (b, b_scale) = self.quantize(a, b)
        bias = data.values(self.dtype, self.n) if self.bias else None
        return dict(zip(self.names, (a, self._stored(b), a_scale, b_scale, bias), strict=True))

    def arguments(self, operands: Operands) -> Operands:
        _, b, _, b_scale, _ = self.names
        given = {name: operands[name] for name in self.names} | {
            "out_dtype": DTYPES[self.out_dtype or self.dtype]
        }
        given[b], given[b_scale] = self.weight(operands).passed()
        if self.layout == "preshuffled":
            given |= {b: preshuffle(given[b], given[b_scale]), b_scale: None}
        return given if self.variant_suffix() or not self.split_k else {**given, "split_k": self.split_k}

    def flops(self, result: Any) -> int:
        return 2 * self.m * self.n * self.k

    def reference(self, operands: Operands) -> Tensor:
        a, _, a_scale, _, bias = (operands[name] for name in self.names)
        return references.gemm(a, self.weight(operands), a_scale, bias)

    def peer(self, operands: Operands) -> Call:
        """F.linear, on operands that are kept dequantised."""
        a, b, a_scale, b_scale, bias = (operands[name] for name in self.names)
        a = references.tokens(a, a_scale, self.weight(operands))
        b = b if b_scale is None else values_of(self.weight(operands))
        return partial(F.linear, a.to(DTYPES[self.dtype]), b.to(DTYPES[self.dtype]), bias)


@dataclass(frozen=True, kw_only=True)
class Wvsplitk(Gemm):
    op = "wvsplitk_gemm"
    names = ("x", "weight", "x_scale", "weight_scale", "bias")

    fp8: str = option("", "which operands are fp8, with a scale for each row", "weight", "both")
    format: str = option("", "the weight's format, as amdkern.quantize makes it", *DESCRIBED_FORMATS)
    group: int = option(
        0, "the elements of a row that share a scale in that format; 0 for its default", least=0
    )
    quantize_activations: bool = option(False, "against int8, pass int8 tokens")

    def quantize(self, a: Tensor, b: Tensor) -> tuple[tuple[Tensor, Any], tuple[Tensor, Any]]:
        if self.fp8 != "both":
            return (a, None), to_fp8(b, per_row=True) if self.fp8 else (b, None)
        codes, scale = to_fp8(a, per_row=True)
        return (codes, scale[:, None]), to_fp8(b, per_row=True)

    def operands(self, data: Data) -> Operands:
        if (
            (self.fp8 and self.format)
            or (self.group and not self.format)
            or (self.quantize_activations and self.format != "int8")
        ):
            raise ValueError(
                "--group needs --format, which excludes --fp8, and --quantize-activations needs --format int8"
            )
        operands = super().operands(data)
        if not self.format:
            return operands
        weight = quantize(operands["weight"], self.format, block=(1, self.group) if self.group else None)
        if self.quantize_activations:
            operands["x"], operands["x_scale"] = quantize_tokens(operands["x"], out_dtype=torch.int8)
        return operands | {
            "weight": self._stored(weight.data),
            "weight_scale": weight.scale,
            "zero": weight.zero,
            "global_scale": weight.global_scale,
        }

    def weight(self, operands: Operands) -> Weight:
        if not self.format:
            return super().weight(operands)
        told = None, self.format, (1, self.group) if self.group else USUAL_BLOCKS.get(self.format)
        return Weight(
            operands["weight"], operands["weight_scale"], *told, operands["zero"], operands["global_scale"]
        )

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        plain = super().tolerance(dtype)
        return Tolerance(plain.relative, FP8_SLACK) if self.fp8 == "both" else plain

    def is_exact_on_integers(self) -> bool:
        return not (self.fp8 or self.format)

    def variant_suffix(self) -> str:
        return f"_split{self.split_k}" if self.split_k else ""


@dataclass(frozen=True, kw_only=True)
class Mxfp8(Gemm):
    op = "mxfp8_gemm"

    a_format: str = option("mxfp8", "the activations' format", *MX_FORMATS, "none")
    b_format: str = option("mxfp8", "the weight's format", *MX_FORMATS)

    def quantize(self, a: Tensor, b: Tensor) -> tuple[tuple[Tensor, Any], tuple[Tensor, Any]]:
        activations = (a, None) if self.a_format == "none" else quantize_mx(a, self.a_format)
        return activations, quantize_mx(b, self.b_format)

    def is_exact_on_integers(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Blockscale(Gemm):
    op = "blockscale_gemm"

    a_format: str = option("fp8", "the activations' format", "fp8", "none")

    def quantize(self, a: Tensor, b: Tensor) -> tuple[tuple[Tensor, Any], tuple[Tensor, Any]]:
        return (a, None) if self.a_format == "none" else quantize_block(a), quantize_block(b, (128, 128))

    def peer(self, operands: Operands) -> Call:
        """torch._scaled_mm where it takes the operands, with the scales in the layout that it asks for."""
        a, b, a_scale, b_scale, bias = operands.values()
        if a_scale is None or not a.is_cuda:
            return super().peer(operands)
        scales = a_scale.T.contiguous().T, b_scale.T
        call = partial(torch._scaled_mm, a, b.T, *scales, bias, out_dtype=DTYPES[self.dtype])
        try:
            call()
        except (RuntimeError, ValueError):
            return super().peer(operands)
        return call

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        return Tolerance(super().tolerance(dtype).relative, FP8_SLACK)
