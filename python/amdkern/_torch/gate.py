"""Decides whether amdkern or torch serves a layer's call. Reasons name no sizes, so they can be counted."""

import os
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from amdkern import _C
from amdkern._activation import Activation
from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.libraries import dtype_name
from amdkern._api.moe import moe_gemm
from amdkern._api.products import gemm
from amdkern._api.scaled import mxfp8_gemm
from amdkern._api.weights import WRAPPERS, Unpacked, dequantize, unpack
from amdkern._devices import gpus, on_gfx9
from amdkern._torch import verdicts, weights
from amdkern._torch.verdicts import platform_of
from amdkern._torch.weights import Weight

MAX_TOKENS = 16
MAX_TRANSPOSED_TOKENS = 4  # more would read such a weight again. On a GPU even one loses to torch

# No chip multiplies these formats by 16-bit tokens, so every tile dequantises the weight again, in twice the
# instructions of a plain one or more. With so many tokens, doing that once for torch costs less.
DEQUANTIZED_FORMATS, MIN_DEQUANTIZED_TOKENS = ("int4", "int8", "nvfp4"), 512

DISABLED = os.environ.get("AMDKERN_DISABLE", "").lower() not in ("", "0", "false")
_TRANSFORMED = "torch is tracing or transforming the call"
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_GPU_DTYPES = (torch.bfloat16, torch.float16)
NEEDS_GRADIENTS = "the call needs gradients"
FLOAT32 = "x is float32"  # on a GPU; only a tuning file can show that amdkern is the faster there


class OwnMode(TorchFunctionMode):
    """A mode of amdkern's, which misses nothing if a kernel of amdkern's runs."""


def _why_not_gpu(platform: str, index: int) -> str | None:
    devices = gpus(platform)
    if index >= len(devices):
        return f"the {platform} runtime does not show this device"
    chip = devices[index].chip
    if platform == "hip" and not (on_gfx9(index) or chip.startswith(("gfx11", "gfx120", "gfx1250"))):
        return f"amdkern has no kernels for {chip}"
    return devices[index].problem


@cache
def _why_not_kind(device: torch.device, dtype: torch.dtype, target: str | None) -> str | None:
    if device.type not in ("cuda", "cpu") and not (target and device.type == "meta"):
        return f"x is on a {device.type} device"
    platform = target or platform_of(device)
    if dtype not in _GPU_DTYPES and dtype is not torch.float32:
        return f"x is {dtype_name(dtype)}"
    if platform == "cpu":
        return None
    problem = None if target else _why_not_gpu(platform, device.index or 0)
    return problem or (FLOAT32 if dtype is torch.float32 else None)


def _has_custom_function_mode() -> bool:
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    # A DeviceContext is only the default device.
    return not all(isinstance(mode, (DeviceContext, OwnMode)) for mode in modes)


def is_transformed() -> bool:
    """These watch or change torch's operators, and would miss a kernel from elsewhere."""
    return bool(
        torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (torch._C._is_torch_function_mode_enabled() and _has_custom_function_mode())
    )


def _why_not_operands(x: torch.Tensor, operands: tuple[Any, ...], trains: bool = False) -> str | None:
    for operand in operands:
        if type(operand) not in _PLAIN_TYPES or operand.layout is not torch.strided or operand.is_nested:
            return "an operand is not a plain dense tensor"
        if not trains and operand.requires_grad and torch.is_grad_enabled():
            return NEEDS_GRADIENTS
    if torch._C._is_any_autocast_enabled() and (x.is_cuda or x.is_cpu):
        kind = "cuda" if x.is_cuda else "cpu"
        if torch.is_autocast_enabled(kind) and any(
            t.dtype is not torch.get_autocast_dtype(kind) for t in operands
        ):
            return "autocast converts the operands"
    return None


def _is_rows_along_k(x: torch.Tensor) -> bool:
    """If not, wvsplitk_gemm gathers x, or reads the weight once for each run of tokens."""
    axes = [(size, stride) for size, stride in zip(x.shape[:-1], x.stride(), strict=False) if size > 1]
    return x.stride(-1) == 1 and all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))


def _has_aligned_rows(*matrices: torch.Tensor) -> bool:
    return all(
        size == 1 or stride % 8 == 0
        for each in matrices
        for size, stride in zip(each.shape[:-1], each.stride(), strict=False)
    )


