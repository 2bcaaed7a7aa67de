"""gemm and contract: any product of two tensors."""

from typing import Any

from amdkern import _C
from amdkern._api.libraries import optional_dtype_name
from amdkern._api.operations import operation


@operation
def gemm(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    alpha: float = 1.0,
    residual: Any = None,
    beta: float = 1.0,
    activation: str | None = None,
    multiplier: Any = None,
    out_dtype: Any = None,
    split_k: int | None = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `activation(alpha * a @ b + bias + beta * residual) * multiplier`, with @ as torch.matmul.

    Args:
        a, b: [..., M, K] and [..., K, N] with any strides, or either one [K]. Their leading axes broadcast.
            Both are bfloat16, float16, float32, float64 or int8; or either is fp8, beside one of the first
            three or another fp8.
        bias, residual, multiplier: Of any shape that broadcasts to the result. The residual may be `out`
            itself, and is not read if beta is 0.
        activation: "relu", "silu", "gelu" or "gelu_tanh"; in float64 only the first.
        out_dtype: bfloat16, float16 or float32. By default that of an operand that is not fp8, or else
            bfloat16. int8 gives int32, which takes only a bias and a residual.
        split_k: Into how many parts, from 1 to 32, a GPU splits K. By default the plan chooses.
        out, workspace, stream, variant: As for wvsplitk_gemm.
    """
    terms = bias, residual, multiplier, alpha, beta, activation, optional_dtype_name(out_dtype)
    return _C.product(None, a, b, *terms, split_k, out, workspace, stream, variant)


@operation
def contract(
    equation: str,
    a: Any,
    b: Any,
    *,
    alpha: float = 1.0,
    residual: Any = None,
    beta: float = 1.0,
    out_dtype: Any = None,
    out: Any = None,
    workspace: Any = None,
    stream: int | None = None,
    variant: str | None = None,
) -> Any:
    """Return `alpha * torch.einsum(equation, a, b) + beta * residual`. Types and options are as for gemm."""
    if not isinstance(equation, str):
        raise TypeError(f"equation is {equation!r:.80}, but must be a str such as 'ik,kj->ij'")
    terms = None, residual, None, alpha, beta, None, optional_dtype_name(out_dtype)
    return _C.product(equation, a, b, *terms, None, out, workspace, stream, variant)
