"""Drop-in torch layers. They hold their parameters as torch's own do, and no copy of them."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch

import amdkern
from amdkern import _C, torch_ops  # noqa: F401  (it defines the operators)
from amdkern._api.explain import explain
from amdkern._api.layouts import gives_channels_last
from amdkern._torch import checkpoints, gate, hooks

__all__ = ["SERVED", "Conv1d", "Conv2d", "Conv3d", "Linear", "QuantLinear", "calls", "replace"]

SERVED = "amdkern"
"""The key in `calls` for those that amdkern served. Every other key is a reason why torch did."""

Model = TypeVar("Model", bound=torch.nn.Module)


class _Layer:
    @property
    def calls(self) -> Counter[str]:
        """How many eager calls went where."""
        counter: Counter[str] | None = self.__dict__.get("_calls")
        if counter is None:  # made here, because replace() does not run __init__
            counter = self.__dict__["_calls"] = Counter()
        return counter

    __jit_unused_properties__ = ("calls",)


def _why_not_methods(*methods: Any) -> str | None:
    """LoRA loaders and seamless tiling patch torch's layers, and their code must still run."""
    for method in methods:
        if getattr(method, "__globals__", {}).get("__package__") != "torch.nn.modules":
            return "torch's layer has been patched"
    return None


def _why_not_forward(layer: torch.nn.Module) -> str | None:
    return None if hooks.reaches_own_forward(layer) else "the layer's forward has been replaced"


def _why_not_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> str | None:
    return gate.why_not_linear(x, weight, bias) or _why_not_methods(torch.nn.Linear.forward)


class Linear(_Layer, torch.nn.Linear):
    """torch.nn.Linear through amdkern.linear: amdkern serves decoding, and torch the rest."""

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return _why_not_forward(self) or _why_not_linear(input, self.weight, self.bias)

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


class _Conv(_Layer, torch.nn.modules.conv._ConvNd):
    """What the three convolutions share. The weight is read afresh on every call."""

    def _torchs_forward(self) -> Callable[[Any, torch.Tensor], torch.Tensor]:
        return (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)[len(self.kernel_size) - 1].forward

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return _why_not_forward(self) or self._why_not_call(input)

    def _why_not_call(self, input: torch.Tensor) -> str | None:
        reason = gate.why_not_conv(input, self.weight, self.bias, self.groups)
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


