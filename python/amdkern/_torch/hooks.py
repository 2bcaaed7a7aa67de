"""accelerate and diffusers wrap a layer's forward, and keep the method that it had, bound to the layer."""

import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import torch


def _kept(layer: torch.nn.Module, function: Callable[..., Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """The places that hold the function as the layer's method."""
    for holder in (layer, *getattr(vars(layer).get("_diffusers_hook"), "_fn_refs", ())):
        for name, value in vars(holder).items():
            if isinstance(value, MethodType) and value.__self__ is layer and value.__func__ is function:
                yield vars(holder), name


def rebind(layer: torch.nn.Module, old: Callable[..., Any]) -> None:
    """Makes wrappers call the forward of the layer's new class."""
    for holder, name in _kept(layer, old):
        holder[name] = MethodType(type(layer).forward, layer)


def reaches_own_forward(layer: torch.nn.Module) -> bool:
    """Whether a call of the layer is known to run the forward of its class."""
    own = type(layer).forward
    return getattr(inspect.unwrap(layer.forward), "__func__", None) is inspect.unwrap(own) or any(
        _kept(layer, own)
    )
