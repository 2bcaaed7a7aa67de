"""Classes that are made at run time, to put amdkern's behaviour on a layer of any library."""

from functools import cache
from typing import Any

import torch

from amdkern._torch import hooks


def _blank(*bases: type) -> Any:
    return object.__new__(derived(*bases))


@cache
def derived(first: Any, second: Any) -> type:
    """It has the other library's name, by which accelerate and others pick layers out."""
    foreign = second if first.__module__.startswith("amdkern.") else first

    def reduce(layer: torch.nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (first, second), layer.__getstate__()  # type: ignore[no-untyped-call]

    return type(foreign.__name__, (first, second), {"__reduce_ex__": reduce, "_foreign_class": foreign})


def foreign_class(layer: torch.nn.Module) -> Any:
    """What its class was before amdkern changed it."""
    return getattr(type(layer), "_foreign_class", type(layer))


def change_class(layer: torch.nn.Module, kind: type) -> None:
    """The layer stays the same object, with its parameters, ties and hooks."""
    theirs, layer.__class__ = type(layer).forward, kind
    hooks.rebind(layer, theirs)
