"""amdkern.nn.QuantLinear."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

import amdkern
from amdkern import _C
from amdkern._api.explain import explain
from amdkern._api.libraries import dtype_name
from amdkern._api.scaled import BLOCKSCALE_GEMM, MXFP8_GEMM
from amdkern._api.weights import Quantized
from amdkern._torch import checkpoints, gate, loaders
from amdkern._torch.codes import KeepsCodes
from amdkern._torch.layer import Layer, count, why_not_forward
from amdkern._torch.references import activations_format
from amdkern._torch.weights import Weight, values_of


class _Frozen(torch.autograd.Function):
    """torch would keep every layer's dequantised weight for the backward pass. This makes it again."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, bias: torch.Tensor | None, weight: Weight) -> Any:
        context.weight, context.bias_shape = weight, None if bias is None else bias.shape
        return gate.by_torch(x, weight, bias).detach()  # torch lets nobody write to a view from here

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        of_x, of_bias, _ = context.needs_input_grad
        return (
            gradient @ gate.dequantized(context.weight, gradient.dtype) if of_x else None,
            gradient.sum_to_size(context.bias_shape) if of_bias else None,
            None,
        )


def by_torch(x: torch.Tensor, weight: Weight, bias: torch.Tensor | None, reason: str) -> torch.Tensor:
    if reason != gate.NEEDS_GRADIENTS or torch.compiler.is_compiling():
        return gate.by_torch(x, weight, bias)  # type: ignore[no-any-return]
    return _Frozen.apply(x, None if bias is None else bias.to(x.dtype), weight)  # type: ignore[no-untyped-call,no-any-return]


