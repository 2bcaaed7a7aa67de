"""Gradients for the plain functions. Where gradients.py has none, torch differentiates a reference.

The binding comes here with its own arguments, once they have passed its checks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from amdkern import _C
from amdkern._activation import Activation, from_linear_fields
from amdkern._api.moe import QUANTIZING
from amdkern._api.weights import Unpacked
from amdkern._torch import conv, gate, gradients, rearrange, references, transposed, weights

OUT, WORKSPACE = -4, -3  # and then the stream and the variant
WEIGHT_ARGUMENTS = len(Unpacked._fields)


def _weight(arguments: Sequence[Any]) -> weights.Weight:
    return gate.as_weight(Unpacked(*arguments[:WEIGHT_ARGUMENTS]))


def _scaled_gemm(kind: int, a: Tensor, a_scale: Any, *rest: Any) -> Tensor:
    bias, _, _, fields, residual = rest[WEIGHT_ARGUMENTS:]
    return references.finish(
        references.gemm(a, _weight(rest), a_scale, bias), from_linear_fields(fields), residual
    )


def _linear(x: Tensor, weight: Tensor, bias: Any, _: Any, fields: Any, residual: Any) -> Tensor:
    sums = references.gemm(x, weights.Weight(weight), None, bias)
    return references.finish(sums, from_linear_fields(fields), residual)


def _conv(rank: int, input: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    stride, padding, dilation, *tail = rest[:8]
    return references.conv(
        input, weight, bias, *conv.geometry_of(weight.shape, stride, padding, dilation), *tail
    )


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
    "wvsplitk_gemm": _linear,
    "product": references.product,
    "conv_gradient": conv.differentiable_weight,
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


def _arguments_with(ctx: Any, inputs: Sequence[Tensor]) -> list[Any]:
    return [
        torch.from_dlpack(each) if hasattr(each, "__dlpack__") and not isinstance(each, Tensor) else each  # type: ignore[attr-defined]
        for each in _with(ctx.arguments, ctx.places, inputs)
    ]


def _reference_of(ctx: Any, *inputs: Tensor) -> Tensor:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return _REFERENCES[ctx.name](*_arguments_with(ctx, inputs)).to(ctx.dtype)


def _by_torch(ctx: Any, gradient: Tensor, places: list[int]) -> dict[int, Tensor]:
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases end the paths from one input to another, which the caller's graph follows itself.
        inputs = dict(zip(ctx.places, (each.view_as(each) for each in ctx.saved_tensors), strict=True))
        result, wanted = _reference_of(ctx, *inputs.values()), [inputs[place] for place in places]
        found = torch.autograd.grad(result, wanted, gradient, allow_unused=True, create_graph=is_recorded)
    return dict(zip(places, found, strict=True))


def _gradients(ctx: Any, gradient: Tensor) -> dict[int, Tensor]:
    """By the places of the arguments that need one."""
    places = [place for place, need in zip(ctx.places, ctx.needs_input_grad[4:], strict=True) if need]
    if not places:
        return {}
    own = gradients.BY_NAME.get(ctx.name)
    is_plain = (
        type(gradient) is Tensor
        and not gate.is_transformed()
        and not torch._C._functorch.is_legacy_batchedtensor(gradient)
    )
    found = own(gradient, places, *_arguments_with(ctx, ctx.saved_tensors)) if own and is_plain else None
    return _by_torch(ctx, gradient, places) if found is None else found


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
        found = _gradients(ctx, gradient)
        overwritten = torch.zeros_like(gradient) if ctx.needs_input_grad[0] else None
        return overwritten, None, None, None, *map(found.get, ctx.places)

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
    first = next(each for each in arguments if not isinstance(each, int | str | None))
    if not isinstance(first if out is None else out, Tensor):  # another library's result has no gradient
        return getattr(_C, name)(*(each.detach() if isinstance(each, Tensor) else each for each in arguments))
    if out is not None:
        # The backward pass needs what a residual held before it was overwritten.
        inputs = [each.clone() if each.is_set_to(out) else each for each in inputs]
        if not out._is_view():
            out.detach_()  # or a buffer that is used again and again would keep every call's graph
    return _Recorded.apply(out, name, arguments, places, *inputs)  # type: ignore[no-untyped-call]
