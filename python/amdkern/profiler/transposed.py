"""The cases of the transposed convolutions and of a convolution's gradients."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._torch import references
from amdkern.profiler.case import DTYPES, Call, Data, Operands, option
from amdkern.profiler.convolutions import Axes, Gathering, Geometry


@dataclass(frozen=True, kw_only=True)
class Scattering(Geometry):
    def _weight(self, data: Data, inputs: int, outputs: int) -> Tensor:
        if inputs % self.groups or outputs % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the channels and the filters")
        fan_in = inputs // self.groups * math.prod(self._each("filter"))
        return self._images(data, inputs, outputs // self.groups, *self._each("filter"), fan_in=fan_in)

    def _geometry(self) -> Operands:
        return {name: self._each(name) for name in ("stride", "padding", "dilation")} | {
            "groups": self.groups
        }

    def reference(self, operands: Operands) -> Tensor:
        wide = {name: each.float() if isinstance(each, Tensor) else each for name, each in operands.items()}
        wanted: Tensor = self.peer(wide)()
        return wanted

    def is_exact_on_integers(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class ConvTranspose(Scattering):
    output_padding: Axes = option((0,), "what is added to the result's far sides", least=0)
    bias: bool = option(False, "add a bias")

    def operands(self, data: Data) -> Operands:
        return {
            "input": self._images(data, self.batch, self.channels, *self._each("size")),
            "weight": self._weight(data, self.channels, self.filters),
            "bias": data.values(self.dtype, self.filters) if self.bias else None,
            "output_padding": self._each("output_padding"),
            **self._geometry(),
        }

    def flops(self, result: Any) -> int:
        return 2 * self.batch * math.prod(self._each("size")) * self.filters * self._fan_in()

    def peer(self, operands: Operands) -> Call:
        return partial(getattr(F, self.op), **operands)


class ConvTranspose1d(ConvTranspose):
    op, rank = "conv_transpose1d", 1


class ConvTranspose2d(ConvTranspose):
    op, rank = "conv_transpose2d", 2


class ConvTranspose3d(ConvTranspose):
    op, rank = "conv_transpose3d", 3


class BackwardData(Scattering):
    """Its flags describe the forward convolution, and --size has a value for each axis."""

    op = "conv_backward_data"

    def _rank(self) -> int:
        return len(self.size)

    def operands(self, data: Data) -> Operands:
        return {
            "input_shape": (self.batch, self.channels, *self.size),
            "weight": self._weight(data, self.filters, self.channels),
            "grad_output": self._images(data, self.batch, self.filters, *self._outputs()),
            **self._geometry(),
        }

    def flops(self, result: Any) -> int:
        return 2 * self.batch * math.prod(self._outputs()) * self.filters * self._fan_in()

    def peer(self, operands: Operands) -> Call:
        """torch.nn.grad stands in a scalar for the input, and so would give an NCHW result."""
        shape, weight, gradient, *_ = operands.values()
        order = torch.contiguous_format
        if self.layout == "nhwc" and len(shape) > 3:
            order = (torch.channels_last, torch.channels_last_3d)[len(shape) - 4]
        input = torch.empty(shape, dtype=gradient.dtype, device=gradient.device, memory_format=order)
        geometry = (
            *map(self._each, ("stride", "padding", "dilation")),
            False,
            [0] * len(self.size),
            self.groups,
        )
        wanted = [True, False, False]
        return lambda: torch.ops.aten.convolution_backward(gradient, input, weight, None, *geometry, wanted)[
            0
        ]


@dataclass(frozen=True, kw_only=True)
class BackwardWeight(Gathering):
    """Its flags describe the forward convolution, and --size has a value for each axis."""

    op = "conv_backward_weight"

    out_dtype: str = option("", "the result's type", *DTYPES)

    def _rank(self) -> int:
        return len(self.size)

    def operands(self, data: Data) -> Operands:
        if self.channels % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the {self.channels} channels")
        pixels = max(self.batch * math.prod(self._outputs()), 1)
        return {
            "input": self._images(data, self.batch, self.channels, *self.size),
            "weight_shape": (self.filters, self.channels // self.groups, *self._each("filter")),
            "grad_output": self._images(data, self.batch, self.filters, *self._outputs(), fan_in=pixels),
            "stride": self._each("stride"),
            "padding": self._sides(),
            "dilation": self._each("dilation"),
            "groups": self.groups,
        }

    def arguments(self, operands: Operands) -> Operands:
        return {**operands, "out_dtype": DTYPES.get(self.out_dtype), "split_k": self.split_k or None}

    def flops(self, result: Any) -> int:
        return 2 * self.batch * math.prod(self._outputs()) * self.filters * self._fan_in()

    def reference(self, operands: Operands) -> Tensor:
        return references.conv_weight(*operands.values())

    def peer(self, operands: Operands) -> Call:
        """torch.nn.grad would make the result contiguous, whatever the layout."""
        input, shape, gradient, stride, _, dilation, groups = operands.values()
        input, padding = self._for_torch(input)
        weight = self._images(Data(input.device, False), *shape).to(input.dtype)
        geometry = stride, padding or (0,), dilation, False, [0], groups, (False, True, False)
        backward = partial(
            torch.ops.aten.convolution_backward, gradient.to(input.dtype), input, weight, None, *geometry
        )
        return lambda: backward()[1]

    def is_exact_on_integers(self) -> bool:
        return True
