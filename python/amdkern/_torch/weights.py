"""Any weight as plain tensors and words, and its values by torch alone: for the calls that torch must see."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amdkern._api.weights import Layout, Quantized
from amdkern._torch import checkpoints
from amdkern._torch.checkpoints import MX_BLOCK, SCALE_BLOCK, block_count

_SIDES = (128, 64, 32)


class Weight(NamedTuple):
    """The fields after the scale are a Quantized's, in the order that torch.ops.amdkern takes them."""

    data: Tensor
    scale: Tensor | None = None
    parts: Sequence[int] | None = None
    format: str | None = None  # None leaves the meaning to the types and shapes
    block: Sequence[int] | None = None
    zero: Tensor | None = None
    global_scale: Tensor | None = None

    @property
    def row_length(self) -> int:
        if self.data.dtype is torch.int32:
            return 8 * self.data.shape[-1]
        return self.data.shape[-1] if self.format == "int8" else checkpoints.row_length(self.data)

    @property
    def is_mx(self) -> bool:
        if self.format not in (None, "fp8") or self.scale is None:
            return self.format in ("mxfp8", "mxfp4")
        return tuple(self.block or (1, MX_BLOCK)) == (1, MX_BLOCK) and checkpoints.is_mx(
            self.data, self.scale
        )

    def passed(self) -> tuple[Any, Tensor | None]:
        """The weight and the scale that a GEMM takes."""
        if self.format is None and all(each is None for each in self[2:]):
            return self.data, self.scale
        format = self.format or ("mxfp4" if checkpoints.is_fp4(self.data) else "fp8")
        options = {
            "block": self.block,
            "zero": self.zero,
            "global_scale": self.global_scale,
            "parts": self.parts,
        }
        return Quantized(self.data, self.scale, format, **options), None  # type: ignore[arg-type]

    def expert(self, index: int) -> "Weight":
        scale, zero, whole = (
            each if each is None or not each.dim() else each[index if len(each) > 1 else 0]
            for each in (self.scale, self.zero, self.global_scale)
        )
        return self._replace(data=self.data[index].flatten(1), scale=scale, zero=zero, global_scale=whole)


def described(weight: Quantized) -> Weight:
    return Weight(
        weight.data, weight.scale, weight.parts, weight.format, weight.block, weight.zero, weight.global_scale
    )


def _unshuffled(groups: Tensor, rows: int, length: int) -> Tensor:
    """From [..., groups of rows, runs, rows of a group, items of a run]."""
    return groups.transpose(-3, -2).flatten(-2).flatten(-3, -2)[..., :rows, :length]


