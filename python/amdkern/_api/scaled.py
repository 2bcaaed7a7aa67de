"""The GEMMs on quantised operands."""

from typing import Any

from amdkern import _C
from amdkern._api.libraries import default_dtype_name, dtype_name
from amdkern._api.operations import operation
from amdkern._api.weights import unpack

MXFP8_GEMM, BLOCKSCALE_GEMM, WVSPLITK_GEMM = range(3)  # as csrc/ops/scaled/scaled.h numbers them


def scaled_arguments(
    kind: int,
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any,
    split_k: int | None,
    out_dtype: Any,
    out: Any,
    *options: Any,
    finish: tuple[Any, Any] = (None, None),
) -> tuple[Any, ...]:
    """What the extension takes. `options` are workspace, stream and variant, and `finish` an activation's
    fields and a residual.
    """
    weight = unpack(b, b_scale, "weight_scale" if kind == WVSPLITK_GEMM else "b_scale")
    name = None if out_dtype is None else dtype_name(out_dtype)
    if name is None and kind != WVSPLITK_GEMM:
        name = default_dtype_name(a if out is None else out)
    return kind, a, a_scale, *weight, bias, split_k, name, *finish, out, *options


@operation
def mxfp8_gemm(
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any = None,
    *,
    out_dtype: Any = None,
    split_k: int | None = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `a @ b.T + bias` for operands in OCP's microscaling formats, on any chip.

    Args:
        a: [..., K] in fp8, or [..., K / 2] of packed fp4; or bfloat16 or float16, or float32 on the CPU.
        b: [N, K] in fp8, or [N, K / 2] of packed fp4; or a Quantized or a Preshuffled. 32 divides K.
        a_scale: [..., K / 32] in uint8 or float8_e8m0fnu; None if `a` is not quantised.
        b_scale: [N, K / 32] likewise; None if `b` holds its own.
        bias: [N], or any shape that broadcasts to the result, in bfloat16, float16 or float32.
        out_dtype: bfloat16, float16 or float32. By default the first, or the last if a's library lacks it.
            Sums are float32, rounded once.
        split_k: Into how many parts, from 1 to 8, a GPU splits K. By default the plan chooses.
        out, workspace, stream, variant: As for wvsplitk_gemm.

    Returns:
        [..., N], of a's library and on its device.
    """
    return _C.scaled_gemm(
        *scaled_arguments(
            MXFP8_GEMM, a, b, a_scale, b_scale, bias, split_k, out_dtype, out, workspace, stream, variant
        )
    )


@operation
def blockscale_gemm(
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any = None,
    *,
    out_dtype: Any = None,
    split_k: int | None = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `a @ b.T + bias` for fp8 operands with a scale for each block, row or tensor, on any chip.

    Args:
        a: [..., K] in fp8; or bfloat16 or float16, or float32 on the CPU.
        b: [N, K] in fp8, a Quantized or a Preshuffled.
        a_scale: float32: [..., ceil(K / 128)], [..., 1] or one value. None if `a` is not quantised.
        b_scale: [ceil(N / 128), ceil(K / 128)], or else [N], [N, 1], [1, N] or one value, in float32,
            bfloat16, float16 or E8M0. It multiplies, as a checkpoint's `weight_scale_inv` does.

    The other arguments and the result are mxfp8_gemm's.
    """
    return _C.scaled_gemm(
        *scaled_arguments(
            BLOCKSCALE_GEMM, a, b, a_scale, b_scale, bias, split_k, out_dtype, out, workspace, stream, variant
        )
    )
