"""The operations that only move elements, or add them up."""

from collections.abc import Sequence
from typing import Any

from amdkern import _C
from amdkern._api.conv import Ints
from amdkern._api.operations import operation


def rank_of(output_size: Ints | None, *geometry: Ints) -> int:
    """What the sequences say, where one of a single value stands for all axes. 0 leaves it to the input."""
    if isinstance(output_size, (tuple, list)):
        return len(output_size) or 1
    lengths = [len(each) for each in geometry if isinstance(each, (tuple, list)) and len(each) > 1]
    return lengths[0] if lengths else 0 if output_size is None else 2


@operation
def im2col(
    input: Any,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    *,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """F.unfold for 1 to 3 axes: every window of `input` as a column of [N, C * taps, windows].

    `input` is [N, C, ...] of any type and strides. It may lack N if an argument has a value for each axis.
    """
    geometry = kernel_size, dilation, padding, stride
    return _C.im2col(rank_of(None, *geometry), input, None, *geometry, out, workspace, stream, variant)


@operation
def col2im(
    columns: Any,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    *,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """F.fold for 1 to 3 axes: adds the windows of [N, C * taps, windows] into [N, C, *output_size].

    `columns` is bfloat16, float16 or float32, and may lack N. Sums are float32, rounded once.
    """
    geometry = output_size, kernel_size, dilation, padding, stride
    return _C.col2im(rank_of(*geometry), columns, *geometry, out, workspace, stream, variant)


@operation
def permute(
    x: Any,
    dims: Sequence[int],
    *,
    scale: float | None = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return a contiguous copy of `x.permute(dims)`, or write it into the strides of `out`.

    `x` has any type and strides. `scale` multiplies it in float32, if it is bfloat16, float16 or float32.
    """
    return _C.permute(x, dims, scale, out, workspace, stream, variant)
