"""Decides whether amdkern or torch serves a layer's call. Reasons name no sizes, so they can be counted."""

import math
import os
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from amdkern import _C
from amdkern._activation import Activation
from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.libraries import dtype_name
from amdkern._api.moe import moe_gemm
from amdkern._api.weights import WRAPPERS, Quantized, Unpacked, unpack
from amdkern._devices import gpus, on_gfx9
from amdkern._torch import weights

MAX_TOKENS = 16
MIN_GROUP_FILTERS = 32  # fewer would leave most of a tile idle
MAX_PHASES = 16  # each takes a launch

DISABLED = os.environ.get("AMDKERN_DISABLE", "").lower() not in ("", "0", "false")
_TRANSFORMED = "torch is tracing or transforming the call"
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_GPU_DTYPES = (torch.bfloat16, torch.float16)
_TORCH_PLATFORM = "hip" if torch.version.hip else "cuda"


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
    platform = target or (_TORCH_PLATFORM if device.type == "cuda" else _C.host_platform())
    if dtype not in _GPU_DTYPES and not (dtype is torch.float32 and platform == "cpu"):
        return f"x is {dtype_name(dtype)}"
    return None if target or platform == "cpu" else _why_not_gpu(platform, device.index or 0)


def _has_custom_function_mode() -> bool:
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return not all(isinstance(mode, DeviceContext) for mode in modes)  # that one is the default device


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
            return "the call needs gradients"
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


def _why_not_shape(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, target: str | None
) -> str | None:
    shape = weight.shape
    if len(shape) != 2:
        return "the weight is not a matrix"
    if bias is not None and bias.dim() > x.dim():
        return "the bias has more axes than x"
    if _C.is_batch_invariant():  # the rest are reasons of speed
        return None
    k = shape[1]
    if x.numel() > MAX_TOKENS * k:
        return f"more than {MAX_TOKENS} tokens"
    row_stride, k_stride = weight.stride()
    if k > 1 and k_stride != 1:
        return "the weight is not stored along K"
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
    platform = _TORCH_PLATFORM if device.type == "cuda" else _C.host_platform()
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


def _why_not_call(x: Any, weight: Any, bias: Any, target: str | None, trains: bool = False) -> str | None:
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
    reason = _why_not_call(x, weight, bias, target)
    if reason or torch.compiler.is_compiling():  # the operator looks at shapes when it runs
        return reason
    return _why_not_shape(x, weight, bias, target)


def with_autocast(x: Any, bias: Any) -> tuple[Any, Any]:
    """For a quantised weight, which autocast leaves as it is."""
    kind = x.device.type
    if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind):
        return x, bias
    dtype = torch.get_autocast_dtype(kind)
    return x.to(dtype), None if bias is None else bias.to(dtype)


def why_not_quantized(x: Any, bias: Any, target: str | None = None) -> str | None:
    """Any strides and any number of tokens beat a weight that torch must first dequantise."""
    return _why_not_call(x, x, bias, target)


def why_not_experts(x: Any, *operands: Any) -> str | None:
    present = tuple(operand for operand in operands if operand is not None)
    return _why_not_call(x, x, None, None) or _why_not_operands(x, present)


def _why_not_filters(weight: torch.Tensor, groups: int) -> str | None:
    if not weight.numel():
        return "the weight is empty"
    if (
        groups > 1
        and weight.shape[1] > 1
        and not is_batch_invariant()
        and weight.shape[0] < MIN_GROUP_FILTERS * groups
    ):
        return f"a group has several channels and fewer than {MIN_GROUP_FILTERS} filters"
    return None


def _why_not_stride(weight: torch.Tensor, stride: Sequence[int]) -> str | None:
    phases = math.prod([min(taps, step) for taps, step in zip(weight.shape[2:], stride, strict=False)])
    return (
        f"the stride has more than {MAX_PHASES} phases"
        if phases > MAX_PHASES and not is_batch_invariant()
        else None
    )


def why_not_conv(x: Any, weight: Any, bias: Any, groups: int, stride: Sequence[int]) -> str | None:
    """The input's gradient is a transposed convolution."""
    reason = _why_not_call(x, weight, bias, None, trains=True) or _why_not_filters(weight, groups)
    return reason or (
        _why_not_stride(weight, stride) if x.requires_grad and torch.is_grad_enabled() else None
    )


def _why_not_phases(weight: torch.Tensor, groups: int, stride: Sequence[int]) -> str | None:
    if not weight.numel():
        return "the weight is empty"
    if (
        groups > 1
        and weight.shape[0] > groups
        and weight.shape[1] < MIN_GROUP_FILTERS
        and not is_batch_invariant()
    ):
        return f"a group has several channels and fewer than {MIN_GROUP_FILTERS} filters"
    return _why_not_stride(weight, stride)


def why_not_transposed(x: Any, weight: Any, bias: Any, groups: int, stride: Sequence[int]) -> str | None:
    return _why_not_call(x, weight, bias, None, trains=True) or _why_not_phases(weight, groups, stride)


def log_fallback(operation: str, reason: str) -> None:
    if not torch.compiler.is_compiling() and _C.log_enabled():
        _C.log_once(f"{operation} goes to torch: {reason}")


def serve_linear(x: Any, weight: Any, bias: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.ops.amdkern.linear(x, weight, bias)
    return _C.wvsplitk_gemm(x, weight, bias, None, None, None, None, None, None, None)


def as_weight(given: Unpacked) -> weights.Weight:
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
    x: Any, w1: Any, *operands: Any, activation: Activation, w1_parts: list[int] | None = None, **options: Any
) -> Any:
    if not torch.compiler.is_compiling():
        if w1_parts:
            w1 = Quantized(w1, options.pop("w1_scale"), "fp8", parts=w1_parts)
        return moe_gemm(x, w1, *operands, activation=activation, **options)
    return torch.ops.amdkern.moe_gemm(
        x,
        w1,
        *operands,
        w1_parts=w1_parts,
        activation=activation.kind if activation.gated else f"{activation.kind}_no_mul",
        interleaved=activation.interleaved,
        alpha=activation.alpha,
        beta=activation.beta,
        limit=activation.limit,
        **options,
    )
