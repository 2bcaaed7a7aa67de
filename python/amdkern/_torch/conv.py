"""Convolution as torch sees it: its operators' kernel, fake and gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from amdkern import _C
from amdkern._api.layouts import gives_channels_last, strides_of
from amdkern._api.libraries import optional_dtype_name
from amdkern._torch import references


def result_dtype(*operands: Tensor) -> torch.dtype:
    """That of the first that is not quantised, unless two are int8."""
    if len(operands) == 2 and all(each.dtype is torch.int8 for each in operands):
        return torch.int32
    return next((each.dtype for each in operands if each.dtype.itemsize > 1), torch.bfloat16)


def listed(value: Any, count: int) -> list[Any]:
    """From one value for all, alone or in a sequence, or from one for each."""
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * (count // len(values))


def _for_each_axis(name: str, values: Sequence[int], rank: int) -> list[int]:
    if len(values) not in (1, rank):
        raise ValueError(f"{name} is {values}, but must have one value, or {rank}")
    return listed(values, rank)


def _sides(
    rank: int, shape: Sequence[int], padding: str | Sequence[int], dilation: Sequence[int]
) -> list[tuple[int, int]]:
    if isinstance(padding, str):
        spans = [
            gap * (taps - 1) if padding == "same" else 0
            for gap, taps in zip(dilation, shape[2:], strict=True)
        ]
        return [(span // 2, span - span // 2) for span in spans]
    if len(padding) == 2 * rank:
        return list(zip(padding[::2], padding[1::2], strict=True))
    return [(side, side) for side in _for_each_axis("padding", padding, rank)]


def geometry_of(
    shape: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> tuple[list[int], list[tuple[int, int]], list[int]]:
    """For a weight's shape, from what the functions take: each for every axis, and padding on both sides."""
    rank = len(shape) - 2
    if not isinstance(padding, str):
        padding = [side for axis in listed(padding, rank) for side in listed(axis, 2)]
    return listed(stride, rank), _sides(rank, shape, padding, listed(dilation, rank)), listed(dilation, rank)


def kernel(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, *rest: Any
) -> Any:
    *others, out_dtype = rest
    if not isinstance(padding, str):
        padding = _sides(rank, weight.shape, padding, ())
    result = optional_dtype_name(out_dtype), gives_channels_last(input, weight, rank)
    call: tuple[Any, ...] = rank, input, weight, bias, stride, padding, *others, *result, *[None] * 4
    return _C.conv(*call)


def fake(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    *rest: Any,
) -> Tensor:
    stride, dilation = _for_each_axis("stride", stride, rank), _for_each_axis("dilation", dilation, rank)
    axes = zip(
        input.shape[-rank:],
        weight.shape[2:],
        stride,
        _sides(rank, weight.shape, padding, dilation),
        dilation,
        strict=True,
    )
    outputs = [
        (size + sum(sides) - gap * (taps - 1) - 1) // step + 1 for size, taps, step, sides, gap in axes
    ]
    shape = [*input.shape[: -rank - 1], weight.shape[0], *outputs]
    innermost = len(shape) - 1 - (rank if gives_channels_last(input, weight, rank) else 0)
    return input.new_empty_strided(
        shape, strides_of(shape, innermost), dtype=rest[-1] or result_dtype(input, weight)
    )


def differentiable(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    *rest: Any,
) -> Tensor:
    *others, out_dtype = rest
    sides = _sides(rank, weight.shape, padding, _for_each_axis("dilation", dilation, rank))
    result = references.conv(input, weight, bias, stride, sides, dilation, *others)
    return result.to(out_dtype or result_dtype(input, weight))


def weight_kernel(input: Tensor, shape: Sequence[int], gradient: Tensor, *rest: Any) -> Any:
    """conv_backward_weight, whose result is contiguous here."""
    *geometry, dtype, split_k = rest
    out = fake_weight(input, shape, gradient, *rest)
    return _C.conv_gradient(
        input, shape, gradient, *geometry, optional_dtype_name(dtype), split_k, out, None, None, None
    )


def fake_weight(input: Tensor, shape: Sequence[int], gradient: Tensor, *rest: Any) -> Tensor:
    return input.new_empty(shape, dtype=rest[-2] or result_dtype(input, gradient))


def differentiable_weight(input: Tensor, shape: Sequence[int], gradient: Tensor, *rest: Any) -> Tensor:
    return references.conv_weight(input, shape, gradient, *geometry_of(shape, *rest[:3]), rest[3])
