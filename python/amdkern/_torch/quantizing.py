"""Quantises a model's linear and expert layers in place."""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from amdkern import _C
from amdkern._api.weights import Quantized, quantize
from amdkern._torch import holders, stacking
from amdkern._torch.derived import foreign_class
from amdkern._torch.experts import has_experts, weight_names
from amdkern._torch.weights import described

_GROUPS = 128, 64, 32
_ENOUGH = 0.9  # of the weights, which int4's group must fit
_ROUTERS = "gate", "router", "shared_expert_gate"  # a small error there picks other experts


class Choice(NamedTuple):
    format: str
    group: int  # which divides every K
    weights: dict[str, tuple[torch.nn.Module, str]]  # by the parameter's name in the model


def check_format(format: Any) -> None:
    if not isinstance(format, str) or format not in _C.weight_formats():
        raise ValueError(
            f"quantize is {format!r}, but must be None or one of {', '.join(_C.weight_formats())}"
        )


def _names_in(module: torch.nn.Module) -> tuple[str, ...]:
    if has_experts(module):
        return weight_names(module)
    # Attention reads its output projection whole.
    if isinstance(module, torch.nn.modules.linear.NonDynamicallyQuantizableLinear):
        return ()
    return (
        ("weight",)
        if isinstance(module, torch.nn.Linear) or holders.is_gpt2_conv1d(foreign_class(module))
        else ()
    )


def _row_length(module: torch.nn.Module, name: str) -> int:
    length: int = getattr(module, name).shape[-2 if holders.is_transposed(module) else -1]
    return length


def _heads(model: Any) -> list[Any]:
    """Output layers lose the most accuracy, and standard checkpoints keep them as they are."""
    return [
        each.get_output_embeddings() for each in model.modules() if hasattr(each, "get_output_embeddings")
    ]


def choose(model: torch.nn.Module, format: str, kept: frozenset[str] = frozenset()) -> Choice:
    """Among plain parameters that one module alone has, and that `kept` does not name."""
    uses = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
    heads = _heads(model)
    weights: dict[str, tuple[torch.nn.Module, str]] = {}
    for path, module in model.named_modules():
        own = {f"{path}.{name}".lstrip("."): name for name in _names_in(module)}
        parameters: list[Any] = [module._parameters.get(name) for name in own.values()]
        is_left = (
            path.rpartition(".")[2] in _ROUTERS or any(module is head for head in heads) or own.keys() & kept
        )
        if not is_left and all(
            type(each) is torch.nn.Parameter
            and each.dtype in (torch.bfloat16, torch.float16, torch.float32)
            and each.numel()
            and uses[id(each)] == 1
            for each in parameters
        ):
            weights |= {key: (module, name) for key, name in own.items()}

    def fitting(group: int) -> dict[str, tuple[torch.nn.Module, str]]:
        return {
            key: (module, name)
            for key, (module, name) in weights.items()
            if not any(_row_length(module, each) % group for each in _names_in(module))
        }

    def size(group: int) -> int:
        return sum(getattr(module, name).numel() for module, name in fitting(group).values())

    # One for the whole model, since transformers reads a checkpoint's groups no other way.
    group = (
        next(each for each in _GROUPS if size(each) >= _ENOUGH * size(_GROUPS[-1]))
        if format == "int4"
        else _GROUPS[-1]
    )
    return Choice(format, group, fitting(group))


def _symmetric_int4(matrix: Tensor, group: int) -> Quantized:
    groups = torch.unflatten(matrix.float(), 1, (-1, group))
    # So that no error is over half a step.
    widest = torch.maximum(groups.amax(2) / 7.5, groups.amin(2) / -8.5)
    scale = widest.to(matrix.dtype).clamp(min=torch.finfo(matrix.dtype).tiny)
    codes = ((groups / scale.float()[..., None]).round().clamp(-8, 7) + 8).flatten(1).to(torch.uint8)
    return Quantized(
        (codes[:, 0::2] | codes[:, 1::2] << 4).contiguous(), scale.contiguous(), "int4", block=(1, group)
    )


def _quantized(matrix: Tensor, choice: Choice, is_expert: bool) -> Quantized:
    """As other readers of compressed-tensors need it: no zero points for experts, and fp8 by row."""
    if choice.format == "int4" and is_expert:
        return _symmetric_int4(matrix, choice.group)
    block = {"int4": (1, choice.group), "fp8": (1, matrix.shape[1])}.get(choice.format)
    weight = quantize(matrix, choice.format, block=block)
    if weight.global_scale is not None:  # a checkpoint has its reciprocal, which must give it back
        weight.global_scale.reciprocal_().reciprocal_()
    return weight


@torch.no_grad()
def quantize_parameter(module: torch.nn.Module, name: str, values: Tensor, choice: Choice) -> None:
    values = values.detach().mT if holders.is_transposed(module) else values.detach()
    if values.dim() == 2:
        weight = _quantized(values, choice, False)
    else:
        weight = stacking.stacked(([_quantized(matrix, choice, True)] for matrix in values), len(values))
    holders.hold(module, name, described(weight))
    holders.trim_heap()


def quantize_layers(choice: Choice) -> None:
    """Each parameter is freed as its codes are made."""
    left = [(module, name) for module, name in choice.weights.values() if name in module._parameters]
    if any(getattr(module, name).is_meta for module, name in left):
        raise ValueError(
            "the model has weights that are offloaded or not yet loaded, and so cannot be quantised"
        )
    if not choice.weights:
        message = (
            "nothing was quantised: the model has no plain linear or expert layer whose K is a multiple of 32"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    for module, name in tqdm(
        left, f"Quantising to {choice.format}", unit="layer", leave=False, disable=not left
    ):
        quantize_parameter(module, name, getattr(module, name), choice)