def _why_not_ranks(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> str | None:
    if weight.dim() != 2:
        return "the weight is not a matrix"
    return "the bias has more axes than x" if bias is not None and bias.dim() > x.dim() else None


def _why_slow(x: torch.Tensor, weight: torch.Tensor, target: str | None) -> str | None:
    if _C.is_batch_invariant():
        return None
    (rows, k), (row_stride, k_stride) = weight.shape, weight.stride()
    if x.numel() > MAX_TOKENS * k:
        return f"more than {MAX_TOKENS} tokens"
    if k > 1 and k_stride != 1:
        is_few_on_cpu = x.numel() <= MAX_TRANSPOSED_TOKENS * k and (target or platform_of(x.device)) == "cpu"
        if row_stride != 1 or (rows | k | k_stride) % 8 or not is_few_on_cpu:
            return "the weight is not stored along K"
        row_stride = k_stride
    if (
        (row_stride | k) % 8
        and (target != "cpu" if target else x.is_cuda)
        and not _has_aligned_rows(x, weight)
    ):
        return "rows are not 16-byte aligned"
    if not (x.is_contiguous() or _is_rows_along_k(x)):
        return "x is not stored as evenly spaced rows"
    return None


def why_not_device(device: torch.device, dtype: torch.dtype) -> str | None:
    return _why_not_kind(device, dtype, None)


# What torch.compiler.assume_constant_result() does, short of spending seconds on importing the compiler.
why_not_device._dynamo_marked_constant = True  # type: ignore[attr-defined]


def has_fnuz(device: torch.device) -> bool:
    """Whether the chip's own e4m3 is FNUZ. It is for a device that amdkern serves."""
    platform = platform_of(device)
    return platform == "hip" and gpus(platform)[device.index or 0].chip == "gfx942"


has_fnuz._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_batch_invariant() -> bool:
    return _C.is_batch_invariant()


is_batch_invariant._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _why_not_compiled(x: Any, operands: tuple[Any, ...]) -> str | None:
    """An exported program must run without amdkern. torch 2.11's is_exporting() is true of compiling too."""
    if (
        getattr(torch.compiler, "_is_exporting_flag", False)
        or not torch.compiler.is_dynamo_compiling()
        or torch._C._are_functorch_transforms_active()
        or _has_custom_function_mode()
    ):
        return _TRANSFORMED
    return _why_not_operands(x, operands) or why_not_device(x.device, x.dtype)


def why_not_call(x: Any, weight: Any, bias: Any, target: str | None, trains: bool = False) -> str | None:
    """With `trains`, an eager call may need gradients."""
    if DISABLED:
        return "AMDKERN_DISABLE is set"
    operands = (x, weight) if bias is None else (x, weight, bias)
    if torch.compiler.is_compiling():
        return _why_not_compiled(x, operands)
    if is_transformed():
        return _TRANSFORMED
    return _why_not_operands(x, operands, trains) or _why_not_kind(x.device, x.dtype, target)


def why_not_linear(x: Any, weight: Any, bias: Any, target: str | None = None) -> str | None:
    """Why torch should serve the call, or None if amdkern should. `target` stands in for x's device."""
    if isinstance(weight, WRAPPERS):
        return why_not_quantized(*with_autocast(x, bias), target)
    reason = why_not_call(x, weight, bias, target)
    if verdicts.are_consulted() and reason in (None, FLOAT32):
        if torch.compiler.is_compiling():
            return None
        return _why_not_ranks(x, weight, bias) or verdicts.judge(
            _linear_contest(x, Weight(weight), bias), reason or _why_slow(x, weight, target), target
        )
    if reason or torch.compiler.is_compiling():  # the operator looks at shapes when it runs
        return reason
    return _why_not_ranks(x, weight, bias) or _why_slow(x, weight, target)


def by_amdkern(x: Any, weight: Weight, bias: Any, **options: Any) -> Any:
    if weight.scale is None and x.dtype is torch.float32 and platform_of(x.device) != "cpu":
        return gemm(x, weight.data.T, bias, **options)
    data, scale = weight.passed()
    if scale is not None and weight.is_mx:
        return mxfp8_gemm(x, data, None, scale, bias, out_dtype=x.dtype, **options)
    return wvsplitk_gemm(x, data, bias, weight_scale=scale, **options)


def by_torch(x: Any, weight: Weight, bias: Any) -> Any:
    if weight.scale is None:
        return torch.nn.functional.linear(x, weight.data, bias)
    return torch.nn.functional.linear(
        x, dequantized(weight, x.dtype), None if bias is None else bias.to(x.dtype)
    )


def _linear_contest(x: Any, weight: Weight, bias: Any) -> verdicts.Contest:
    layer = f"linear {dtype_name(x.dtype)} {verdicts.weight_text(weight)}{'' if bias is None else ' bias'}"
    if not (x.is_contiguous() or _is_rows_along_k(x)):
        layer += " on strided tokens"
    return verdicts.Contest(
        layer, x.numel() // max(weight.row_length, 1), (x, weight, bias), by_amdkern, by_torch
    )


def _why_codes_are_slow(x: Any, weight: Weight) -> str | None:
    is_slow = (
        weight.format in DEQUANTIZED_FORMATS
        and x.numel() >= MIN_DEQUANTIZED_TOKENS * max(weight.row_length, 1)
        and x.shape[-1] == weight.row_length  # or amdkern names the fault
        and platform_of(x.device) != "cpu"
        and not _C.is_batch_invariant()
    )
    return (
        f"{MIN_DEQUANTIZED_TOKENS} tokens or more, for which the weight is dequantised" if is_slow else None
    )


def why_dequantize(x: Any, weight: Weight, bias: Any) -> str | None:
    """Why a layer should hand torch a call that amdkern could serve on the codes."""
    if torch.compiler.is_compiling():  # the operator asks when it runs
        return None
    usual = _why_codes_are_slow(x, weight)
    return verdicts.judge(_linear_contest(x, weight, bias), usual) if verdicts.are_consulted() else usual


def dequantized(weight: Weight, dtype: torch.dtype) -> Any:
    """By amdkern's kernel, wherever torch need not see the work."""
    data = weight.data
    is_watched = (
        DISABLED or torch.compiler.is_compiling() or is_transformed() or type(data) not in _PLAIN_TYPES
    )
    has_kernel = weight.format and dtype in (*_GPU_DTYPES, torch.float32)
    if has_kernel and not is_watched and not why_not_device(data.device, torch.bfloat16):
        return dequantize(weight.passed()[0], out_dtype=dtype)
    if data.dim() == 2:
        return weights.values_of(weight).to(dtype)
    return torch.stack([weights.values_of(weight.expert(index)).to(dtype) for index in range(len(data))])


def with_autocast(x: Any, bias: Any) -> tuple[Any, Any]:
    """For a quantised weight, which autocast leaves as it is."""
    if not torch._C._is_any_autocast_enabled():
        return x, bias
    kind = x.device.type
    if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind):
        return x, bias
    dtype = torch.get_autocast_dtype(kind)
    return x.to(dtype), None if bias is None else bias.to(dtype)


