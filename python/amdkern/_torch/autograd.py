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
from amdkern._api.weights import Layout
from amdkern._torch import conv, gate, references
from amdkern._torch.checkpoints import MX_BLOCK, is_fp4, row_length

OUT, WORKSPACE = -4, -3  # and then the stream and the variant


def _unshuffled(bands: Tensor, rows: int, length: int) -> Tensor:
    """From [..., bands, runs, rows of a band, items of a run]."""
    return bands.transpose(-3, -2).flatten(-2).flatten(-3, -2)[..., :rows, :length]


def _weight(data: Tensor, scale: Tensor | None, layout: Layout | None) -> references.Weight:
    shape, format, block, parts = layout or (None, None, None, None)
    if shape:
        data = _unshuffled(data, *shape)
        if data.dtype is torch.float8_e4m3fn and gate.has_fnuz(data.device):  # where preshuffle moved the NaN
            codes = data.view(torch.uint8)
            data = codes.masked_fill(codes == 0x80, 0x7F).view(data.dtype)
        if scale is not None and scale.dim() == data.dim() + 2:
            scale = _unshuffled(scale, shape[0], row_length(data) // MX_BLOCK)
    if (
        scale is not None
        and block
        and block[0] == 1
        and block[1] >= data.shape[-1] > MX_BLOCK
        and not is_fp4(data)
    ):
        scale = scale.reshape(*data.shape[:-2], -1, 1)
    return references.Weight(data, scale, (parts or ()) if format else None)


def _scaled_gemm(_: int, a: Tensor, a_scale: Any, b: Tensor, b_scale: Any, layout: Any, *rest: Any) -> Tensor:
    weight = _weight(b, b_scale, layout)
    return references.gemm(a, weight.data, a_scale, weight.scale, rest[0])


def _conv(rank: int, input: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Tensor:
    def listed(value: Any, count: int) -> list[Any]:
        values = list(value) if isinstance(value, (tuple, list)) else [value]
        return values * (count // len(values))

    stride, padding, dilation, *tail = rest[:8]
    if not isinstance(padding, str):
        padding = [side for axis in listed(padding, rank) for side in listed(axis, 2)]
    geometry = listed(stride, rank), padding, listed(dilation, rank)
    return conv.differentiable(rank, input, weight, bias, *geometry, *tail, torch.float32)


def _moe_gemm(x: Tensor, *rest: Any) -> Tensor:
    w1, w1_bias, w2, w2_bias = _weight(*rest[:3]), rest[3], _weight(*rest[4:7]), rest[7]
    weights, ids, expert_map, (fields, weighs_input, quantizing) = rest[8:12]
    options = Activation._from_fields(*fields), expert_map, weighs_input, list(QUANTIZING)[quantizing]
    return references.moe(x, w1, w2, weights, ids, w1_bias, w2_bias, *options)


_REFERENCES: dict[str, Callable[..., Tensor]] = {
    "wvsplitk_gemm": lambda x, weight, bias, *_: references.gemm(x, weight, None, None, bias),
    "scaled_gemm": _scaled_gemm,
    "conv": _conv,
    "moe_gemm": _moe_gemm,
    "grouped_gemm": lambda x, *rest: references.grouped(x, _weight(*rest[:3]), rest[4], rest[3]),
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
