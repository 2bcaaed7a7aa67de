"""Gives a model's own module a quantised weight, in the place of a parameter."""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amdkern._torch import gate, quant_linear
from amdkern._torch.codes import KeepsCodes
from amdkern._torch.dequantized import Dequantized
from amdkern._torch.derived import change_class, derived, foreign_class
from amdkern._torch.experts import Experts, has_experts
from amdkern._torch.layer import Layer, count
from amdkern._torch.quant_linear import QuantLinear
from amdkern._torch.weights import Weight

_BUFFERS = "codes", "scale", "zero", "global_scale"


class _Held(NamedTuple):
    shape: tuple[int, ...]  # [..., N, K]
    is_transposed: bool  # in the parameter that it stands for
    description: tuple[Any, Any, Any]  # parts, format and block
    buffers: tuple[str, ...]


def _in_place_of(name: str) -> Any:
    def get(holder: "Holder") -> Tensor:
        if name not in holder._held_weights:
            raise AttributeError(name)  # and so torch looks among the parameters
        is_transposed = holder._held_weights[name].is_transposed
        if not torch.compiler.is_compiling():
            return Dequantized(holder, name, is_transposed)
        values = holder.values_of(name)  # which a graph drops, if only the type was asked for
        return values.mT if is_transposed else values

    return property(get)


class Holder(Layer, KeepsCodes):
    """The module's own forward still runs, and finds a Dequantized under the parameter's name."""

    _held_weights: dict[str, _Held]
    weight_dtype: torch.dtype
    input_order: Tensor | None

    weight, gate_up_proj, up_proj, down_proj = map(
        _in_place_of, ("weight", "gate_up_proj", "up_proj", "down_proj")
    )

    def shape_of(self, name: str) -> tuple[int, ...]:
        return self._held_weights[name].shape

    def quantized(self, name: str) -> Weight:
        _, _, description, (codes, scale, zero, global_scale) = self._held_weights[name]
        stored: dict[str, Any] = self._buffers
        return Weight(stored[codes], stored[scale], *description, stored[zero], stored[global_scale])

    def values_of(self, name: str, expert: int | None = None) -> Tensor:
        """[..., N, K], with the columns in the input's order."""
        weight, order = self.quantized(name), self._buffers["input_order"]
        values: Tensor = gate.dequantized(
            weight if expert is None else weight.expert(expert), self.weight_dtype
        )
        return values if order is None else values[:, order.argsort()]

    def multiply(self, input: Tensor, bias: Tensor | None) -> Any:
        """F.linear with its `weight`."""
        weight, order = self.quantized("weight"), self._buffers["input_order"]
        if input.shape[-1:] != (weight.row_length,):
            raise ValueError(f"input has shape {list(input.shape)}, but must be [..., {weight.row_length}]")
        x, bias = gate.with_autocast(input if order is None else input.index_select(-1, order), bias)
        reason = gate.why_not_quantized(x, bias) or gate.why_dequantize(x, weight, bias)
        count(self, reason, x, len(weight.data))
        return (
            quant_linear.by_torch(x, weight, bias, reason)
            if reason
            else gate.serve_quantized(x, weight, bias)
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        device = self.quantized(next(iter(self._held_weights))).data.device
        self.weight_dtype = fn(torch.empty(0, dtype=self.weight_dtype, device=device)).dtype
        return super()._apply(fn, recurse)


class HoldingLinear(Holder, QuantLinear):
    """For a module whose forward is known to be F.linear."""

    def _held(self) -> Weight:
        return self.quantized("weight")

    def _get_name(self) -> str:
        return "QuantLinear"

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)  # type: ignore[no-untyped-call]


class HoldingExperts(Holder, Experts):
    def _by_transformers(self, *routed: Tensor) -> Any:
        """The class's own loop, which asks for one expert's weights at a time."""
        return inspect.unwrap(foreign_class(self).forward)(self, *routed)


def is_gpt2_conv1d(kind: Any) -> bool:
    """transformers' linear layer with a weight of [K, N]."""
    name = getattr(kind.forward, "__qualname__", "")
    return name == "Conv1D.forward" and kind.forward.__module__.startswith("transformers.")


def is_transposed(module: torch.nn.Module) -> bool:
    return is_gpt2_conv1d(foreign_class(module)) or (has_experts(module) and bool(module.is_transposed))


def _original_class(module: torch.nn.Module) -> Any:
    kind = foreign_class(module)
    return torch.nn.Linear if kind.__module__ == "amdkern.nn" else kind


def _become_holder(module: Any, dtype: torch.dtype) -> None:
    kind = _original_class(module)
    is_linear = kind.forward is torch.nn.Linear.forward or is_gpt2_conv1d(kind)
    ours = HoldingExperts if has_experts(module) else HoldingLinear if is_linear else Holder
    module._held_weights, module.weight_dtype = {}, dtype
    module.register_buffer("input_order", None)
    change_class(module, derived(ours, kind))


def hold(module: Any, name: str, weight: Weight, order: Tensor | None = None) -> None:
    """`weight` is [..., N, K] however the parameter lay. It may replace one that the module holds already."""
    if name in module._parameters:
        parameter, lies_across = module._parameters.pop(name), is_transposed(module)
        if not isinstance(module, Holder):
            _become_holder(module, parameter.dtype)
        shape = tuple((parameter.mT if lies_across else parameter).shape)
        module._held_weights[name] = _Held(
            shape, lies_across, (None, None, None), tuple(f"{name}_{each}" for each in _BUFFERS)
        )
    held = module._held_weights[name] = module._held_weights[name]._replace(description=weight[2:5])
    module._buffers.update(zip(held.buffers, (*weight[:2], *weight[5:]), strict=True), input_order=order)
    module._STORED = (
        *(each for held in module._held_weights.values() for each in held.buffers),
        "input_order",
    )
    if isinstance(module, HoldingLinear):
        module.out_features, module.in_features = held.shape
        module._description, module.is_mx, module.quantize_activations = held.description, weight.is_mx, False


def trim_heap() -> None:
    """Repacking leaves holes between the tensors that stay, and glibc would keep as much again in them."""
    ctypes.CDLL(None).malloc_trim(0)


def release(module: Any, dtype: torch.dtype) -> None:
    """Gives a Holder back its class, and its weights as parameters."""
    module.weight_dtype = dtype
    values = {name: getattr(module, name).contiguous().clone() for name in module._held_weights}
    for name in module._STORED:
        del module._buffers[name]
    change_class(module, foreign_class(module))
    for name, each in values.items():
        module.register_parameter(name, torch.nn.Parameter(each))
    for name in ("_held_weights", "_STORED", "weight_dtype", "_stored_as"):
        vars(module).pop(name, None)
