"""The gradients of dense GEMMs and convolutions, on amdkern's own kernels.

Each function takes the result's gradient, which of the extension's arguments need one, and those arguments.
It returns their gradients by place, or None for a call that it leaves to torch. They are calls of the public
functions, and so can be differentiated again.
"""

from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor

from amdkern._activation import from_linear_fields
from amdkern._api.conv import conv1d, conv2d, conv3d
from amdkern._api.products import contract, gemm
from amdkern._api.transposed import conv_backward_data, conv_backward_weight
from amdkern._torch import references
from amdkern._torch.conv import geometry_of

Gradients = dict[int, Tensor]
_CONVOLUTIONS = conv1d, conv2d, conv3d


def _are_floats(*operands: Tensor) -> bool:
    return all(each.dtype.is_floating_point and each.itemsize > 1 for each in operands)


def _in_one_type(dtype: torch.dtype, *tensors: Tensor) -> list[Tensor]:
    """`dtype` is the result's. Where the last operand has another, only float32 holds both."""
    return [each.to(dtype if dtype is tensors[-1].dtype else torch.float32) for each in tensors]


def _before(activation: Any, sums: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of the sums that an activation took."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        sums = sums if sums.requires_grad else sums.requires_grad_()
        result = references.finish(sums, activation, None)
        return torch.autograd.grad(result, sums, gradient.to(sums.dtype), create_graph=is_recorded)[0]


def _summed_to(gradient: Tensor, like: Tensor) -> Tensor:
    """Either may have been broadcast to the other."""
    both = torch.broadcast_shapes(gradient.shape, like.shape)  # type: ignore[no-untyped-call]
    return gradient.expand(both).sum_to_size(like.shape)


def _subscripts(equation: str | None, a: Tensor, b: Tensor) -> list[str] | None:
    """Of a, b and the result, unless an operand has a diagonal or an axis of its own."""
    if equation is None:
        of_a, of_b = ("k", "ik", "...ik")[min(a.dim(), 3) - 1], ("k", "kj", "...kj")[min(b.dim(), 3) - 1]
        return [of_a, of_b, "..." + "i" * (a.dim() > 1) + "j" * (b.dim() > 1)]
    operands, arrow, result = "".join(equation.split()).partition("->")
    once = sorted(each for each in operands if each.isalpha() and operands.count(each) == 1)
    lists = [*operands.split(","), result if arrow else "..." + "".join(once)]
    letters = [each.replace("...", "") for each in lists]
    is_plain = all(own.count(each) == 1 < "".join(letters).count(each) for own in letters for each in own)
    return lists if is_plain else None


def of_product(
    gradient: Tensor, needs: Container[int], equation: Any, a: Tensor, b: Tensor, *rest: Any
) -> Gradients | None:
    bias, residual, multiplier, alpha, beta, activation = rest[:6]
    if not _are_floats(a, b) or not (lists := _subscripts(equation, a, b)):
        return None
    found, dtype, wide = {}, gradient.dtype, torch.promote_types(a.dtype, torch.float32)
    if activation or 5 in needs:
        sums = gemm(a, b, bias, alpha=alpha, residual=residual, beta=beta, out_dtype=wide)
    if 5 in needs:
        found[5] = _summed_to(gradient * references.finish(sums, activation, None), multiplier)
    if multiplier is not None:
        gradient = gradient.to(wide) * multiplier
    if activation:
        gradient = _before(activation, sums, gradient)
    for place, term, factor in ((3, bias, 1), (4, residual, beta)):
        if place in needs:
            found[place] = _summed_to(gradient.to(torch.promote_types(dtype, term.dtype)), term) * factor
    for place, own, other in ((1, a, b), (2, b, a)):
        if place in needs:
            backward = f"{lists[2]},{lists[2 - place]}->{lists[place - 1]}"
            found[place] = _summed_to(
                contract(backward, *_in_one_type(dtype, gradient, other), alpha=alpha), own
            )
    return found


def of_linear(
    gradient: Tensor, needs: Container[int], x: Tensor, weight: Tensor, bias: Any, *rest: Any
) -> Gradients | None:
    _, fields, residual = rest[:3]
    found, dtype = {}, gradient.dtype
    if fields:
        sums = gemm(x, weight.T, bias, residual=residual, out_dtype=torch.float32)
        gradient = _before(from_linear_fields(fields), sums, gradient)
    for place, term in ((2, bias), (5, residual)):
        if place in needs:
            found[place] = _summed_to(gradient.to(torch.promote_types(dtype, term.dtype)), term)
    if 0 in needs:
        found[0] = gemm(*_in_one_type(dtype, gradient, weight))
    if 1 in needs:
        found[1] = contract("...n,...k->nk", *_in_one_type(dtype, gradient, x))
    return found


def _of_channels(gradient: Tensor, rank: int) -> Tensor:
    axes = [axis for axis in range(gradient.dim()) if axis != gradient.dim() - rank - 1]
    return gradient.sum(axes, dtype=torch.float32)


def _of_input(input: Tensor, weight: Tensor, gradient: Tensor, stride: Any, sides: Any, *rest: Any) -> Tensor:
    """conv_backward_data pads both sides alike, so what one side has more is cropped off."""
    even, rank = [min(pair) for pair in sides], len(sides)
    sizes = input.shape[-rank:]
    shape = [
        *input.shape[:-rank],
        *(size + abs(before - after) for size, (before, after) in zip(sizes, sides, strict=True)),
    ]
    found: Tensor = conv_backward_data(shape, weight, gradient, stride, even, *rest)
    for axis, (before, _) in enumerate(sides):
        found = found.narrow(axis - rank, before - even[axis], sizes[axis])
    return found


def of_conv(
    gradient: Tensor, needs: Container[int], rank: int, input: Tensor, weight: Tensor, *rest: Any
) -> Gradients | None:
    bias, stride, padding, dilation, groups, activation, residual = rest[:7]
    if not _are_floats(input, weight):
        return None
    found, dtype, geometry = (
        {},
        gradient.dtype,
        (*geometry_of(weight.shape, stride, padding, dilation), groups),
    )
    if activation:
        bias, residual = (None if each is None else each.float() for each in (bias, residual))
        sums = _CONVOLUTIONS[rank - 1](
            input, weight, bias, *geometry, residual=residual, out_dtype=torch.float32
        )
        gradient = _before(activation, sums, gradient)
    if 3 in needs:
        found[3] = _of_channels(gradient, rank)
    if 9 in needs:
        found[9] = gradient
    gradient, input, weight = _in_one_type(dtype, gradient, input, weight)
    if 1 in needs:
        found[1] = _of_input(input, weight, gradient, *geometry)
    if 2 in needs:
        found[2] = conv_backward_weight(input, weight.shape, gradient, *geometry)
    return found


def of_transposed(
    gradient: Tensor, needs: Container[int], _: int, input: Tensor, weight: Tensor, *rest: Any
) -> Gradients | None:
    """A forward convolution of the gradient, whose far sides are cut or padded to give the input's size."""
    stride, padding, _, groups, dilation = rest[1:6]
    rank, (stride, sides, dilation) = weight.dim() - 2, geometry_of(weight.shape, stride, padding, dilation)
    found = {3: _of_channels(gradient, rank)} if 3 in needs else {}
    for axis, (before, _) in enumerate(sides):
        reach = (
            (input.shape[axis - rank] - 1) * stride[axis] + (weight.shape[2 + axis] - 1) * dilation[axis] + 1
        )
        gradient = gradient.narrow(axis - rank, 0, max(min(gradient.shape[axis - rank], reach - before), 1))
        sides[axis] = before, max(reach - before - gradient.shape[axis - rank], 0)
        if reach <= before:  # the result is all output_padding
            return None
    if 1 in needs:
        found[1] = _CONVOLUTIONS[rank - 1](gradient, weight, None, stride, sides, dilation, groups)
    if 2 in needs:
        found[2] = conv_backward_weight(gradient, weight.shape, input, stride, sides, dilation, groups)
    return found


BY_NAME: dict[str, Callable[..., Gradients | None]] = {
    "product": of_product,
    "wvsplitk_gemm": of_linear,
    "conv": of_conv,
    "conv_transpose": of_transposed,
}
