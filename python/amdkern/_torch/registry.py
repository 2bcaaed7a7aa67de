"""How one operator joins torch's dispatcher: its kernel, its fake, its gradients and autocast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("amdkern", "FRAGMENT")  # type: ignore[no-untyped-call]
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_CAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_CAST_ARGUMENTS = ("x", "input", "weight", "bias", "residual")

# A result's strides can follow an operand's, so the compiler must keep those. torch 2.8 renamed the tag.
_KEEPS_STRIDES = getattr(torch.Tag, "needs_exact_strides", None) or torch.Tag.needs_fixed_stride_order


def _with_defaults(function: Function, defaults: tuple[Any, ...]) -> Function:
    """The dispatcher leaves out the last arguments where they have their defaults."""
    return lambda *args: function(*args, *defaults[len(args) :])


def _is_watched(args: tuple[Any, ...]) -> bool:
    if torch.autograd.forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in args)


def _autograd(op: Any, differentiable: Function | None, *args: Any) -> Any:
    if differentiable and _is_watched(args):
        return differentiable(*args)
    with torch._C._AutoDispatchBelowAutograd():
        return op(*args)


def _autocast(op: Any, device: str, casts: list[bool], *args: Any) -> Any:
    dtype = torch.get_autocast_dtype(device)
    operands = [
        each.to(dtype) if is_cast and each is not None and each.dtype in _CAST_TYPES else each
        for each, is_cast in zip(args, casts, strict=False)
    ]
    with torch.autocast(device, enabled=False):
        return op(*operands)


def define(
    schema: str, kernel: Function, fake: Function, differentiable: Function | None, *, casts: bool = False
) -> None:
    """`differentiable` serves a call that needs gradients. With `casts`, autocast acts as on F.linear."""
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, _KEEPS_STRIDES))  # type: ignore[no-untyped-call]
    name = schema.partition("(")[0]
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.amdkern, packet), overload or "default")
    arguments = op._schema.arguments
    complete = partial(_with_defaults, defaults=tuple(argument.default_value for argument in arguments))
    implementations = {
        "CompositeExplicitAutograd": complete(kernel),
        "Meta": complete(fake),
        "Autograd": partial(_autograd, op, differentiable and complete(differentiable)),
    }
    for device, key in _AUTOCAST_KEYS.items():
        cast = [casts and argument.name in _CAST_ARGUMENTS for argument in arguments]
        implementations[key] = partial(_autocast, op, device, cast)
    for key, implementation in implementations.items():
        _LIBRARY.impl(name, implementation, key)  # type: ignore[no-untyped-call]
