"""Transposed convolution as torch sees it: its operators' kernel, fake and gradients.

Each takes the extension's arguments, in which a rank of 0 stands for conv_backward_data.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern import _C
from amdkern._api.layouts import gives_channels_last, strides_of
from amdkern._torch.conv import listed


def _unpadded_sides(input: Tensor, weight: Tensor, *geometry: Any) -> list[int]:
    """The result's, with no output_padding. `geometry` is the stride, the padding and the dilation."""
    rank = weight.dim() - 2
    axes = zip(input.shape[-rank:], weight.shape[2:], *(listed(each, rank) for each in geometry), strict=True)
    return [(size - 1) * step + (taps - 1) * gap + 1 - 2 * pad for size, taps, step, pad, gap in axes]


def kernel(rank: int, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    is_last = gives_channels_last(input, weight, rank or weight.dim() - 2)
    return _C.conv_transpose(rank, input, weight, *rest, is_last, None, None, None, None)


def fake(rank: int, input: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Tensor:
    stride, padding, shape, groups, dilation = geometry
    if rank:
        sides = zip(
            _unpadded_sides(input, weight, stride, padding, dilation), listed(shape, rank), strict=True
        )
        shape = [*input.shape[: -rank - 1], weight.shape[1] * groups, *(side + more for side, more in sides)]
    rank = weight.dim() - 2
    innermost = len(shape) - 1 - (rank if gives_channels_last(input, weight, rank) else 0)
    return input.new_empty_strided(shape, strides_of(shape, innermost))


def differentiable(rank: int, input: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Tensor:
    stride, padding, more, groups, dilation = geometry[:5]
    if not rank:
        rank, sides = weight.dim() - 2, _unpadded_sides(input, weight, stride, padding, dilation)
        more = [given - side for given, side in zip(more[-rank:], sides, strict=True)]
    convolve: Any = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
    operands = (None if each is None else each.float() for each in (input, weight, bias))
    with torch.autocast("cuda" if input.is_cuda else "cpu", enabled=False):
        sums: Tensor = convolve(
            *operands,
            *(listed(each, rank) for each in (stride, padding, more)),
            groups,
            listed(dilation, rank),
        )
    return sums.to(input.dtype)
