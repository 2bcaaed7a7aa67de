"""The convolutions."""

from collections.abc import Sequence
from typing import Any

from amdkern import _C
from amdkern._api.libraries import optional_dtype_name
from amdkern._api.operations import operation

Ints = int | Sequence[int]
Padding = int | str | Sequence[Ints]


@operation
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    input_scale: Any = None,
    weight_scale: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """As conv2d, for an input [N, C, L] and a weight [K, C / groups, S].

    Uneven padding is ((left, right),).
    """
    tail = activation, residual, input_scale, weight_scale, optional_dtype_name(out_dtype), None
    return _C.conv(
        1, input, weight, bias, stride, padding, dilation, groups, *tail, out, workspace, stream, variant
    )


@operation
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    input_scale: Any = None,
    weight_scale: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `activation(F.conv2d(input, weight, bias, ...) + residual)`.

    Args:
        input: [N, C, H, W] or [C, H, W] in bfloat16, float16 or fp8, or float32 on the CPU, with any strides.
        weight: [K, C / groups, R, S], of input's type unless either is fp8. It is read afresh on every call.
        bias: [K], of input's type or the result's.
        stride: One value, or one for the height and one for the width.
        padding: Likewise; or ((top, bottom), (left, right)); or "same" or "valid". The padding is zeros.
        dilation: One value, or two.
        groups: How many separate convolutions the channels and filters form.
        activation: "relu", "silu", "gelu", "gelu_tanh" or None.
        residual: Of the result's shape, and of its type or input's. It may be `out` itself.
        input_scale: For an fp8 input: one float32 value, which multiplies it.
        weight_scale: For an fp8 weight: one value, or [K] for each filter.
        out_dtype: bfloat16, float16 or float32. By default the type of an operand that is not fp8, or else
            bfloat16. Everything up to the activation's result is float32, which is rounded once.
        out: Receives the result and is returned. It may not overlap an input.
        workspace: `workspace_size` bytes of scratch. By default they come from input's library.
        stream: An integer handle. By default, the current stream of input's library.
        variant: A kernel by name, in place of the plan's choice.

    Returns:
        [N, K, H', W'] of input's library and device, and channels-last if input is.

    Raises:
        TypeError, ValueError: For a bad argument, before anything is written.
        RuntimeError: For a missing runtime, an unsupported chip or a driver's failure.
    """
    tail = activation, residual, input_scale, weight_scale, optional_dtype_name(out_dtype), None
    return _C.conv(
        2, input, weight, bias, stride, padding, dilation, groups, *tail, out, workspace, stream, variant
    )


@operation
def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    input_scale: Any = None,
    weight_scale: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """As conv2d, for an input [N, C, D, H, W] and a weight [K, C / groups, T, R, S].

    Uneven padding is ((front, back), (top, bottom), (left, right)).
    """
    tail = activation, residual, input_scale, weight_scale, optional_dtype_name(out_dtype), None
    return _C.conv(
        3, input, weight, bias, stride, padding, dilation, groups, *tail, out, workspace, stream, variant
    )
