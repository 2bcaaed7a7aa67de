"""The cases of im2col, col2im and permute."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from amdkern._torch import rearrange
from amdkern.profiler.case import DTYPES, Call, Case, Data, Operands, option, required
from amdkern.profiler.convolutions import Axes


@dataclass(frozen=True, kw_only=True)
class Rearrangement(Case):
    def flops(self, result: Any) -> int:
        return 0

    def reference(self, operands: Operands) -> Tensor:
        tensor, *rest = operands.values()
        wanted: Tensor = getattr(rearrange, self.op)(tensor.float(), *rest)
        return wanted

    def is_exact_on_integers(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Im2col(Rearrangement):
    op = "im2col"

    dtype: str = option("bf16", "the elements' type", *DTYPES, "int8")
    batch: int = option(1, "images", short="-n")
    channels: int = required("channels", "-c")
    size: Axes = required("the image's size, with a value for each axis, as 56x56")
    filter: Axes = option((3,), "the window's size")
    dilation: Axes = option((1,), "the dilation")
    padding: Axes = option((0,), "the zeros on each side", least=0)
    stride: Axes = option((1,), "the stride")
    layout: str = option("nchw", "how the input is stored", "nchw", "nhwc")

    def _stored(self, input: Tensor) -> Tensor:
        return input if self.layout == "nchw" else input.movedim(1, -1).contiguous().movedim(-1, 1)

    def _geometry(self) -> Operands:
        given = {
            "kernel_size": self.filter,
            "dilation": self.dilation,
            "padding": self.padding,
            "stride": self.stride,
        }
        if any(len(each) not in (1, len(self.size)) for each in given.values()):
            raise ValueError(
                f"--filter, --dilation, --padding and --stride must have one value, or {len(self.size)}"
            )
        return {name: each * (len(self.size) // len(each)) for name, each in given.items()}

    def operands(self, data: Data) -> Operands:
        return {
            "input": self._stored(data.values(self.dtype, self.batch, self.channels, *self.size)),
            **self._geometry(),
        }

    def peer(self, operands: Operands) -> Call:
        """torch's own takes only two axes."""
        own = F.unfold if self.op == "im2col" else F.fold
        return partial(own if len(self.size) == 2 else getattr(rearrange, self.op), *operands.values())


class Col2im(Im2col):
    op = "col2im"

    def operands(self, data: Data) -> Operands:
        axes = list(map(rearrange.Axis, self.size, *self._geometry().values()))
        rows = self.channels * math.prod(axis.taps for axis in axes)
        columns = data.values(self.dtype, self.batch, rows, math.prod(max(axis.windows, 1) for axis in axes))
        return {"columns": self._stored(columns), "output_size": self.size, **self._geometry()}


@dataclass(frozen=True, kw_only=True)
class Permute(Rearrangement):
    op = "permute"

    shape: Axes = required("the input's shape, as 64x64x64")
    dims: Axes = option((), "the result's axes, as 2x0x1; by default reversed", least=0)
    scale: bool = option(False, "multiply by 2")

    def operands(self, data: Data) -> Operands:
        dims = self.dims or tuple(reversed(range(len(self.shape))))
        return {"x": data.values(self.dtype, *self.shape), "dims": dims, "scale": 2.0 if self.scale else None}

    def peer(self, operands: Operands) -> Call:
        return partial(rearrange.permute, *operands.values())
