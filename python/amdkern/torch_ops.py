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
from amdkern._api.moe import grouped_gemm, moe_gemm, route
from amdkern._api.products import contract, gemm
from amdkern._api.quantize import dequantize_mx, quantize_block, quantize_mx, quantize_tokens
from amdkern._api.rearrange import col2im, im2col, permute
from amdkern._api.scaled import blockscale_gemm, mxfp8_gemm
from amdkern._api.weights import USUAL_BLOCKS, dequantize, quantize
from amdkern._torch import conv, gate, rearrange, references, routing, transposed
from amdkern._torch.checkpoints import MX_BLOCK, SCALE_BLOCK, block_count, row_length
from amdkern._torch.registry import define
from amdkern._torch.weights import Weight

__all__: list[str] = []


def _product(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty((*x.shape[:-1], *weight.shape[-2:-1]), dtype=dtype)


def _description(prefix: str = "") -> str:
    """The arguments that stand for a Quantized's own, which are a Weight's last fields."""
    kinds = "int[]", "str", "int[]", "Tensor", "Tensor"
    return ", ".join(
        f"{kind}? {prefix}{name}=None" for kind, name in zip(kinds, Weight._fields[2:], strict=True)
    )


_CHANGES = "bool? interleaved=None, float? alpha=None, float? beta=None, float? limit=None"


def _linear_activation(name: str | None, gated: bool, *changes: Any) -> str | Activation | None:
    if name is None or not (gated or any(each is not None for each in changes)):
        return name
    return _activation(name if gated else f"{name}_no_mul", *changes)


def _wvsplitk_kernel(
    x: Tensor, data: Tensor, bias: Any, x_scale: Any, scale: Any, dtype: Any, *rest: Any
) -> Any:
    weight, scale = Weight(data, scale, *rest[:5]).passed()
    finish = {"residual": rest[5], "activation": _linear_activation(*rest[6:])}
    return wvsplitk_gemm(x, weight, bias, x_scale=x_scale, weight_scale=scale, out_dtype=dtype, **finish)


def _wvsplitk_fake(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    is_gated = getattr(_linear_activation(*rest[10:]), "gated", False)
    return _rows_of(x, weight.shape[-2] // (2 if is_gated else 1), rest[3] or conv.result_dtype(x))


def _wvsplitk_differentiable(
    x: Tensor, data: Tensor, bias: Any, x_scale: Any, scale: Any, dtype: Any, *rest: Any
) -> Tensor:
    sums = references.gemm(x, Weight(data, scale, *rest[:5]), x_scale, bias)
    return references.finish(sums, _linear_activation(*rest[6:]), rest[5]).to(dtype or conv.result_dtype(x))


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
        f"quant_linear(Tensor x, Tensor weight, Tensor? bias, Tensor scale, {_description()}) -> Tensor",
        lambda x, data, bias, *rest: gate.quant_linear(x, Weight(data, *rest), bias).contiguous(),
        lambda x, data, *_: _product(x, data, x.dtype),
        lambda x, data, bias, *rest: references.gemm(x, Weight(data, *rest), None, bias).to(x.dtype),
        casts=True,
    )
    define(
        "wvsplitk_gemm(Tensor x, Tensor weight, Tensor? bias=None, Tensor? x_scale=None, "
        f"Tensor? weight_scale=None, ScalarType? out_dtype=None, {_description()}, Tensor? residual=None, "
        f"str? activation=None, bool gated=False, {_CHANGES}) -> Tensor",
        _wvsplitk_kernel,
        _wvsplitk_fake,
        _wvsplitk_differentiable,
        casts=True,
    )


def _fake_product(equation: str | None, a: Tensor, b: Tensor, dtype: torch.dtype | None) -> Tensor:
    shapes = a.new_empty(a.shape, dtype=torch.float32), b.new_empty(b.shape, dtype=torch.float32)
    shape = (torch.matmul(*shapes) if equation is None else torch.einsum(equation, *shapes)).shape
    return a.new_empty(shape, dtype=dtype or conv.result_dtype(a, b))


def _define_products() -> None:
    names = "alpha", "residual", "beta", "activation", "multiplier", "out_dtype", "split_k"
    define(
        "gemm(Tensor a, Tensor b, Tensor? bias=None, float alpha=1.0, Tensor? residual=None, float beta=1.0, "
        "str? activation=None, Tensor? multiplier=None, ScalarType? out_dtype=None, int? split_k=None) -> "
        "Tensor",
        lambda a, b, bias, *rest: gemm(a, b, bias, **dict(zip(names, rest, strict=True))),
        lambda a, b, *rest: _fake_product(None, a, b, rest[-2]),
        lambda a, b, bias, alpha, residual, beta, activation, multiplier, dtype, _: references.product(
            None, a, b, bias, residual, multiplier, alpha, beta, activation
        ).to(dtype or conv.result_dtype(a, b)),
    )
    define(
        "contract(str equation, Tensor a, Tensor b, float alpha=1.0, Tensor? residual=None, float beta=1.0, "
        "ScalarType? out_dtype=None) -> Tensor",
        lambda equation, a, b, alpha, residual, beta, dtype: contract(
            equation, a, b, alpha=alpha, residual=residual, beta=beta, out_dtype=dtype
        ),
        lambda equation, a, b, *rest: _fake_product(equation, a, b, rest[-1]),
        lambda equation, a, b, alpha, residual, beta, dtype: references.product(
            equation, a, b, None, residual, None, alpha, beta, None
        ).to(dtype or conv.result_dtype(a, b)),
    )


def _define_scaled(function: Callable[..., Tensor]) -> None:
    define(
        f"{function.__name__}(Tensor a, Tensor b, Tensor? a_scale, Tensor b_scale, Tensor? bias=None, "
        "ScalarType? out_dtype=None, int? split_k=None) -> Tensor",
        lambda *args: function(*args[:5], out_dtype=args[5], split_k=args[6]),
        lambda a, b, *rest: _product(a, b, rest[-2] or torch.bfloat16),
        lambda a, b, a_scale, b_scale, bias, dtype, _: references.gemm(
            a, Weight(b, b_scale), a_scale, bias
        ).to(dtype or torch.bfloat16),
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


def _define_transposed(rank: int) -> None:
    define(
        f"conv_transpose{rank}d(Tensor input, Tensor weight, Tensor? bias=None, int[{rank}] stride=1, "
        f"int[{rank}] padding=0, int[{rank}] output_padding=0, int groups=1, int[{rank}] dilation=1) -> "
        "Tensor",
        partial(transposed.kernel, rank),
        partial(transposed.fake, rank),
        partial(transposed.differentiable, rank),
        casts=True,
    )


def _define_gradients() -> None:
    def reordered(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda shape, weight, gradient, stride, padding, dilation, groups: function(
            0, gradient, weight, None, stride, padding, shape, groups, dilation
        )

    define(
        "conv_backward_data(SymInt[] input_shape, Tensor weight, Tensor grad_output, int[1] stride=1, "
        "int[1] padding=0, int[1] dilation=1, int groups=1) -> Tensor",
        reordered(transposed.kernel),
        reordered(transposed.fake),
        reordered(transposed.differentiable),
    )
    define(
        "conv_backward_weight(Tensor input, SymInt[] weight_shape, Tensor grad_output, int[1] stride=1, "
        "int[1] padding=0, int[1] dilation=1, int groups=1, ScalarType? out_dtype=None, int? split_k=None) "
        "-> Tensor",
        conv.weight_kernel,
        conv.fake_weight,
        lambda input, *rest: conv.differentiable_weight(input, *rest).to(rest[-2] or input.dtype),
    )


def _activation(name: str, *changes: Any) -> Activation:
    given = zip(("interleaved", "alpha", "beta", "limit"), changes, strict=True)
    changed = {field: value for field, value in given if value is not None}
    return replace(as_activation(name), **changed) if changed else as_activation(name)


def _moe_weights(args: tuple[Any, ...]) -> tuple[Weight, Weight]:
    return Weight(args[1], args[5], *args[18:23]), Weight(args[2], args[6], *args[23:])


def _moe_kernel(*args: Any) -> Any:
    (w1, w1_scale), (w2, w2_scale) = (weight.passed() for weight in _moe_weights(args))
    w1_bias, w2_bias, activation, expert_map, weighs_input, quantizes, as_fp8, *changes = args[7:18]
    return moe_gemm(
        args[0],
        w1,
        w2,
        *args[3:5],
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
    x, _, _, weights, ids = args[:5]
    w1_bias, w2_bias, activation, expert_map, weighs_input, quantizes, as_fp8, *changes = args[7:18]
    result: Tensor = references.moe(
        x,
        *_moe_weights(args),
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


def _grouped_kernel(x: Tensor, data: Tensor, offsets: Tensor, scale: Any, bias: Any, *told: Any) -> Any:
    weights, scale = Weight(data, scale, *told).passed()
    return grouped_gemm(x, weights, offsets, weight_scale=scale, bias=bias)


def _define_experts() -> None:
    define(
        "moe_gemm(Tensor x, Tensor w1, Tensor w2, Tensor topk_weights, Tensor topk_ids, "
        "Tensor? w1_scale=None, Tensor? w2_scale=None, Tensor? w1_bias=None, Tensor? w2_bias=None, "
        'str activation="silu", Tensor? expert_map=None, bool apply_router_weight_on_input=False, '
        "bool quantize_activations=False, bool as_fp8=False, "
        f"{_CHANGES}, {_description('w1_')}, {_description('w2_')}) -> Tensor",
        _moe_kernel,
        lambda x, *rest: x.new_empty(x.shape),
        _moe_differentiable,
    )
    define(
        "grouped_gemm(Tensor x, Tensor weights, Tensor offsets, Tensor? weight_scale=None, "
        f"Tensor? bias=None, {_description()}) -> Tensor",
        _grouped_kernel,
        lambda x, weights, *rest: x.new_empty((x.shape[0], weights.shape[1])),
        lambda x, weights, offsets, scale, bias, *told: references.grouped(
            x, Weight(weights, scale, *told), offsets, bias
        ).to(x.dtype),
    )


def _route_kernel(logits: Tensor, top_k: int, *rest: Any) -> Any:
    names = "scoring", "bias", "groups", "top_groups", "renormalize", "scale"
    return route(logits, top_k, **dict(zip(names, rest, strict=True)))


def _define_route() -> None:
    define(
        'route(Tensor logits, int top_k, str scoring="softmax", Tensor? bias=None, int groups=1, '
        "int top_groups=1, bool renormalize=False, float scale=1.0) -> (Tensor, Tensor)",
        _route_kernel,
        lambda logits, top_k, *rest: (
            _rows_of(logits, top_k, torch.float32),
            _rows_of(logits, top_k, torch.int32),
        ),
        lambda *args: routing.differentiable(torch.ops.amdkern.route, *args),
    )


def _define_rearrangements() -> None:
    geometry = "int[1] kernel_size, int[1] dilation=1, int[1] padding=0, int[1] stride=1"
    define(
        f"im2col(Tensor input, {geometry}) -> Tensor",
        im2col,
        lambda input, *rest: input.new_empty(rearrange.columns_shape(input, *rest)),
        rearrange.im2col,
    )
    define(
        f"col2im(Tensor columns, SymInt[] output_size, {geometry}) -> Tensor",
        col2im,
        lambda columns, *rest: columns.new_empty(rearrange.images_shape(columns, *rest)),
        rearrange.col2im,
    )
    define(
        "permute(Tensor x, int[] dims, float? scale=None) -> Tensor",
        lambda x, dims, scale: permute(x, dims, scale=scale),
        lambda x, dims, scale: x.new_empty(x.permute(dims).shape),
        rearrange.permute,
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


def _quantize_kernel(weight: Tensor, format: str, block: list[int] | None) -> list[Tensor]:
    result = quantize(weight, format, block=block)
    return [
        each for each in (result.data, result.scale, result.zero, result.global_scale) if each is not None
    ]


def _fake_quantize(weight: Tensor, format: str, block: list[int] | None) -> list[Tensor]:
    *experts, rows, k = weight.shape
    if format.startswith("mx"):
        return list(_fake_quantize_mx(weight, format, "rceil"))
    sides = block or USUAL_BLOCKS.get(format, (1, k))
    blocks = *experts, block_count(rows, sides[0]), block_count(k, sides[1])
    if format in ("int8", "fp8"):
        codes = _rows_of(weight, k, torch.int8 if format == "int8" else torch.float8_e4m3fn)
        return [codes, weight.new_empty(blocks, dtype=torch.float32)]
    codes = _rows_of(weight, k // 2, torch.uint8)
    if format == "int4":
        return [codes, weight.new_empty(blocks), weight.new_empty(blocks, dtype=torch.uint8)]
    return [
        codes,
        weight.new_empty(blocks, dtype=torch.float8_e4m3fn),
        weight.new_empty((*experts, 1), dtype=torch.float32),
    ]


def _fake_dequantize(
    data: Tensor, scale: Tensor, format: str, dtype: torch.dtype | None, *rest: Any
) -> Tensor:
    data = data.flatten(2) if data.dim() == 4 else data
    return _rows_of(data, Weight(data, scale, format=format).row_length, dtype or torch.bfloat16)


def _define_quantizers() -> None:
    """Codes have no gradient."""
    define(
        "quantize(Tensor weight, str format, int[]? block=None) -> Tensor[]",
        _quantize_kernel,
        _fake_quantize,
        None,
    )
    define(
        "dequantize(Tensor data, Tensor scale, str format, ScalarType? out_dtype=None, int[]? parts=None, "
        "int[]? block=None, Tensor? zero=None, Tensor? global_scale=None) -> Tensor",
        lambda data, scale, format, dtype, parts, *rest: dequantize(
            Weight(data, scale, parts, format, *rest).passed()[0], out_dtype=dtype
        ),
        _fake_dequantize,
        None,
    )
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
for _rank in (1, 2, 3):
    _define_conv(_rank)
    _define_transposed(_rank)
_define_gradients()
_define_products()
_define_experts()
_define_route()
_define_rearrangements()
_define_quantizers()
