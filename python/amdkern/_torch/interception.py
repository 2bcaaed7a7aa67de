"""Serves code that calls torch's functions itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._torch import gate
from amdkern._torch.conv import listed
from amdkern._torch.convolving import Convolution, convolve
from amdkern._torch.dequantized import Dequantized
from amdkern._torch.derived import derived, foreign_class
from amdkern._torch.layer import Layer, count


def linear(layer: Layer | None, input: Any, weight: Any, bias: Any = None) -> Any:
    """An eager call is counted among the layer's."""
    if reason := gate.why_not_linear(input, weight, bias):
        gate.log_fallback("linear", reason)
    result = F.linear(input, weight, bias) if reason else gate.serve_linear(input, weight, bias)
    if layer is not None and not torch.compiler.is_compiling():
        count(
            layer,
            reason,
            result,
            weight.size(-1) if isinstance(weight, Tensor) and not torch._C._is_tracing() else 0,
        )
    return result


def _addmm(layer: Layer, input: Tensor, mat1: Tensor, mat2: Tensor) -> Any:
    """As GPT-2's Conv1D calls it."""
    if (input.dim(), mat1.dim(), mat2.dim()) != (1, 2, 2):
        return torch.addmm(input, mat1, mat2)
    return linear(layer, mat1, mat2.T, input)


def _conv(
    rank: int,
    layer: Layer,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    sides = padding if isinstance(padding, str) else listed(padding, rank)
    call = Convolution(input, weight, bias, _each(stride, rank), sides, listed(dilation, rank), groups)
    return convolve(call, layer)


def _conv_transpose(
    rank: int,
    layer: Layer,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    geometry = _each(stride, rank), listed(padding, rank), listed(dilation, rank)
    return convolve(Convolution(input, weight, bias, *geometry, groups, listed(output_padding, rank)), layer)


def _each(stride: Any, rank: int) -> list[int]:
    if len(strides := listed(stride, rank)) != rank:
        raise ValueError(f"stride is {stride}, but must have one value, or {rank}")
    return strides


_SERVERS: dict[Any, Callable[..., Any]] = {
    F.linear: linear,
    torch.addmm: _addmm,
    **{getattr(F, f"conv{rank}d"): partial(_conv, rank) for rank in (1, 2, 3)},
    **{getattr(F, f"conv_transpose{rank}d"): partial(_conv_transpose, rank) for rank in (1, 2, 3)},
}


class Interception(Layer, gate.OwnMode):
    """Within it, amdkern serves F.linear, torch.addmm and the convolutions as its layers would."""

    def __init__(self, layer: Any = None) -> None:
        super().__init__()
        self._layer = layer  # whose `calls` these are, if not its own

    def _is_anothers(self, operands: tuple[Any, ...]) -> bool:
        """A quantised weight serves itself, and a child that has handed a call to torch has counted it."""
        if any(isinstance(each, Dequantized) for each in operands):
            return True
        children = () if self._layer is None or torch.compiler.is_compiling() else self._layer.children()
        held = [
            vars(each)["_parameters"].get("weight")
            for child in children
            for each in child.modules()
            if isinstance(each, Layer)
        ]
        return len(operands) > 1 and any(operands[1] is each for each in held)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            func in _SERVERS
            and not kwargs.keys() & {"alpha", "beta", "out", "out_dtype"}
            and not self._is_anothers(args)
        ):
            try:
                return _SERVERS[func](self if self._layer is None else self._layer, *args, **kwargs)
            except (
                TypeError,
                ValueError,
                IndexError,
                ZeroDivisionError,
            ):  # torch may take it, or has its own message
                pass
        return func(*args, **kwargs)


class Intercepted(Layer):
    """For a layer with a forward of its own, which runs as it did."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with Interception(self):
            return super().forward(*args, **kwargs)  # type: ignore[misc]

    def __prepare_scriptable__(self) -> Any:
        """TorchScript gets the layer as it was."""
        original = object.__new__(foreign_class(self))  # type: ignore[arg-type]
        vars(original).update(vars(self))
        return original


def intercepted(kind: type) -> type:
    return derived(Intercepted, kind)
