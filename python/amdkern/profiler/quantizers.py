"""The cases of the quantisers. torch has none, so their peer is a copy that moves as many bytes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import amdkern
from amdkern._torch import checkpoints
from amdkern.profiler.case import DTYPES, Call, Case, Data, Operands, Tolerance, bytes_of, option, required
from amdkern.profiler.gemms import MX_FORMATS


@dataclass(frozen=True, kw_only=True)
class Quantizer(Case):
    has_variants = False

    m: int = required("rows", "-m")
    k: int = required("columns", "-k")

    def flops(self, result: Any) -> int:
        return 0

    def reference(self, operands: Operands) -> Tensor:
        x: Tensor = operands["x"]
        return x.float()

    def peer(self, operands: Operands) -> Call:
        result = getattr(amdkern, self.op)(**operands)
        first: Tensor = next(iter(operands.values()))
        return first.new_zeros((self.bytes_read(operands) + bytes_of(result)) // 8, dtype=torch.int32).clone


@dataclass(frozen=True, kw_only=True)
class QuantizeMx(Quantizer):
    op = "quantize_mx"

    format: str = option("mxfp8", "the format", *MX_FORMATS)

    def operands(self, data: Data) -> Operands:
        return {"x": data.values(self.dtype, self.m, self.k), "format": self.format}

    def values_of(self, result: Any) -> Tensor:
        return checkpoints.dequantize(*result)

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        """Half a unit of the format's last place, for normal values and for denormal ones."""
        return {"mxfp4": Tolerance(2**-2, 2**-1), "mxfp8_e5m2": Tolerance(2**-3, 2**-10)}.get(
            self.format, Tolerance(2**-4, 2**-10)
        )


@dataclass(frozen=True, kw_only=True)
class DequantizeMx(Quantizer):
    op = "dequantize_mx"

    format: str = option("mxfp8", "the format", *MX_FORMATS)

    def operands(self, data: Data) -> Operands:
        codes, scale = amdkern.quantize_mx(data.values(self.dtype, self.m, self.k), self.format)
        return {"data": codes, "scale": scale, "out_dtype": DTYPES[self.dtype]}

    def reference(self, operands: Operands) -> Tensor:
        return checkpoints.dequantize(operands["data"], operands["scale"])


@dataclass(frozen=True, kw_only=True)
class QuantizeBlock(Quantizer):
    op = "quantize_block"

    block_rows: int = option(1, "the rows that share a scale")

    def operands(self, data: Data) -> Operands:
        return {"x": data.values(self.dtype, self.m, self.k), "block": (self.block_rows, 128)}

    def values_of(self, result: Any) -> Tensor:
        codes, scale = result
        return checkpoints.dequantize(codes, scale, block_rows=self.block_rows)

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        return Tolerance(2**-4, 2**-10)


@dataclass(frozen=True, kw_only=True)
class QuantizeTokens(Quantizer):
    op = "quantize_tokens"

    format: str = option("fp8", "the format", "fp8", "int8")

    def operands(self, data: Data) -> Operands:
        dtype = torch.int8 if self.format == "int8" else torch.float8_e4m3fn
        return {"x": data.values(self.dtype, self.m, self.k), "out_dtype": dtype}

    def values_of(self, result: Any) -> Tensor:
        codes, scale = result
        values: Tensor = codes.float() * scale
        return values

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        """Half a step of int8 is a 254th of the largest value, which is under eight times a typical one."""
        return Tolerance(0, 2**-5) if self.format == "int8" else Tolerance(2**-4, 2**-10)
