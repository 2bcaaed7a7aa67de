"""amdkern.linear. Its gate for torch tensors is in _torch/gate.py, which is loaded once one has come."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.libraries import speaks_torch


@lru_cache(maxsize=64)
def _linear_for(kind: type) -> Callable[[Any, Any, Any], Any]:
    if not speaks_torch(kind):
        return wvsplitk_gemm
    from amdkern import torch_ops  # noqa: F401  (a compiled call needs the operators)
    from amdkern._torch import gate

    return gate.linear


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """F.linear, through wvsplitk_gemm where that is right and fast, and through torch elsewhere.

    The weight may be a Quantized or a Preshuffled, which amdkern serves for any number of tokens.
    `explain(linear, x, weight, bias)` says which, and why. Other libraries always get wvsplitk_gemm.
    """
    return _linear_for(x.__class__)(x, weight, bias)
