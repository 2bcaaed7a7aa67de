"""Drop-in torch layers. They hold their parameters as torch's own do, and no copy of them."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn.utils.parametrize import is_parametrized

from amdkern import torch_ops  # noqa: F401  (it defines the operators)
from amdkern._torch import convolving, gate, holders, interception
from amdkern._torch import report as reporting
from amdkern._torch.conv import listed
from amdkern._torch.convolving import Convolution
from amdkern._torch.derived import change_class, derived
from amdkern._torch.experts import Experts, has_experts
from amdkern._torch.layer import SERVED, Layer, count, why_not_forward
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
    "intercept",
    "replace",
    "report",
]

Model = TypeVar("Model", bound=torch.nn.Module)


def _why_not_methods(*methods: Any) -> str | None:
    """LoRA loaders and seamless tiling patch torch's layers, and their code must still run."""
    for method in methods:
        if getattr(method, "__globals__", {}).get("__package__") != "torch.nn.modules":
            return "torch's layer has been patched"
    return None


def _by_patch(
    layer: Layer, reason: str, forward: Callable[..., torch.Tensor], *arguments: Any
) -> torch.Tensor:
    gate.log_fallback("a layer", reason)
    if not torch.compiler.is_compiling():
        count(layer, reason, None, 0)
    return forward(layer, *arguments)


class Linear(Layer, torch.nn.Linear):
    """torch.nn.Linear through amdkern.linear: amdkern serves decoding, and torch the rest."""

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        patched = why_not_forward(self) or _why_not_methods(torch.nn.Linear.forward)
        return patched or gate.why_not_linear(input, self.weight, self.bias)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return torch.nn.functional.linear(input, self.weight, self.bias)
        else:  # TorchScript compiles whatever is not in this branch
            reason = _why_not_methods(torch.nn.Linear.forward)
            if reason:
                return _by_patch(self, reason, torch.nn.Linear.forward, input)
            result: torch.Tensor = interception.linear(self, input, self.weight, self.bias)
            return result


class _Conv(Layer, torch.nn.modules.conv._ConvNd):
    """What the three convolutions share. The weight is read afresh on every call, and only once."""

    def _torchs_forward(self) -> Callable[[Any, torch.Tensor], torch.Tensor]:
        return (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)[len(self.kernel_size) - 1].forward

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        patched = why_not_forward(self) or _why_not_methods(self._torchs_forward(), self._conv_forward)
        return patched or convolving.why_not(self._convolution(input))

    def _convolution(self, input: torch.Tensor) -> Convolution:
        padding, rank = self.padding, len(self.kernel_size)
        if self.padding_mode != "zeros":
            input = torch.nn.functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = (0,) * rank
        return Convolution(
            input, self.weight, self.bias, listed(self.stride, rank), padding, self.dilation, self.groups
        )

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._conv_forward(input, self.weight, self.bias)
        else:
            reason = _why_not_methods(self._torchs_forward(), self._conv_forward)
            if reason:
                return _by_patch(self, reason, self._torchs_forward(), input)
            result: torch.Tensor = convolving.convolve(self._convolution(input), self)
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
        patched = why_not_forward(self) or self._why_not_layer()
        return patched or convolving.why_not(self._convolution(input, self.output_padding))

    def _why_not_layer(self) -> str | None:
        return (
            "its padding is not zeros"
            if self.padding_mode != "zeros"
            else _why_not_methods(self._torchs_forward())
        )

    def _convolution(self, input: torch.Tensor, output_padding: Any) -> Convolution:
        geometry = listed(self.stride, len(self.kernel_size)), self.padding, self.dilation
        return Convolution(input, self.weight, self.bias, *geometry, self.groups, output_padding)

    def forward(self, input: torch.Tensor, output_size: list[int] | None = None) -> torch.Tensor:
        rank, stride, padding, dilation = len(self.kernel_size), self.stride, self.padding, self.dilation
        more = self._output_padding(input, output_size, stride, padding, self.kernel_size, rank, dilation)  # type: ignore[arg-type]
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            call = input, self.weight, self.bias, stride, padding, more, self.groups, dilation
            if rank == 1:
                return torch.conv_transpose1d(*call)  # type: ignore[arg-type]
            return torch.conv_transpose2d(*call) if rank == 2 else torch.conv_transpose3d(*call)  # type: ignore[arg-type]
        else:
            reason = self._why_not_layer()
            if reason:
                return _by_patch(self, reason, self._torchs_forward(), input, output_size)
            result: torch.Tensor = convolving.convolve(self._convolution(input, more), self)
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


def _replacement_of(kind: Any) -> type | None:
    """None for a class that amdkern does not serve."""
    theirs = next((each for each in _REPLACEMENTS if issubclass(kind, each)), None)
    if theirs is None or kind is theirs:
        return interception.intercepted(kind) if holders.is_gpt2_conv1d(kind) else _REPLACEMENTS.get(kind)
    if issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin):  # its first call changes its class
        return None
    is_plain = all(
        getattr(kind, name, None) is getattr(theirs, name, None) for name in ("forward", "_conv_forward")
    )
    return derived(kind, _REPLACEMENTS[theirs]) if is_plain else interception.intercepted(kind)


def _replace_layer(module: torch.nn.Module) -> None:
    kind: Any = type(module)
    if hasattr(module, "calls"):  # it is amdkern's already, or would lose an attribute
        return
    if has_experts(module):
        change_class(module, derived(Experts, kind))
    elif not is_parametrized(module):
        if replacement := _replacement_of(kind):
            change_class(module, replacement)
    elif replacement := _replacement_of(kind.__bases__[0]):
        # torch made that class for this layer and its copies, and goes back to its base when it is done.
        change_class(module, type(kind.__name__, (replacement,), dict(vars(kind))))


def _modules(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    return dict(model.named_modules())


def replace(model: Model, *, quantize: str | None = None) -> Model:
    """Put a model's linear, convolution and expert layers on amdkern, in place, and return the model.

    The layers stay the same objects, so parameters, ties and hooks stay too, and a subclass still runs its
    own forward. `quantize` is a format such as "int4", for the weights of the linear and expert layers.
    """
    modules = _modules(model)
    if quantize is not None:  # only this needs tqdm
        from amdkern._quantize_model import quantize_model

        quantize_model(model, quantize)
    for module in modules.values():
        _replace_layer(module)
    return model


def intercept() -> interception.Interception:
    """A context in which amdkern serves this thread's calls of F.linear and F.conv2d and their kin.

    It decides as the layers do, and counts in `calls` as they do.
    """
    return interception.Interception()


def calls(model: torch.nn.Module) -> Counter[str]:
    """The sum of `calls` over the model's amdkern layers."""
    return sum((module.calls for module in _modules(model).values() if isinstance(module, Layer)), Counter())


def report(model: torch.nn.Module) -> reporting.Report:
    """A table of who has served each layer's eager calls and why, and of the layers that amdkern skipped."""
    return reporting.report(_modules(model))