class QuantLinear(_Layer, torch.nn.Module):
    """A linear layer on an fp8 or MX weight, which it holds and reads as the checkpoint stored it.

    Args:
        weight: [N, K] in fp8; or packed fp4, [N, K / 2] or [N, K / 32, 16].
        weight_scale: What mxfp8_gemm or blockscale_gemm takes with that weight.
        bias: [N], or None.
        quantize_activations: Whether the input is quantised too, for the chip's fp8 or MX instructions.
    """

    weight: torch.Tensor
    weight_scale: torch.Tensor
    _STORED = ("weight", "weight_scale")

    def __init__(
        self,
        weight: torch.Tensor,
        weight_scale: torch.Tensor,
        bias: torch.Tensor | None = None,
        *,
        quantize_activations: bool = False,
    ) -> None:
        super().__init__()
        for name, given in (
            ("weight", weight),
            ("weight_scale", weight_scale),
            ("bias", weight if bias is None else bias),
        ):
            if not isinstance(given, torch.Tensor):
                raise TypeError(f"{name} is a {type(given).__name__}, but must be a torch.Tensor")
        if weight.dim() == 3 and checkpoints.is_fp4(weight):
            weight = weight.flatten(1)
        if weight.dim() != 2:
            raise ValueError(f"weight has shape {list(weight.shape)}, but must be [N, K]")
        self.register_buffer("weight", weight.detach())
        self.register_buffer("weight_scale", weight_scale.detach())
        self.bias = None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        self.out_features = weight.shape[0]
        self.in_features = checkpoints.row_length(weight)
        self.is_mx = checkpoints.is_mx(weight, weight_scale)
        self.quantize_activations = quantize_activations
        if not weight.is_meta:  # so that a wrong scale is refused here, and not at the first call
            token = weight.new_empty((1, self.in_features), dtype=torch.bfloat16)
            gemm = "mxfp8_gemm" if self.is_mx else "blockscale_gemm"
            explain(gemm, token, self.weight, None, self.weight_scale, self.bias, target="cpu")

    @classmethod
    def from_linear(
        cls,
        linear: torch.nn.Linear,
        format: str = "mxfp8",
        *,
        rounding: str = "rceil",
        quantize_activations: bool = False,
    ) -> "QuantLinear":
        """A layer with `linear`'s weight in "mxfp8", "mxfp8_e5m2", "mxfp4" or "fp8_block"."""
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(f"linear is a {type(linear).__name__}, but must be a torch.nn.Linear")
        if type(linear).forward not in (torch.nn.Linear.forward, Linear.forward) or _why_not_forward(linear):
            raise TypeError(
                f"linear is a {type(linear).__name__} with a forward of its own, which would be lost"
            )
        weight, scale = checkpoints.quantize(linear.weight, format, rounding)
        bias = None if linear.bias is None else linear.bias.detach().clone()
        return cls(weight, scale, bias, quantize_activations=quantize_activations)

    def _operands(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        if not input.dtype.is_floating_point or input.dtype.itemsize == 1:
            raise TypeError(
                f"input is {input.dtype}, but must be a float of 16 bits or more. "
                "A model that casts it to the type of the layer's weight must keep a plain Linear there"
            )
        kind = input.device.type
        if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind):
            return input, self.bias
        dtype = torch.get_autocast_dtype(kind)
        return input.to(dtype), None if self.bias is None else self.bias.to(dtype)

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return gate.why_not_quantized(*self._operands(input))

    def _by_torch(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        weight = checkpoints.dequantize(self.weight, self.weight_scale)
        if not self.quantize_activations:
            return torch.nn.functional.linear(
                x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
            )
        # x's own type would round a code times its scale, which the kernels do not.
        rounded = checkpoints.round_activations(x, "mxfp8" if self.is_mx else "fp8_block")
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            sums = torch.nn.functional.linear(rounded, weight, None if bias is None else bias.float())
        return sums.to(x.dtype)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        x, bias = self._operands(input)
        reason = gate.why_not_quantized(x, bias)
        if not torch.compiler.is_compiling():
            self.calls[reason or SERVED] += 1
        if reason:
            gate.log_fallback("QuantLinear", reason)
            return self._by_torch(x, bias)
        # The functions cost less than the operators, which only a graph needs.
        ops = torch.ops.amdkern if torch.compiler.is_compiling() else amdkern
        a, a_scale = x, None
        if self.quantize_activations and self.is_mx:
            a, a_scale = ops.quantize_mx(x, rounding="rceil_nan")
        elif self.quantize_activations:
            a, a_scale = ops.quantize_block(
                x, out_dtype=torch.float8_e4m3fnuz if gate.has_fnuz(x.device) else None
            )
        gemm = ops.mxfp8_gemm if self.is_mx else ops.blockscale_gemm
        result: torch.Tensor = gemm(a, self.weight, a_scale, self.weight_scale, bias, out_dtype=x.dtype)
        return result

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "QuantLinear":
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
            given, wanted = state_dict.get(prefix + name), getattr(self, name).dtype
            if given is not None and given.dtype is not wanted:
                raise TypeError(f"{prefix}{name} is {given.dtype}, but this layer holds {wanted}")
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, weight={self.weight.dtype}, "
            f"quantize_activations={self.quantize_activations}"
        )


_REPLACEMENTS = {
    torch.nn.Linear: Linear,
    torch.nn.Conv1d: Conv1d,
    torch.nn.Conv2d: Conv2d,
    torch.nn.Conv3d: Conv3d,
}


def _modules(model: torch.nn.Module) -> list[torch.nn.Module]:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    return list(model.modules())


def replace(model: Model) -> Model:
    """Turn each torch.nn.Linear, Conv1d, Conv2d and Conv3d into amdkern's, in place, and return the model.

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
    return sum((module.calls for module in _modules(model) if isinstance(module, _Layer)), Counter())
