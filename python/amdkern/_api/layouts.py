"""The strides that torch gives a result. They follow from sizes and strides alone, with no import of it."""

from collections.abc import Sequence
from typing import Any


def strides_of(shape: Sequence[int], innermost: int) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in (innermost, *(axis for axis in reversed(range(len(shape))) if axis != innermost)):
        strides[axis] = step
        step *= shape[axis]
    return strides


def _is_channels_last(tensor: Any, rank: int) -> bool:
    """By torch's rule: code that calls view() on a result depends on it."""
    if tensor.dim() != rank + 2:
        return tensor.dim() == rank + 1 and _is_channels_last(tensor[None], rank)
    sizes: Sequence[int] = tensor.shape
    strides: Sequence[int] = tensor.stride()
    covered = 0
    for axis in (1, *range(rank + 1, 1, -1)):
        if strides[axis] < covered:
            return False
        covered = strides[axis] * sizes[axis]
    return 0 < strides[1] < covered <= strides[0]


def gives_channels_last(input: Any, weight: Any, rank: int) -> bool:
    """torch makes a 1-D input contiguous first."""
    return (rank > 1 and _is_channels_last(input, rank)) or _is_channels_last(weight, rank)
