"""What all of amdkern.nn's layers share."""

from collections import Counter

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


def why_not_forward(layer: torch.nn.Module) -> str | None:
    return None if hooks.reaches_own_forward(layer) else "the layer's forward has been replaced"
