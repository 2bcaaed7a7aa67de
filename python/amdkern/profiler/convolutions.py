"""The cases of the convolutions."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._torch import references
from amdkern.profiler.case import DTYPES, Call, Case, Data, Operands, flag_text, option, required, to_fp8

Axes = tuple[int, ...]  # one value for all, or one for each


def brief(**axes: Axes) -> dict[str, Any]:
    return {name: each[:1] if len(set(each)) == 1 else each for name, each in axes.items()}


@dataclass(frozen=True, kw_only=True)
class Geometry(Case):
    """The flags of every kind of convolution."""

    rank: ClassVar[int]

    batch: int = option(1, "images", short="-n")
    channels: int = required("input channels", "-c")
    filters: int = required("output channels", "-k")
    size: Axes = required("the input's size, as 56 or 56x28")
    filter: Axes = option((3,), "the filter's size")
    stride: Axes = option((1,), "the stride")
    padding: Axes = option((0,), "the zeros on each side", least=0)
    dilation: Axes = option((1,), "the dilation")
    groups: int = option(1, "the groups")
    layout: str = option("nchw", "how input, weight and result are stored", "nchw", "nhwc")

    def _rank(self) -> int:
        return self.rank

    def _each(self, name: str) -> Axes:
        values: Axes = getattr(self, name)
        if len(values) not in (1, self._rank()):
            raise ValueError(f"{name} is {flag_text(values)}, but must have one value, or {self._rank()}")
        return values * (self._rank() // len(values))

    def _sides(self) -> list[tuple[int, int]]:
        far = self._each("far_padding" if getattr(self, "far_padding", ()) else "padding")
        return list(zip(self._each("padding"), far, strict=True))

    def _outputs(self) -> list[int]:
        axes = zip(*map(self._each, ("size", "filter", "stride", "dilation")), self._sides(), strict=True)
        return [
            max((size + sum(sides) - gap * (taps - 1) - 1) // step + 1, 0)
            for size, taps, step, gap, sides in axes
        ]

    def _fan_in(self) -> int:
        return self.channels // self.groups * math.prod(self._each("filter"))

    def _images(self, data: Data, count: int, channels: int, *sizes: int, fan_in: int = 1) -> Tensor:
        if self.layout == "nchw":
            return data.values(self.dtype, count, channels, *sizes, fan_in=fan_in)
        return data.values(self.dtype, count, *sizes, channels, fan_in=fan_in).movedim(-1, 1)


@dataclass(frozen=True, kw_only=True)
class Gathering(Geometry):
    """What the forward convolution and its weight's gradient share."""

    dtype: str = option("bf16", "the type of operands that are not quantised", *DTYPES, "int8")
    far_padding: Axes = option((), "the zeros on the far sides, if those differ", least=0)
    split_k: int = option(0, "into how many parts K is split; 0 leaves it to the plan", least=0)

    def _for_torch(self, input: Tensor) -> tuple[Tensor, Any]:
        """The input and its padding. torch pads both sides alike, and has neither fp8 nor int8."""
        input = input.to(self._torchs_dtype())
        return (
            (references.padded(input, self._sides()), 0)
            if self.far_padding
            else (input, self._each("padding"))
        )

    def _torchs_dtype(self) -> torch.dtype:
        return DTYPES.get(self.dtype, torch.bfloat16)


@dataclass(frozen=True, kw_only=True)
class Conv(Gathering):
    bias: bool = option(False, "add a bias")
    residual: bool = option(False, "add a residual")
    activation: str = option("", "fuse an activation", "relu", "silu", "gelu", "gelu_tanh")
    fp8: bool = option(False, "quantise the input and the weight")

    def operands(self, data: Data) -> Operands:
        if self.channels % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the {self.channels} channels")
        if self.dtype == "int8" and (self.bias or self.residual or self.activation or self.fp8):
            raise ValueError("int8 is timed without --bias, --residual, --activation and --fp8")
        filter = self.channels // self.groups, *self._each("filter")
        given: Operands = {
            "input": self._images(data, self.batch, self.channels, *self._each("size")),
            "weight": self._images(data, self.filters, *filter, fan_in=self._fan_in()),
            "bias": data.values(self.dtype, self.filters) if self.bias else None,
            "padding": self._sides(),
            **{name: self._each(name) for name in ("stride", "dilation")},
            "groups": self.groups,
            "activation": self.activation or None,
            "residual": self._images(data, self.batch, self.filters, *self._outputs())
            if self.residual
            else None,
        }
        if self.fp8:
            given["input"], given["input_scale"] = to_fp8(given["input"], per_row=False)
            given["weight"], given["weight_scale"] = to_fp8(given["weight"], per_row=True)
        return given

    def arguments(self, operands: Operands) -> Operands:
        return {**operands, "out_dtype": DTYPES.get(self.dtype)}

    def flops(self, result: Any) -> int:
        return 2 * int(result.numel()) * self._fan_in()

    def reference(self, operands: Operands) -> Tensor:
        return references.conv(**operands)

    def peer(self, operands: Operands) -> Call:
        (input, padding), weight = (
            self._for_torch(operands["input"]),
            operands["weight"].to(self._torchs_dtype()),
        )
        rest = operands["bias"], operands["stride"], padding, operands["dilation"], self.groups
        convolve, activate = getattr(F, self.op), references.FUNCTIONS[operands["activation"]]

        def call() -> Tensor:
            sums = convolve(input, weight, *rest)
            return activate(sums.add_(operands["residual"]) if self.residual else sums)

        return call

    def is_exact_on_integers(self) -> bool:
        return not self.fp8 and self.activation in ("", "relu")

    def variant_suffix(self) -> str:
        return f"_split{self.split_k}" if self.split_k else ""


class Conv1d(Conv):
    op, rank = "conv1d", 1


class Conv2d(Conv):
    op, rank = "conv2d", 2

    @classmethod
    def square(cls, layer: tuple[int, ...], **options: Any) -> "Conv2d":
        """From N, C, H = W, K, the filter's side and the stride, with half a filter of padding."""
        batch, channels, side, filters, taps, stride = layer
        sides: dict[str, Any] = {
            "size": (side,),
            "filter": (taps,),
            "stride": (stride,),
            "padding": (taps // 2,),
        }
        return cls(batch=batch, channels=channels, filters=filters, **sides | options)


class Conv3d(Conv):
    op, rank = "conv3d", 3
