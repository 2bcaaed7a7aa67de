"""The gradient of route()'s weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from amdkern import _C


def weights_of(logits: Tensor, ids: Tensor, scoring: str, renormalize: bool, scale: float) -> Tensor:
    scores = logits.float().softmax(-1) if scoring == "softmax" else logits.float().sigmoid()
    picked = scores.gather(-1, ids.long())
    return (picked / (picked.sum(-1, keepdim=True) + 1e-20) if renormalize else picked) * scale


def differentiable(route: Callable[..., Any], logits: Any, *rest: Any) -> tuple[Any, Any]:
    """The weights keep the bits that `route` gives them."""
    with torch._C._AutoDispatchBelowAutograd():
        weights, ids = route(
            *(each.detach() if isinstance(each, Tensor) else each for each in (logits, *rest))
        )
    if not isinstance(logits, Tensor):  # another library's result has no gradient
        return weights, ids
    _, scoring, _, _, _, renormalize, scale = rest[:7]
    tracked = weights_of(logits, ids, scoring, renormalize, scale)
    return weights + (tracked - tracked.detach()), ids


def record(*arguments: Any) -> tuple[Any, Any]:
    """The binding comes here with its own arguments, once they have passed its checks."""
    return differentiable(_C.route, *arguments)
