"""Gradients for the plain functions. amdkern's kernel gives the result, and torch differentiates a reference.

The binding comes here with its own arguments, once they have passed its checks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from amdkern import _C
from amdkern._activation import Activation
from amdkern._api.moe import QUANTIZING
from amdkern._api.weights import Unpacked
from amdkern._torch import conv, gate, rearrange, references, transposed, weights
from amdkern._torch.conv import listed

OUT, WORKSPACE = -4, -3  # and then the stream and the variant
WEIGHT_ARGUMENTS = len(Unpacked._fields)


def _weight(arguments: Sequence[Any]) -> weights.Weight:
    return gate.as_weight(Unpacked(*arguments[:WEIGHT_ARGUMENTS]))


def _scaled_gemm(_: int, a: Tensor, a_scale: Any, *rest: Any) -> Tensor:
    return references.gemm(a, _weight(rest), a_scale, rest[WEIGHT_ARGUMENTS])


def _conv(rank: int, input: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    stride, padding, dilation, *tail = rest[:8]
    if not isinstance(padding, str):
        padding = [side for axis in listed(padding, rank) for side in listed(axis, 2)]
    geometry = listed(stride, rank), padding, listed(dilation, rank)
    return conv.differentiable(rank, input, weight, bias, *geometry, *tail, torch.float32)


def _moe_gemm(x: Tensor, *rest: Any) -> Tensor:
    each = WEIGHT_ARGUMENTS + 1  # with its bias
    w1, w1_bias, w2, w2_bias = _weight(rest), rest[each - 1], _weight(rest[each:]), rest[2 * each - 1]
    shares, ids, expert_map, (fields, weighs_input, quantizing) = rest[2 * each : 2 * each + 4]
    options = Activation._from_fields(*fields), expert_map, weighs_input, list(QUANTIZING)[quantizing]
    return references.moe(x, w1, w2, shares, ids, w1_bias, w2_bias, *options)


def _grouped_gemm(x: Tensor, *rest: Any) -> Tensor:
    bias, offsets = rest[WEIGHT_ARGUMENTS : WEIGHT_ARGUMENTS + 2]
    return references.grouped(x, _weight(rest), offsets, bias)


_REFERENCES: dict[str, Callable[..., Tensor]] = {
    "wvsplitk_gemm": lambda x, weight, bias, *_: references.gemm(x, weights.Weight(weight), None, bias),
    "scaled_gemm": _scaled_gemm,
    "conv": _conv,
    "conv_transpose": transposed.differentiable,
    "moe_gemm": _moe_gemm,
    "grouped_gemm": _grouped_gemm,
    "im2col": lambda _, input, size, *geometry: rearrange.im2col(input, *geometry),
    "col2im": lambda _, *arguments: rearrange.col2im(*arguments),
    "permute": rearrange.permute,
}


def _with(arguments: Sequence[Any], places: Sequence[int], values: Sequence[Any]) -> list[Any]:
    given = dict(zip(places, values, strict=True))
    return [given.get(place, each) for place, each in enumerate(arguments)]


def _reference_of(ctx: Any, *inputs: Tensor) -> Tensor:
    arguments = [
        torch.from_dlpack(each) if hasattr(each, "__dlpack__") and not isinstance(each, Tensor) else each  # type: ignore[attr-defined]
        for each in _with(ctx.arguments, ctx.places, inputs)
    ]
    with torch.autocast(inputs[0].device.type, enabled=False):
        return _REFERENCES[ctx.name](*arguments).to(ctx.dtype)


class _Recorded(torch.autograd.Function):
    """`out` comes first, where autograd expects a view that changes in place."""

    @staticmethod
    def forward(
        ctx: Any, out: Any, name: str, arguments: list[Any], places: list[int], *inputs: Tensor
    ) -> Any:
        kept = [each.clone() if each.is_inference() else each for each in inputs]  # autograd keeps none
        call = _with(arguments, places, [each.detach() for each in inputs])
        call[OUT] = None if out is None else out.detach()
        result = getattr(_C, name)(*call)
        ctx.name, ctx.places, ctx.dtype = name, places, result.dtype
        ctx.arguments = _with(arguments[:OUT], places, [None] * len(places))
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        if out is None:
            return result
        ctx.mark_dirty(out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs, is_recorded = ctx.needs_input_grad[4:], torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases end the paths from one input to another, which the caller's graph follows itself.
            inputs = [each.view_as(each) for each in ctx.saved_tensors]
            wanted = [each for each, need in zip(inputs, needs, strict=True) if need]
            found = iter(
                torch.autograd.grad(
                    _reference_of(ctx, *inputs), wanted, gradient, allow_unused=True, create_graph=is_recorded
                )
                if wanted
                else ()
            )
        overwritten = torch.zeros_like(gradient) if ctx.needs_input_grad[0] else None
        return overwritten, None, None, None, *(next(found) if need else None for need in needs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        inputs = ctx.saved_tensors
        moving = [
            index for index, each in enumerate(inputs) if each.dtype.is_floating_point and each.itemsize > 1
        ]
        _, tangent = torch.autograd.functional.jvp(  # type: ignore[no-untyped-call]
            lambda *values: _reference_of(ctx, *_with(inputs, moving, values)),
            tuple(inputs[index] for index in moving),
            tuple(tangents[4 + index] for index in moving),
        )
        return tangent if tangents[0] is None else tangents[0].copy_(tangent)


def record(name: str, arguments: list[Any]) -> Any:
    out, workspace = arguments[OUT], arguments[WORKSPACE]
    if isinstance(workspace, Tensor) and workspace.requires_grad and torch.is_grad_enabled():
        raise ValueError("workspace requires grad, and autograd would not see the write")
    places = [place for place, each in enumerate(arguments[:OUT]) if isinstance(each, Tensor)]
    inputs = [arguments[place] for place in places]
    first = next(each for each in arguments if not isinstance(each, int))
    if not isinstance(first if out is None else out, Tensor):  # another library's result has no gradient
        return getattr(_C, name)(*(each.detach() if isinstance(each, Tensor) else each for each in arguments))
    if out is not None:
        # The backward pass needs what a residual held before it was overwritten.
        inputs = [each.clone() if each.is_set_to(out) else each for each in inputs]
        if not out._is_view():
            out.detach_()  # or a buffer that is used again and again would keep every call's graph
    return _Recorded.apply(out, name, arguments, places, *inputs)  # type: ignore[no-untyped-call]
