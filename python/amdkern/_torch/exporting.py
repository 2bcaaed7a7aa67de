"""Quantised weights as their values, so that what a model saves can be read without amdkern."""

from functools import partial, update_wrapper
from typing import Any

import torch

from amdkern._torch.holders import Holder


def holders_in(model: torch.nn.Module) -> dict[str, Holder]:
    """By the prefix of their keys in a state dict."""
    found = model.named_modules(remove_duplicate=False)
    return {f"{path}.".lstrip("."): module for path, module in found if isinstance(module, Holder)}


def drop_codes(state: dict[str, Any], prefix: str, holder: Holder) -> None:
    for name in holder._STORED:
        state.pop(prefix + name, None)


def plain_weight(holder: Holder, name: str) -> torch.Tensor:
    weight: torch.Tensor = getattr(holder, name).cpu().contiguous()
    return weight


def _dequantize_state(model: torch.nn.Module, state: dict[str, Any], *_: Any) -> None:
    for prefix, holder in holders_in(model).items():
        drop_codes(state, prefix, holder)
        state |= {prefix + name: plain_weight(holder, name) for name in holder._held_weights}


def _save_dequantized(model: Any, *args: Any, **kwargs: Any) -> Any:
    """For a library that has no standard form of these codes."""
    with model._register_state_dict_hook(_dequantize_state):
        return type(model).save_pretrained(model, *args, **kwargs)


def save_dequantized(model: Any) -> None:
    """From now on, if it has a save_pretrained."""
    if hasattr(type(model), "save_pretrained"):
        model.save_pretrained = update_wrapper(partial(_save_dequantized, model), model.save_pretrained)
