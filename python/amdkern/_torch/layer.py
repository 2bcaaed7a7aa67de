"""What all of amdkern.nn's layers share."""

from collections import Counter
from typing import Any

import torch

from amdkern._torch import hooks

SERVED = "amdkern"
"""The key in `calls` for those that amdkern served. Every other key is a reason why torch did."""


class Layer:
    @property
    def calls(self) -> Counter[str]:
        """How many eager calls went where."""
        counter: Counter[str] | None = self.__dict__.get("_calls")
        if counter is None:  # made here, because replace() does not run __init__
            counter = self.__dict__["_calls"] = Counter()
        return counter

    __jit_unused_properties__ = ("calls",)


def count(layer: Layer, reason: str | None, tensor: Any, depth: int) -> None:
    """Notes an eager call, which made `depth` multiplications for each element of `tensor`."""
    key, calls = reason or SERVED, layer.calls
    calls[key] += 1
    # A tracer would record the question.
    products = (
        tensor.numel() * depth if isinstance(tensor, torch.Tensor) and not torch._C._is_tracing() else 0
    )
    totals = layer.__dict__.setdefault("_products", {})
    # `calls` may have been cleared.
    totals[key] = totals.get(key, 0) + products if calls[key] > 1 else products


def products_of(layer: Layer) -> Counter[str]:
    """The multiplications of its `calls`."""
    return Counter({key: layer.__dict__.get("_products", {}).get(key, 0) for key in layer.calls})


def why_not_forward(layer: torch.nn.Module) -> str | None:
    return None if hooks.reaches_own_forward(layer) else "the layer's forward has been replaced"