def why_not_quantized(x: Any, bias: Any, target: str | None = None) -> str | None:
    """Any strides and any number of tokens beat a weight that torch must first dequantise."""
    return why_not_call(x, x, bias, target)


def why_not_experts(x: Any, *operands: Any) -> str | None:
    present = tuple(operand for operand in operands if operand is not None)
    return why_not_call(x, x, None, None) or _why_not_operands(x, present)


def log_fallback(operation: str, reason: str) -> None:
    if not torch.compiler.is_compiling() and _C.log_enabled():
        _C.log_once(f"{operation} goes to torch: {reason}")


def serve_linear(x: Any, weight: Any, bias: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.ops.amdkern.linear(x, weight, bias)
    if x.dtype is torch.float32:
        return by_amdkern(x, Weight(weight), bias)
    return _C.wvsplitk_gemm(x, weight, bias, None, None, None, None, None, None, None)


def serve_quantized(x: Any, weight: Weight, bias: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.ops.amdkern.quant_linear(x, weight.data, bias, *weight[1:])
    return by_amdkern(x, weight, bias)


def quant_linear(x: Any, weight: Weight, bias: Any) -> Any:
    """As a quantised layer computes it. linear() keeps to the codes, however many tokens there are."""
    if reason := why_not_quantized(x, bias) or why_dequantize(x, weight, bias):
        log_fallback("quant_linear", reason)
        return by_torch(x, weight, bias)
    return serve_quantized(x, weight, bias)


def as_weight(given: Unpacked) -> Weight:
    is_shuffled = given.layout is not None and given.layout[0] is not None
    return weights.unpacked(*given, has_fnuz=is_shuffled and has_fnuz(given.data.device))


def _quantized_linear(x: Any, weight: Any, bias: Any) -> Any:
    if not x.dtype.is_floating_point or x.dtype.itemsize == 1:
        raise TypeError(f"x is {dtype_name(x.dtype)}, but must be a float of 16 bits or more")
    x, bias = with_autocast(x, bias)
    reason = why_not_quantized(x, bias)
    if not reason and not torch.compiler.is_compiling():
        return wvsplitk_gemm(x, weight, bias)
    plain = as_weight(Unpacked(*unpack(weight, None, "")))
    if not reason:
        return torch.ops.amdkern.wvsplitk_gemm(x, plain.data, bias, None, plain.scale, None, *plain[2:])
    log_fallback("linear", reason)
    return torch.nn.functional.linear(
        x, weights.values_of(plain).to(x.dtype), None if bias is None else bias.to(x.dtype)
    )


def linear(x: Any, weight: Any, bias: Any) -> Any:
    if isinstance(weight, WRAPPERS):
        return _quantized_linear(x, weight, bias)
    if reason := why_not_linear(x, weight, bias):
        log_fallback("linear", reason)
        return torch.nn.functional.linear(x, weight, bias)
    return serve_linear(x, weight, bias)


def serve_experts(
    x: Any, w1: Weight, w2: Weight, *routes: Any, activation: Activation, **options: Any
) -> Any:
    if not torch.compiler.is_compiling():
        (first, w1_scale), (second, w2_scale) = w1.passed(), w2.passed()
        return moe_gemm(
            x, first, second, *routes, w1_scale=w1_scale, w2_scale=w2_scale, activation=activation, **options
        )
    for name, weight in (("w1", w1), ("w2", w2)):
        options |= {f"{name}_{field}": weight[i] for i, field in enumerate(Weight._fields) if i}
    return torch.ops.amdkern.moe_gemm(
        x,
        w1.data,
        w2.data,
        *routes,
        activation=activation.kind if activation.gated else f"{activation.kind}_no_mul",
        interleaved=activation.interleaved,
        alpha=activation.alpha,
        beta=activation.beta,
        limit=activation.limit,
        **options,
    )
