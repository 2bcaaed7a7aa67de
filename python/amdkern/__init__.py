"""Fast inference kernels for AMD GPUs, over DLPack tensors. Importing touches no GPU and no framework."""

import importlib
import os
import sys
from typing import Any

from amdkern import _devices
from amdkern._activation import Activation
from amdkern._api.conv import conv1d, conv2d, conv3d
from amdkern._api.explain import Launch, explain, launches, workspace_size
from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.invariance import is_batch_invariant, set_batch_invariant
from amdkern._api.linear import linear
from amdkern._api.moe import grouped_gemm, moe_gemm, route
from amdkern._api.products import contract, gemm
from amdkern._api.quantize import dequantize_mx, quantize_block, quantize_mx, quantize_tokens
from amdkern._api.rearrange import col2im, im2col, permute
from amdkern._api.scaled import blockscale_gemm, mxfp8_gemm
from amdkern._api.transposed import (
    conv_backward_data,
    conv_backward_weight,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from amdkern._api.weights import Preshuffled, Quantized, dequantize, preshuffle, quantize
from amdkern._devices import DeviceInfo, device_info, on_gfx9, on_gfx11, on_gfx12, on_gfx950, on_gfx1250

__version__ = "0.1.0"
__all__ = [
    "Activation",
    "DeviceInfo",
    "Launch",
    "Preshuffled",
    "Quantized",
    "blockscale_gemm",
    "col2im",
    "contract",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dequantize",
    "dequantize_mx",
    "device_info",
    "explain",
    "gemm",
    "grouped_gemm",
    "im2col",
    "is_batch_invariant",
    "launches",
    "linear",
    "moe_gemm",
    "mxfp8_gemm",
    "on_gfx9",
    "on_gfx11",
    "on_gfx12",
    "on_gfx950",
    "on_gfx1250",
    "permute",
    "preshuffle",
    "quantize",
    "quantize_block",
    "quantize_mx",
    "quantize_tokens",
    "route",
    "set_batch_invariant",
    "workspace_size",
    "wvsplitk_gemm",
]


_LAZY_FUNCTIONS = {"tune": "amdkern.profiler.tuner"}


def __getattr__(name: str) -> Any:
    """These come on first use, because they import torch."""
    if name in ("nn", "torch_ops", "transformers", "vllm"):
        return importlib.import_module(f"amdkern.{name}")
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(_LAZY_FUNCTIONS[name]), name)
    raise AttributeError(f"module 'amdkern' has no attribute {name!r}")


_devices.find_rocm_from_pip()
set_batch_invariant(os.environ.get("AMDKERN_BATCH_INVARIANT", "").strip().lower() not in ("", "0", "false"))
if os.environ.get("AMDKERN_TUNING"):
    importlib.import_module("amdkern._api.tuning").follow(os.environ["AMDKERN_TUNING"])
if hasattr(sys.modules.get("torch"), "library"):
    importlib.import_module("amdkern.torch_ops")
