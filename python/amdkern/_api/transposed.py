"""The transposed convolutions, and the gradients of a convolution."""

from collections.abc import Sequence
from typing import Any

from amdkern import _C
from amdkern._api.conv import Ints
from amdkern._api.libraries import optional_dtype_name
from amdkern._api.operations import operation


@operation
def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """As conv_transpose2d, for an input [N, C, L] and a weight [C, K / groups, S]."""
    geometry = stride, padding, output_padding, groups, dilation
    return _C.conv_transpose(1, input, weight, bias, *geometry, None, out, workspace, stream, variant)


@operation
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `F.conv_transpose2d(input, weight, bias, ...)`, channels-last if input is.

    Args:
        input: [N, C, H, W] or [C, H, W] in bfloat16 or float16, or float32 on the CPU, with any strides.
        weight: [C, K / groups, R, S], of input's type. It is read afresh on every call.
        bias: [K], of input's type.
        padding: What is cropped from each side of the result.
        output_padding: What is added to its far side: less than the stride or the dilation.
        variant: One of conv2d's kernels, for every phase of the stride.
    """
    geometry = stride, padding, output_padding, groups, dilation
    return _C.conv_transpose(2, input, weight, bias, *geometry, None, out, workspace, stream, variant)


@operation
def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """As conv_transpose2d, for an input [N, C, D, H, W] and a weight [C, K / groups, T, R, S]."""
    geometry = stride, padding, output_padding, groups, dilation
    return _C.conv_transpose(3, input, weight, bias, *geometry, None, out, workspace, stream, variant)


@operation
def conv_backward_data(
    input_shape: Sequence[int],
    weight: Any,
    grad_output: Any,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """The gradient of a convolution's input, as torch.nn.grad.conv2d_input gives it, for 1 to 3 axes.

    The result has grad_output's library and layout.
    """
    geometry = stride, padding, input_shape, groups, dilation
    return _C.conv_transpose(0, grad_output, weight, None, *geometry, None, out, workspace, stream, variant)


@operation
def conv_backward_weight(
    input: Any,
    weight_shape: Sequence[int],
    grad_output: Any,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    out_dtype: Any = None,
    split_k: int | None = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """The gradient of a convolution's weight, as torch.nn.grad.conv2d_weight gives it, for 1 to 3 axes.

    `padding` is as for conv2d, and `out_dtype` and `split_k` as for gemm. The result has input's library and
    layout.
    """
    options = optional_dtype_name(out_dtype), split_k, out, workspace, stream, variant
    return _C.conv_gradient(input, weight_shape, grad_output, stride, padding, dilation, groups, *options)
