"""Experts' matrices, which checkpoints quantise one by one, as one Quantized."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from amdkern._api.weights import Quantized

_TENSORS = "data", "scale", "zero", "global_scale"


def _along_rows(weight: Quantized, name: str) -> Tensor | None:
    """In a shape whose first axis goes on in the next part."""
    tensor: Tensor | None = getattr(weight, name)
    if tensor is None or name == "data" or (weight.block and name != "global_scale" and tensor.dim() == 2):
        return tensor
    if tensor.numel() == 1:
        return tensor.reshape(1)
    return tensor.reshape(-1, 1) if tensor.numel() == len(weight.data) else tensor


def _kind(weight: Quantized) -> tuple[Any, ...]:
    return weight.format, weight.block, *((each.dtype, each.shape) for each in (weight.data, weight.scale))


def stacked(experts: Iterable[Sequence[Quantized]], count: int) -> Quantized:
    """Each expert has its parts, such as gates and ups. One expert is held at a time."""
    tensors: dict[str, Tensor] = {}
    for index, parts in enumerate(experts):
        if not index:
            first, rows = parts[0], (len(parts[0].data),) * len(parts)
        for place, part in enumerate(parts):
            if _kind(part) != _kind(first):
                raise ValueError(
                    f"expert {index} is not quantised as the first is: {_kind(part)} against {_kind(first)}"
                )
            for name in _TENSORS:
                if (tensor := _along_rows(part, name)) is None:
                    continue
                if name not in tensors:
                    shape = count, len(parts) * len(tensor), *tensor.shape[1:]
                    tensors[name] = tensor.new_full(shape, 8) if name == "zero" else tensor.new_empty(shape)
                tensors[name][index].chunk(len(parts))[place].copy_(tensor)
    return replace(first, **{"zero": None, **tensors}, parts=rows if len(rows) > 1 else first.parts)  # type: ignore[arg-type]


def unstacked(weight: Quantized, expert: int, place: int, parts: int) -> Quantized:
    """One of the parts that an expert's rows are cut into."""

    def cut(tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        return tensor[expert].chunk(parts)[place] if len(tensor[expert]) >= parts else tensor[expert]

    return replace(weight, **{name: cut(getattr(weight, name)) for name in _TENSORS}, parts=None)  # type: ignore[arg-type]
