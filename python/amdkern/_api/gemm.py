"""wvsplitk_gemm. Like every operation's, its checks, plans and kernels are C."""

from typing import Any

from amdkern import _C
from amdkern._activation import Activation, linear_fields
from amdkern._api.libraries import dtype_name
from amdkern._api.operations import operation
from amdkern._api.scaled import WVSPLITK_GEMM, scaled_arguments
from amdkern._api.weights import WRAPPERS


@operation
def wvsplitk_gemm(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    x_scale: Any = None,
    weight_scale: Any = None,
    activation: str | Activation | None = None,
    residual: Any = None,
    out_dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `activation(x @ weight.T + bias + residual)`: for decoding above all, but for any tokens.

    Args:
        x: [..., K] in bfloat16 or float16, or float32 on the CPU, with any strides.
        weight: [N, K] of x's type, or in fp8; or a Quantized or a Preshuffled. Against fp8, x may be fp8 too,
            and against int8 with a scale for each row, int8.
        bias: [N], or any shape that broadcasts to the result; of x's type or the result's.
        x_scale: For an fp8 or int8 x, float32: one value, or [..., 1] for each token.
        weight_scale: For an fp8 weight: one value, or [N], [N, 1] or [1, N] for each output channel.
        activation: "relu", "relu2", "silu", "gelu" or "gelu_tanh", none of them gated; or an Activation. A
            gated one pairs the weight's rows, and the result is then [..., N / 2].
        residual: Of any shape that broadcasts to [..., N], in bfloat16, float16 or float32. It may be `out`.
        out_dtype: bfloat16, float16 or float32. By default x's type, or bfloat16 if that is quantised.
            Sums are float32, rounded once.
        out: Receives the result and is returned. It may not overlap an input.
        workspace: `workspace_size` bytes of scratch. By default they come from x's library.
        stream: An integer handle. By default, the current stream of x's library.
        variant: A kernel by name, in place of the plan's choice.

    Returns:
        [..., N], of x's library and on its device.

    Raises:
        TypeError, ValueError: For a bad argument, before anything is written.
        RuntimeError: For a missing runtime, an unsupported chip or a driver's failure.
    """
    fields = None if activation is None else linear_fields(activation)
    if x_scale is not None or weight_scale is not None or isinstance(weight, WRAPPERS):
        options = out_dtype, out, workspace, stream, variant
        return _C.scaled_gemm(
            *scaled_arguments(
                WVSPLITK_GEMM,
                x,
                weight,
                x_scale,
                weight_scale,
                bias,
                None,
                *options,
                finish=(fields, residual),
            )
        )
    name = None if out_dtype is None else dtype_name(out_dtype)
    return _C.wvsplitk_gemm(x, weight, bias, name, fields, residual, out, workspace, stream, variant)