class QuantLinear(Layer, KeepsCodes):
    """A linear layer on a quantised weight, which it holds and reads as it is given.

    Args:
        weight: A Quantized; or [N, K] in fp8; or packed fp4, [N, K / 2] or [N, K / 32, 16].
        weight_scale: What mxfp8_gemm or blockscale_gemm takes with that weight, and None for a Quantized.
        bias: [N], or None.
        quantize_activations: Whether the input is quantised too, for the chip's fp8, MX or int8 instructions.
        input_scale: A checkpoint's static scale for that, where the weight is fp8 or int8.
        input_order: [K] integers. Column j of the weight meets this column of the input, as act-order needs.
        blocked_scales: Whether MX or NVFP4 scales are in cuBLAS's blocked order. They are then copied.
    """

    __module__ = "amdkern.nn"  # as pickles name it

    weight: torch.Tensor
    weight_scale: torch.Tensor
    weight_zero: torch.Tensor | None
    weight_global_scale: torch.Tensor | None
    input_scale: torch.Tensor | None
    input_order: torch.Tensor | None
    _STORED = ("weight", "weight_scale", "weight_zero", "weight_global_scale", "input_scale", "input_order")
    _description: tuple[Any, Any, Any] = (None, None, None)  # a Quantized's parts, format and block

    def __init__(
        self,
        weight: torch.Tensor | Quantized,
        weight_scale: torch.Tensor | None = None,
        bias: torch.Tensor | None = None,
        *,
        quantize_activations: bool = False,
        input_scale: torch.Tensor | None = None,
        input_order: torch.Tensor | None = None,
        blocked_scales: bool = False,
    ) -> None:
        super().__init__()
        held = loaders.as_matrix(weight, weight_scale, blocked_scales)
        stored = held.data, held.scale, held.zero, held.global_scale, input_scale, input_order
        for name, given in (*zip(self._STORED, stored, strict=True), ("bias", bias)):
            if given is not None and not isinstance(given, torch.Tensor):
                raise TypeError(f"{name} is a {type(given).__name__}, but must be a torch.Tensor")
        for name, given in zip(self._STORED, stored, strict=True):
            self.register_buffer(name, None if given is None else given.detach())
        self.bias = None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        self._description = held.parts, held.format, held.block
        self.out_features, self.in_features = len(held.data), held.row_length
        self.is_mx = held.is_mx
        self.quantize_activations = quantize_activations
        self._check()

    def _check(self) -> None:
        """So that a wrong tensor is refused when the layer is made, and not at the first call."""
        order, (weight, scale) = self.input_order, self._held().passed()
        if self.input_scale is not None and (self.is_mx or self._description[1] not in (None, "fp8", "int8")):
            raise ValueError(
                "input_scale was given, but only activations that meet fp8 or int8 take a static scale"
            )
        if self.weight.is_meta:
            return
        if order is not None and (
            order.is_floating_point()
            or order.dtype.itemsize < 4
            or not torch.equal(
                order.sort().values.long(), torch.arange(self.in_features, device=order.device)
            )
        ):
            raise ValueError(
                f"input_order must hold each of 0 to {self.in_features - 1} once, in int32 or int64"
            )
        token = self.weight.new_empty((1, self.in_features), dtype=torch.bfloat16)
        gemm = "mxfp8_gemm" if self.is_mx else "blockscale_gemm"
        explain(gemm, token, weight, None, scale, self.bias, target="cpu")
        if self.input_scale is not None:
            explain("quantize_tokens", token, self.input_scale, target="cpu")
        if self.quantize_activations and not self.is_mx:
            codes = torch.empty_like(token, dtype=self._code_type(False))
            explain(gemm, codes, weight, token.new_empty(1, dtype=torch.float32), scale, target="cpu")

    @classmethod
    def from_linear(
        cls,
        linear: torch.nn.Linear,
        format: str = "mxfp8",
        *,
        block: Sequence[int] | None = None,
        rounding: str = "rceil",
        quantize_activations: bool = False,
    ) -> "QuantLinear":
        """A layer with `linear`'s weight in a format of amdkern.quantize, "mxfp8_e5m2" or "fp8_block"."""
        if not isinstance(linear, torch.nn.Linear):
            raise TypeError(f"linear is a {type(linear).__name__}, but must be a torch.nn.Linear")
        forward = type(linear).forward
        if (forward is not torch.nn.Linear.forward and forward.__module__ != "amdkern.nn") or why_not_forward(
            linear
        ):
            raise TypeError(
                f"linear is a {type(linear).__name__} with a forward of its own, which would be lost"
            )
        bias = None if linear.bias is None else linear.bias.detach().clone()
        if format not in checkpoints.FORMATS:
            return cls(
                amdkern.quantize(linear.weight, format, block=block),
                None,
                bias,
                quantize_activations=quantize_activations,
            )
        own_block = (128, 128) if format == "fp8_block" else (1, 32)
        if block is not None and tuple(block) != own_block:
            raise ValueError(f"block is {block}, but {format} must have {own_block}")
        return cls(
            *checkpoints.quantize(linear.weight, format, rounding),
            bias,
            quantize_activations=quantize_activations,
        )

    @classmethod
    def from_checkpoint(
        cls,
        tensors: Mapping[str, torch.Tensor],
        config: Mapping[str, Any],
        prefix: str = "",
        *,
        quantize_activations: bool = False,
        blocked_scales: bool = False,
    ) -> "QuantLinear":
        """A layer from the tensors of AWQ, GPTQ, compressed-tensors, ModelOpt, Quark or an fp8 checkpoint.

        Args:
            tensors: By name, as safetensors loads them. They are not changed.
            config: What the checkpoint's config.json has as "quantization_config".
            prefix: The layer's name, such as "model.layers.0.mlp.down_proj".
        """
        weight, bias, input_scale, input_order = loaders.load(tensors, config, prefix, quantize_activations)
        return cls(
            weight,
            None,
            bias,
            quantize_activations=quantize_activations,
            input_scale=input_scale,
            input_order=input_order,
            blocked_scales=blocked_scales,
        )

    def _held(self) -> Weight:
        stored: dict[str, Any] = self._buffers  # which is quicker than four attributes
        return Weight(
            stored["weight"],
            stored["weight_scale"],
            *self._description,
            stored["weight_zero"],
            stored["weight_global_scale"],
        )

    def _code_type(self, has_fnuz: bool) -> torch.dtype:
        """Of quantised activations, outside MX."""
        if self._description[1] == "int8":
            return torch.int8
        return torch.float8_e4m3fnuz if has_fnuz else torch.float8_e4m3fn

    def _operands(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        if not input.dtype.is_floating_point or input.dtype.itemsize == 1:
            raise TypeError(
                f"input is {input.dtype}, but must be a float of 16 bits or more. "
                "A model that casts it to the type of the layer's weight must keep a plain Linear there"
            )
        return gate.with_autocast(input, self.bias)

    def why_not(self, input: torch.Tensor) -> str | None:
        """Why torch would serve this input, or None if amdkern would."""
        return self._why_not_call(*self._operands(input), self._held())

    def _why_not_call(self, x: torch.Tensor, bias: torch.Tensor | None, held: Weight) -> str | None:
        reason = gate.why_not_quantized(x, bias)
        return reason if reason or self.quantize_activations else gate.why_dequantize(x, held, bias)

    def _by_torch(self, x: torch.Tensor, bias: torch.Tensor | None, reason: str) -> torch.Tensor:
        if not self.quantize_activations:
            return by_torch(x, self._held(), bias, reason)
        weight = values_of(self._held())
        # x's own type would round a code times its scale, which the kernels do not.
        rounded = checkpoints.round_activations(x, activations_format(self._held(), "fp8"), self.input_scale)
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            sums = torch.nn.functional.linear(rounded, weight, None if bias is None else bias.float())
        return sums.to(x.dtype)

    def _in_order(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[-1:] != (self.in_features,):  # the gather would take a wider one
            raise ValueError(f"input has shape {list(x.shape)}, but must be [..., {self.in_features}]")
        return x.index_select(-1, self._buffers["input_order"])  # type: ignore[arg-type]

    def _quantized(self, x: torch.Tensor, ops: Any) -> Any:
        if self.is_mx:
            return ops.quantize_mx(x, rounding="rceil_nan")
        dtype = self._code_type(gate.has_fnuz(x.device))
        if dtype is torch.int8 or self.input_scale is not None:
            return ops.quantize_tokens(x, self.input_scale, out_dtype=dtype)
        return ops.quantize_block(x, out_dtype=dtype)

    def _multiply(self, a: Any, a_scale: Any, held: Weight, bias: Any, dtype: torch.dtype) -> torch.Tensor:
        """The weight was checked as it came. Building a Quantized again would slow each decoded token."""
        data, scale, parts, format, block, zero, global_scale = held
        weight = data, scale, zero, global_scale, (None, format, block, parts and tuple(parts))
        kind = MXFP8_GEMM if self.is_mx else BLOCKSCALE_GEMM
        result: torch.Tensor = _C.scaled_gemm(
            kind, a, a_scale, *weight, bias, None, dtype_name(dtype), None, None, None, None, None, None
        )
        return result

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        x, bias = self._operands(input)
        if self._buffers["input_order"] is not None:
            x = self._in_order(x)
        is_compiling, held = torch.compiler.is_compiling(), self._held()
        reason = self._why_not_call(x, bias, held)
        if not is_compiling:
            count(self, reason, x, self.out_features)
        if reason:
            gate.log_fallback("QuantLinear", reason)
            return self._by_torch(x, bias, reason)
        # The functions cost less than the operators, which only a graph needs.
        ops = torch.ops.amdkern if is_compiling else amdkern
        a, a_scale = self._quantized(x, ops) if self.quantize_activations else (x, None)
        if is_compiling and held.format and a_scale is None:
            served: torch.Tensor = gate.serve_quantized(x, held, bias)
            return served
        if is_compiling and held.format:
            call = a, held.data, bias, a_scale, held.scale, x.dtype, *held[2:]
            traced: torch.Tensor = torch.ops.amdkern.wvsplitk_gemm(*call)
            return traced
        if held.format:
            return self._multiply(a, a_scale, held, bias, x.dtype)
        weight, scale = held.passed()
        gemm = ops.mxfp8_gemm if self.is_mx else ops.blockscale_gemm
        result: torch.Tensor = gemm(a, weight, a_scale, scale, bias, out_dtype=x.dtype)
        return result

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 1 has only the first two buffers."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for name in self._STORED:
            self._buffers.setdefault(name, None)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, weight={self._description[1] or self.weight.dtype}, "
            f"quantize_activations={self.quantize_activations}"
        )