def unpacked(
    data: Tensor, scale: Any, zero: Any, global_scale: Any, layout: Layout | None, has_fnuz: bool
) -> Weight:
    """From what the extension takes. `has_fnuz` is of the device, where preshuffle then moved e4m3's NaN."""
    shape, format, block, parts = layout or (None, None, None, None)
    if shape:
        data = _unshuffled(data, *shape)
        if data.dtype is torch.float8_e4m3fn and has_fnuz:
            codes = data.view(torch.uint8)
            data = codes.masked_fill(codes == 0x80, 0x7F).view(data.dtype)
        if scale is not None and scale.dim() == data.dim() + 2:
            scale = _unshuffled(scale, shape[0], checkpoints.row_length(data) // MX_BLOCK)
    return Weight(data, scale, parts, format, block, zero, global_scale)


def _codes(weight: Weight) -> Tensor:
    data = weight.data
    if data.dtype is torch.int32:
        data = data.contiguous().view(torch.uint8)
    if weight.format == "int4":
        return checkpoints.nibbles(data).float()
    return data.float() if weight.format == "int8" else checkpoints.code_values(data)


def _by_row(factors: Tensor, rows: int, parts: Sequence[int]) -> Tensor:
    """From one for the matrix, for each row or for each part."""
    factors = factors.reshape(-1, 1)
    if len(factors) in (1, rows):
        return factors
    if len(factors) != len(parts):
        raise ValueError(f"{len(factors)} scales fit neither {rows} rows nor {len(parts)} parts")
    return torch.cat([factor.expand(part, 1) for factor, part in zip(factors, parts, strict=True)])


def _block_of(weight: Weight, factors: Tensor, parts: Sequence[int]) -> Sequence[int] | None:
    """None where no scale changes along K."""
    k, rows = weight.row_length, sum(parts)
    blocks = (
        [(1, 16)]
        if weight.format == "nvfp4"
        else product((*_SIDES, 1) if weight.format == "fp8" else (1,), _SIDES)
    )
    fits = [
        block
        for block in blocks
        if block == tuple(weight.block or block)
        and factors.shape == (sum(block_count(part, block[0]) for part in parts), block_count(k, block[1]))
    ]
    if (
        fits
        and not weight.block
        and weight.format != "nvfp4"
        and factors.shape[0] == 1 < factors.shape[1] == rows
    ):
        raise ValueError(
            f"a scale of shape {list(factors.shape)} fits both rows and blocks. Say which with block"
        )
    if not fits and (
        (weight.block and weight.block[1] < k) or factors.numel() != max(factors.shape, default=1)
    ):
        raise ValueError(f"a scale of shape {list(factors.shape)} does not fit {rows} rows of {k}")
    return fits[0] if fits else None


def _spread(weight: Weight, factors: Tensor, parts: Sequence[int]) -> Tensor:
    """Scales or zero points, in a shape that broadcasts to the matrix."""
    block = _block_of(weight, factors, parts)
    if block is None:
        return _by_row(factors, sum(parts), parts)
    firsts = accumulate((block_count(part, block[0]) for part in parts), initial=0)
    down = [
        torch.arange(part, device=factors.device) // block[0] + first
        for part, first in zip(parts, firsts, strict=False)
    ]
    return factors[torch.cat(down)].repeat_interleave(block[1], 1)[:, : weight.row_length]


def _restarted(weight: Weight) -> Weight:
    """A bare w1, whose scales' shape must say whether the ups' blocks start afresh."""
    (rows, k), scale = weight.data.shape, weight.scale
    restarted = 2 * block_count(rows // 2), block_count(k)
    if scale is None or scale.shape != restarted or rows // 2 % SCALE_BLOCK == 0 or weight.is_mx:
        return weight
    if restarted[0] == block_count(rows):
        raise ValueError(
            f"w1_scale has shape {list(scale.shape)} for each expert, which fits both blocks that restart at "
            "the ups and blocks that do not. Say which with w1_parts"
        )
    return weight._replace(format="fp8", block=(SCALE_BLOCK, SCALE_BLOCK), parts=(rows // 2, rows // 2))


def values_of(weight: Weight, is_paired: bool = False) -> Tensor:
    """A matrix in float32. `is_paired` says that its rows are gates and then ups."""
    if weight.format is None and weight.parts is not None:
        weight = weight._replace(format="mxfp4" if checkpoints.is_fp4(weight.data) else "fp8")
    if weight.format is None and is_paired:
        weight = _restarted(weight)
    if weight.scale is None:
        return weight.data.float()
    if weight.format is None:
        return checkpoints.dequantize(weight.data, weight.scale)
    codes, parts = _codes(weight), weight.parts or (len(weight.data),)
    is_nv = weight.format == "nvfp4"
    factors = (
        weight.scale.view(torch.float8_e4m3fn).float() if is_nv else checkpoints.scale_values(weight.scale)
    )
    if weight.format == "int4":
        codes = codes - (8 if weight.zero is None else _spread(weight, weight.zero, parts))
    values = codes * _spread(weight, factors, parts)
    return (
        values
        if weight.global_scale is None
        else values * _by_row(weight.global_scale.float(), len(codes), parts)
    )
