"""Importing this defines `torch.ops.amdkern`, which torch.compile and torch.export can trace.

The operators take the functions' arguments, short of out, workspace, stream and variant.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from amdkern._activation import Activation, as_activation
from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.moe import grouped_gemm, moe_gemm
from amdkern._api.quantize import dequantize_mx, quantize_block, quantize_mx, quantize_tokens
from amdkern._api.scaled import blockscale_gemm, mxfp8_gemm
from amdkern._api.weights import Quantized
from amdkern._torch import conv, gate, references
from amdkern._torch.checkpoints import MX_BLOCK, SCALE_BLOCK, is_fp4, row_length
from amdkern._torch.references import Weight
from amdkern._torch.registry import define

__all__: list[str] = []


def _product(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty((*x.shape[:-1], *weight.shape[-2:-1]), dtype=dtype)


def _define_linear() -> None:
    """The gate is inside, so that a compiled graph holds for every number of tokens."""
    define(
        "linear(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor",
        lambda x, weight, bias: gate.linear(x, weight, bias).contiguous(),
        lambda x, weight, bias: _product(x, weight, x.dtype),
        F.linear,
        casts=True,
    )
    define(
        "wvsplitk_gemm(Tensor x, Tensor weight, Tensor? bias=None, Tensor? x_scale=None, "
        "Tensor? weight_scale=None, ScalarType? out_dtype=None) -> Tensor",
        lambda x, weight, bias, x_scale, weight_scale, dtype: wvsplitk_gemm(
            x, weight, bias, x_scale=x_scale, weight_scale=weight_scale, out_dtype=dtype
        ),
        lambda x, weight, *rest: _product(x, weight, rest[-1] or conv.result_dtype(x)),
        lambda x, weight, bias, x_scale, weight_scale, dtype: references.gemm(
            x, weight, x_scale, weight_scale, bias
        ).to(dtype or conv.result_dtype(x)),
        casts=True,
    )


def _define_scaled(function: Callable[..., Tensor]) -> None:
    define(
        f"{function.__name__}(Tensor a, Tensor b, Tensor? a_scale, Tensor b_scale, Tensor? bias=None, "
        "ScalarType? out_dtype=None, int? split_k=None) -> Tensor",
        lambda *args: function(*args[:5], out_dtype=args[5], split_k=args[6]),
        lambda a, b, *rest: _product(a, b, rest[-2] or torch.bfloat16),
        lambda *args: references.gemm(*args[:5]).to(args[5] or torch.bfloat16),
    )


def _define_conv(rank: int) -> None:
    for overload, padding in (("", f"int[{rank}] padding=0"), (".padding", 'str padding="valid"')):
        define(
            f"conv{rank}d{overload}(Tensor input, Tensor weight, Tensor? bias=None, int[{rank}] stride=1, "
            f"{padding}, int[{rank}] dilation=1, int groups=1, str? activation=None, Tensor? residual=None, "
            "Tensor? input_scale=None, Tensor? weight_scale=None, ScalarType? out_dtype=None) -> Tensor",
            partial(conv.kernel, rank),
            partial(conv.fake, rank),
            partial(conv.differentiable, rank),
            casts=True,
        )


def _activation(name: str, *changes: Any) -> Activation:
    given = zip(("interleaved", "alpha", "beta", "limit"), changes, strict=True)
    changed = {field: value for field, value in given if value is not None}
    return replace(as_activation(name), **changed) if changed else as_activation(name)


def _moe_kernel(*args: Any) -> Any:
    (x, w1, w2, *routes), w1_scale, (w2_scale, w1_bias, w2_bias) = args[:5], args[5], args[6:9]
    activation, expert_map, weighs_input, quantizes, as_fp8, *changes, parts = args[9:]
    if parts is not None:
        w1, w1_scale = Quantized(w1, w1_scale, "mxfp4" if is_fp4(w1) else "fp8", parts=parts), None
    return moe_gemm(
        x,
        w1,
        w2,
        *routes,
        w1_scale=w1_scale,
        w2_scale=w2_scale,
        w1_bias=w1_bias,
        w2_bias=w2_bias,
        activation=_activation(activation, *changes),
        expert_map=expert_map,
        apply_router_weight_on_input=weighs_input,
        quantize_activations="fp8" if quantizes and as_fp8 else quantizes,
    )


def _moe_differentiable(*args: Any) -> Tensor:
    x, w1, w2, weights, ids, w1_scale, w2_scale, w1_bias, w2_bias = args[:9]
    activation, expert_map, weighs_input, quantizes, as_fp8, *changes, parts = args[9:]
    result: Tensor = references.moe(
        x,
        Weight(w1, w1_scale, parts),
        Weight(w2, w2_scale),
        weights,
        ids,
        w1_bias,
        w2_bias,
        _activation(activation, *changes),
        expert_map,
        weighs_input,
        "fp8" if quantizes and as_fp8 else quantizes,
    )
    return result.to(x.dtype)


def _define_experts() -> None:
    define(
        "moe_gemm(Tensor x, Tensor w1, Tensor w2, Tensor topk_weights, Tensor topk_ids, "
        "Tensor? w1_scale=None, Tensor? w2_scale=None, Tensor? w1_bias=None, Tensor? w2_bias=None, "
        'str activation="silu", Tensor? expert_map=None, bool apply_router_weight_on_input=False, '
        "bool quantize_activations=False, bool as_fp8=False, "
        "bool? interleaved=None, float? alpha=None, float? beta=None, float? limit=None, "
        "int[]? w1_parts=None) -> Tensor",
        _moe_kernel,
        lambda x, *rest: x.new_empty(x.shape),
        _moe_differentiable,
    )
    define(
        "grouped_gemm(Tensor x, Tensor weights, Tensor offsets, Tensor? weight_scale=None, "
        "Tensor? bias=None) -> Tensor",
        lambda x, weights, offsets, scale, bias: grouped_gemm(
            x, weights, offsets, weight_scale=scale, bias=bias
        ),
        lambda x, weights, *rest: x.new_empty((x.shape[0], weights.shape[1])),
        lambda x, weights, offsets, scale, bias: references.grouped(
            x, Weight(weights, scale), offsets, bias
        ).to(x.dtype),
    )


def _rows_of(like: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    return like.new_empty((*like.shape[:-1], length), dtype=dtype)


def _fake_quantize_mx(x: Tensor, format: str, rounding: str) -> tuple[Tensor, Tensor]:
    dtype = {"mxfp4": torch.uint8, "mxfp8_e5m2": torch.float8_e5m2}.get(format, torch.float8_e4m3fn)
    k = x.shape[-1]
    return _rows_of(x, k // 2 if format == "mxfp4" else k, dtype), _rows_of(x, k // MX_BLOCK, torch.uint8)


def _fake_quantize_block(x: Tensor, block: list[int], dtype: torch.dtype | None) -> tuple[Tensor, Tensor]:
    down = [(rows + block[0] - 1) // block[0] for rows in x.shape[-2:-1]]
    scales = (*x.shape[:-2], *down, (x.shape[-1] + SCALE_BLOCK - 1) // SCALE_BLOCK)
    return x.new_empty(x.shape, dtype=dtype or torch.float8_e4m3fn), x.new_empty(scales, dtype=torch.float32)


def _define_quantizers() -> None:
    """Codes have no gradient."""
    define(
        'quantize_mx(Tensor x, str format="mxfp8", str rounding="rceil") -> (Tensor, Tensor)',
        lambda x, format, rounding: quantize_mx(x, format, rounding=rounding),
        _fake_quantize_mx,
        None,
    )
    define(
        "dequantize_mx(Tensor data, Tensor scale, ScalarType? out_dtype=None) -> Tensor",
        lambda data, scale, dtype: dequantize_mx(data, scale, out_dtype=dtype),
        lambda data, scale, dtype: _rows_of(data, row_length(data), dtype or torch.bfloat16),
        None,
    )
    define(
        "quantize_block(Tensor x, int[2] block=[1, 128], ScalarType? out_dtype=None) -> (Tensor, Tensor)",
        lambda x, block, dtype: quantize_block(x, block, out_dtype=dtype),
        _fake_quantize_block,
        None,
    )
    define(
        "quantize_tokens(Tensor x, Tensor? scale=None, ScalarType? out_dtype=None) -> (Tensor, Tensor)",
        lambda x, scale, dtype: quantize_tokens(x, scale, out_dtype=dtype),
        lambda x, scale, dtype: (
            x.new_empty(x.shape, dtype=dtype or torch.float8_e4m3fn),
            _rows_of(x, 1, torch.float32),
        ),
        None,
    )


_define_linear()
_define_scaled(mxfp8_gemm)
_define_scaled(blockscale_gemm)
_define_conv(1)
_define_conv(2)
_define_conv(3)
_define_experts()
_define_quantizers()
