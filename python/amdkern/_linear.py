"""amdkern.linear. Its gate for torch tensors is in _gate.py, which is loaded only once one has come."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from amdkern._libraries import speaks_torch
from amdkern._ops import wvsplitk_gemm


@lru_cache(maxsize=64)
def _linear_for(kind: type) -> Callable[[Any, Any, Any], Any]:
    if not speaks_torch(kind):
        return wvsplitk_gemm
    from amdkern import _gate, torch_ops  # noqa: F401  (a compiled call needs the operators)

    return _gate.linear


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """F.linear, through wvsplitk_gemm where that is right and fast, and through torch elsewhere.

    `explain(linear, x, weight, bias)` says which, and why. Other libraries always get wvsplitk_gemm.
    """
    return _linear_for(x.__class__)(x, weight, bias)
