"""A layer's convolution, forward or transposed: who should serve it, and how each side does."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amdkern import _C
from amdkern._api.layouts import gives_channels_last
from amdkern._api.libraries import dtype_name
from amdkern._torch import conv, gate, transposed, verdicts
from amdkern._torch.layer import Layer, count
from amdkern._torch.registry import define
from amdkern._torch.verdicts import sizes_text

MIN_GROUP_FILTERS = 32  # fewer would leave most of a tile idle
MAX_PHASES = 16  # each takes a launch


class Convolution(NamedTuple):
    input: Tensor
    weight: Tensor
    bias: Tensor | None
    stride: Sequence[int]  # one for each axis
    padding: Sequence[int] | str
    dilation: Sequence[int]
    groups: int
    output_padding: Sequence[int] | None = None  # unless it is a forward one


def _transposed_arguments(call: Convolution) -> tuple[Any, ...]:
    return (*call[:5], call.output_padding, call.groups, call.dilation)


def by_torch(*operands: Any) -> Any:
    call = Convolution(*operands)
    rank, functions = len(call.stride), torch.nn.functional
    if call.output_padding is None:
        return getattr(functions, f"conv{rank}d")(*operands[:7])
    return getattr(functions, f"conv_transpose{rank}d")(*_transposed_arguments(call))


def _by_amdkern(*operands: Any, stream: Any = None, variant: str | None = None) -> Any:
    rank = len(operands[3])
    options = gives_channels_last(operands[0], operands[1], rank), None, None, stream, variant
    if operands[7] is None:
        return _C.conv(rank, *operands[:7], None, None, None, None, None, *options)
    return _C.conv_transpose(rank, *_transposed_arguments(Convolution(*operands)), *options)


def _needs_gradients(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def _why_slow(call: Convolution) -> str | None:
    if gate.is_batch_invariant():
        return None
    is_transposed, shape = call.output_padding is not None, call.weight.shape
    if call.groups > 1:
        sides = shape[0] // call.groups, shape[1]
        if sides[not is_transposed] > 1 and sides[is_transposed] < MIN_GROUP_FILTERS:
            return f"a group has several channels and fewer than {MIN_GROUP_FILTERS} filters"
    if not (is_transposed or _needs_gradients(call.input)):  # whose gradient is a transposed convolution
        return None
    phases = math.prod([min(taps, step) for taps, step in zip(shape[2:], call.stride, strict=False)])
    return f"the stride has more than {MAX_PHASES} phases" if phases > MAX_PHASES else None


def _contest(call: Convolution) -> verdicts.Contest:
    input, rank = call.input, len(call.stride)
    padding = call.padding if isinstance(call.padding, str) else sizes_text(conv.listed(call.padding, rank))
    words = [
        "conv" if call.output_padding is None else f"conv_transpose+{sizes_text(call.output_padding)}",
        f"{dtype_name(input.dtype)} {sizes_text(call.weight.shape)} on {sizes_text(input.shape[-rank:])}",
        f"stride={sizes_text(call.stride)} padding={padding} dilation={sizes_text(call.dilation)} "
        f"groups={call.groups}",
        *["channels_last"] * (input.stride(-rank - 1) == 1),
        *["weight_channels_last"] * (not call.weight.is_contiguous()),
        *["bias"] * (call.bias is not None),
    ]
    images = len(input) if input.dim() > rank + 1 else 1
    return verdicts.Contest(" ".join(words), images, tuple(call), _by_amdkern, by_torch)


def why_not(call: Convolution) -> str | None:
    """Why torch should serve the call, or None if amdkern should."""
    reason = gate.why_not_call(call.input, call.weight, call.bias, None, trains=True)
    if reason not in (None, gate.FLOAT32):
        return reason
    if not call.weight.numel():
        return "the weight is empty"
    if not verdicts.are_consulted() or _needs_gradients(*call[:3]) or call.input.dim() <= len(call.stride):
        return reason or _why_slow(call)
    if torch.compiler.is_compiling():  # the operator looks at shapes when it runs
        return None
    return verdicts.judge(_contest(call), reason or _why_slow(call))


def _in_graph(call: Convolution) -> Any:
    rank, is_named = len(call.stride), isinstance(call.padding, str)
    if verdicts.are_consulted():
        padding, name = ([0], call.padding) if is_named else (call.padding, None)
        return torch.ops.amdkern.tuned_conv(*call[:4], padding, *call[5:], name)
    if call.output_padding is None:
        return getattr(torch.ops.amdkern, f"conv{rank}d")(*call[:7])
    return getattr(torch.ops.amdkern, f"conv_transpose{rank}d")(*_transposed_arguments(call))


def convolve(call: Convolution, layer: Layer | None) -> Any:
    """An eager call is counted among the layer's."""
    reason = why_not(call)
    if torch.compiler.is_compiling():
        return by_torch(*call) if reason else _in_graph(call)
    if reason:
        gate.log_fallback("convolution" if call.output_padding is None else "transposed convolution", reason)
    result = by_torch(*call) if reason else _by_amdkern(*call)
    if layer is not None:
        depth = (
            math.prod(call.weight.shape[1:])
            if isinstance(call.weight, Tensor) and not torch._C._is_tracing()
            else 0
        )
        count(layer, reason, result if call.output_padding is None else call.input, depth)
    return result


def _from_operator(*arguments: Any) -> Convolution:
    return Convolution(*arguments[:-1])._replace(padding=arguments[-1] or arguments[4])


def _fake(*arguments: Any) -> Tensor:
    call = _from_operator(*arguments)
    if call.output_padding is None:
        return conv.fake(len(call.stride), *call[:7], None)
    return transposed.fake(len(call.stride), *_transposed_arguments(call))


def _tuned_kernel(*arguments: Any) -> Any:
    result, promised = convolve(_from_operator(*arguments), None), _fake(*arguments)
    return result if result.stride() == promised.stride() else promised.copy_(result)


define(
    "tuned_conv(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
    "int groups, int[]? output_padding, str? named_padding) -> Tensor",
    _tuned_kernel,
    _fake,
    lambda *arguments: by_torch(*_from_operator(*arguments)),
)
