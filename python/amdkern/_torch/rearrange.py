"""im2col, col2im and permute by torch alone, for gradients, and the shapes of their results."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._api.rearrange import rank_of
from amdkern._torch.conv import listed


class Axis(NamedTuple):
    size: int
    taps: int
    dilation: int
    padding: int
    stride: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        return (self.size + 2 * self.padding - self.span) // self.stride + 1


def axes_of(tensor: Tensor, output_size: Any, *geometry: Any) -> list[Axis]:
    """`output_size` is None for im2col."""
    rank = rank_of(output_size, *geometry) or max(tensor.dim() - 2, 1)
    given = tensor.shape[-rank:] if output_size is None else output_size, *geometry
    return list(map(Axis._make, zip(*(listed(each, rank) for each in given), strict=True)))


def columns_shape(input: Tensor, *geometry: Any) -> list[int]:
    axes = axes_of(input, None, *geometry)
    *batch, channels = input.shape[: -len(axes)]
    return [
        *batch,
        channels * math.prod(axis.taps for axis in axes),
        math.prod(axis.windows for axis in axes),
    ]


def images_shape(columns: Tensor, *geometry: Any) -> list[int]:
    axes = axes_of(columns, *geometry)
    channels = columns.shape[-2] // math.prod(axis.taps for axis in axes)
    return [*columns.shape[:-2], channels, *(axis.size for axis in axes)]


def im2col(input: Tensor, *geometry: Any) -> Tensor:
    axes = axes_of(input, None, *geometry)
    first, rank = input.dim() - len(axes), len(axes)
    seen = F.pad(input, [axis.padding for axis in reversed(axes) for _ in range(2)])
    for place, axis in enumerate(axes, first):
        seen = seen.unfold(place, axis.span, axis.stride)[..., :: axis.dilation]
    taps_first = seen.movedim(list(range(-rank, 0)), list(range(first, first + rank)))
    return taps_first.reshape(columns_shape(input, *geometry)).contiguous()


def col2im(columns: Tensor, *geometry: Any) -> Tensor:
    shape, rank = images_shape(columns, *geometry), len(axes_of(columns, *geometry))
    pixels = math.prod(shape[-rank:])
    numbers = torch.arange(1, pixels + 1, device=columns.device)  # the padding gets 0
    places = im2col(numbers.view(1, 1, *shape[-rank:]), *geometry[1:]).flatten()
    values = columns.float().reshape(*shape[:-rank], len(places))
    sums = values.new_zeros((*shape[:-rank], pixels + 1)).index_add(-1, places, values)
    return sums[..., 1:].reshape(shape).to(columns.dtype).contiguous()


def permute(x: Tensor, dims: Sequence[int], scale: float | None) -> Tensor:
    result = x.permute(list(dims)).clone(memory_format=torch.contiguous_format)
    return result if scale is None else result * scale
