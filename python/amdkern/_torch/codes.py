"""What a module needs to keep codes and scales among its buffers."""

from collections.abc import Callable
from typing import Any

import torch


class KeepsCodes(torch.nn.Module):
    _STORED: tuple[str, ...]  # the names of those buffers

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """The stored tensors move and are shared as others are, but are never converted."""
        stored = [getattr(self, name) for name in self._STORED]

        def keeping_codes(tensor: torch.Tensor) -> torch.Tensor:
            if not any(tensor is each for each in stored):
                return fn(tensor)
            bits = tensor.view(getattr(torch, f"int{8 * tensor.dtype.itemsize}"))  # half() leaves these
            probe = fn(bits.new_empty(0))  # type() does not
            return (fn(bits) if probe.dtype is bits.dtype else bits.to(probe.device)).view(tensor.dtype)

        super()._apply(keeping_codes, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """torch would convert a tensor of another type by value, which makes nonsense of codes."""
        if f"{prefix}weight_scale_inv" in state_dict:
            state_dict[f"{prefix}weight_scale"] = state_dict.pop(f"{prefix}weight_scale_inv")
        for name in self._STORED:
            given, own = state_dict.get(prefix + name), getattr(self, name)
            # torch may pass it over in silence.
            if given is not None and own is None and name != "input_scale":
                raise ValueError(f"{prefix}{name} was given, but this layer was made without one")
            if given is not None and own is not None and given.dtype is not own.dtype:
                raise TypeError(f"{prefix}{name} is {given.dtype}, but this layer holds {own.dtype}")
        super()._load_from_state_dict(state_dict, prefix, *rest)
