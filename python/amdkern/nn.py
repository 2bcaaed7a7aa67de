"""Drop-in torch layers. They hold their parameters as torch's own do, and no copy of them."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from amdkern import _C, torch_ops  # noqa: F401  (it defines the operators)
from amdkern._api.layouts import gives_channels_last
from amdkern._torch import gate, hooks, transposed
from amdkern._torch.layer import SERVED, Layer, why_not_forward
from amdkern._torch.quant_linear import QuantLinear

__all__ = [
    "SERVED",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Linear",
    "QuantLinear",
    "calls",
    "replace",
]

Model = TypeVar("Model", bound=torch.nn.Module)


def _why_not_methods(*methods: Any) -> str | None:
    """LoRA loaders and seamless tiling patch torch's layers, and their code must still run."""
    for method in methods:
        if getattr(method, "__globals__", {}).get("__package__") != "torch.nn.modules":
            return "torch's layer has been patched"
    return None


def _why_not_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> str | None:
    return gate.why_not_linear(x, weight, bias) or _why_not_methods(torch.nn.Linear.forward)


class Linear(Layer, torch.nn.Linear):
    """torch.nn.Linear through amdkern.linear: amdkern serves decoding, and torch the rest."""

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return why_not_forward(self) or _why_not_linear(input, self.weight, self.bias)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return torch.nn.functional.linear(input, weight, bias)
        else:  # TorchScript compiles whatever is not in this branch
            reason = _why_not_linear(input, weight, bias)
            if reason:
                gate.log_fallback("linear", reason)
                result: torch.Tensor = torch.nn.Linear.forward(self, input)
            else:
                result = gate.serve_linear(input, weight, bias)
            if not torch.compiler.is_compiling():
                self.calls[reason or SERVED] += 1
            return result


class _Conv(Layer, torch.nn.modules.conv._ConvNd):
    """What the three convolutions share. The weight is read afresh on every call."""

    def _torchs_forward(self) -> Callable[[Any, torch.Tensor], torch.Tensor]:
        return (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)[len(self.kernel_size) - 1].forward

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return why_not_forward(self) or self._why_not_call(input)

    def _why_not_call(self, input: torch.Tensor) -> str | None:
        reason = gate.why_not_conv(input, self.weight, self.bias, self.groups, self.stride)
        return reason or _why_not_methods(self._torchs_forward(), self._conv_forward)

    def _convolve(self, input: torch.Tensor) -> torch.Tensor:
        weight, padding, rank = self.weight, self.padding, len(self.kernel_size)
        if self.padding_mode != "zeros":
            input = torch.nn.functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = (0,)
        geometry = self.stride, padding, self.dilation, self.groups
        if torch.compiler.is_compiling():
            result: torch.Tensor = getattr(torch.ops.amdkern, f"conv{rank}d")(
                input, weight, self.bias, *geometry
            )
        else:
            tail = None, None, None, None, None, gives_channels_last(input, weight, rank)
            result = _C.conv(rank, input, weight, self.bias, *geometry, *tail, None, None, None, None)
        return result

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._conv_forward(input, self.weight, self.bias)
        else:
            reason = self._why_not_call(input)
            if reason:
                gate.log_fallback("convolution", reason)
            result = self._torchs_forward()(self, input) if reason else self._convolve(input)
            if not torch.compiler.is_compiling():
                self.calls[reason or SERVED] += 1
            return result


class Conv1d(_Conv, torch.nn.Conv1d):
    """torch.nn.Conv1d through amdkern.conv1d."""


class Conv2d(_Conv, torch.nn.Conv2d):
    """torch.nn.Conv2d through amdkern.conv2d."""


class Conv3d(_Conv, torch.nn.Conv3d):
    """torch.nn.Conv3d through amdkern.conv3d."""


class _ConvTranspose(Layer, torch.nn.modules.conv._ConvTransposeNd):
    """What the three transposed convolutions share. The weight is read afresh on every call."""

    def _torchs_forward(self) -> Callable[[Any, torch.Tensor, Any], torch.Tensor]:
        layers = torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d, torch.nn.ConvTranspose3d
        return layers[len(self.kernel_size) - 1].forward

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return why_not_forward(self) or self._why_not_call(input)

    def _why_not_call(self, input: torch.Tensor) -> str | None:
        if self.padding_mode != "zeros":
            return "its padding is not zeros"
        reason = gate.why_not_transposed(input, self.weight, self.bias, self.groups, self.stride)
        return reason or _why_not_methods(self._torchs_forward())

    def forward(self, input: torch.Tensor, output_size: list[int] | None = None) -> torch.Tensor:
        rank, stride, padding, dilation = len(self.kernel_size), self.stride, self.padding, self.dilation
        more = self._output_padding(input, output_size, stride, padding, self.kernel_size, rank, dilation)  # type: ignore[arg-type]
        call = input, self.weight, self.bias, stride, padding, more, self.groups, dilation
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            if rank == 1:
                return torch.conv_transpose1d(*call)  # type: ignore[arg-type]
            return torch.conv_transpose2d(*call) if rank == 2 else torch.conv_transpose3d(*call)  # type: ignore[arg-type]
        else:
            reason = self._why_not_call(input)
            if reason:
                gate.log_fallback("transposed convolution", reason)
                result = self._torchs_forward()(self, input, output_size)
            elif torch.compiler.is_compiling():
                result = getattr(torch.ops.amdkern, f"conv_transpose{rank}d")(*call)
            else:
                result = transposed.kernel(rank, *call)
            if not torch.compiler.is_compiling():
                self.calls[reason or SERVED] += 1
            return result


class ConvTranspose1d(_ConvTranspose, torch.nn.ConvTranspose1d):
    """torch.nn.ConvTranspose1d through amdkern.conv_transpose1d."""


class ConvTranspose2d(_ConvTranspose, torch.nn.ConvTranspose2d):
    """torch.nn.ConvTranspose2d through amdkern.conv_transpose2d."""


class ConvTranspose3d(_ConvTranspose, torch.nn.ConvTranspose3d):
    """torch.nn.ConvTranspose3d through amdkern.conv_transpose3d."""


_REPLACEMENTS = {
    torch.nn.Linear: Linear,
    torch.nn.Conv1d: Conv1d,
    torch.nn.Conv2d: Conv2d,
    torch.nn.Conv3d: Conv3d,
    torch.nn.ConvTranspose1d: ConvTranspose1d,
    torch.nn.ConvTranspose2d: ConvTranspose2d,
    torch.nn.ConvTranspose3d: ConvTranspose3d,
}


def _modules(model: torch.nn.Module) -> list[torch.nn.Module]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    return list(model.modules())


def replace(model: Model) -> Model:
    """Turn each of torch's linear and convolution layers into amdkern's, in place, and return the model.

    The layers stay the same objects, so parameters, ties and hooks stay too. Subclasses are left alone,
    since they may compute something else.
    """
    for module in _modules(model):
        if replacement := _REPLACEMENTS.get(type(module)):
            theirs, module.__class__ = type(module).forward, replacement
            hooks.rebind(module, theirs)
    return model


def calls(model: torch.nn.Module) -> Counter[str]:
    """The sum of `calls` over the model's amdkern layers."""
    return sum((module.calls for module in _modules(model) if isinstance(module, Layer)), Counter())
