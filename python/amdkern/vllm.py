"""amdkern's kernels with the signatures of vLLM's. This module does not need vLLM.

`cu_count` and `rows_per_block` are ignored, as a plan knows its device.
"""

from typing import Any

import torch
from torch import Tensor

import amdkern
from amdkern import torch_ops  # noqa: F401  (it defines the operators)
from amdkern._activation import Activation, as_activation
from amdkern._torch import gate
from amdkern._torch.weights import Weight

__all__ = ["LLMM1", "fused_experts", "wvSplitK", "wvSplitKQ", "wvSplitKrc"]


def _tiled(bias: Tensor | None, x: Tensor, weight: Tensor) -> Tensor | None:
    """vLLM repeats a bias that is smaller than the result, along either axis."""
    if bias is None or bias.numel() == 0:
        return None
    for axis, size in zip((-1, -2)[: bias.dim()], (weight.shape[0], x.shape[0]), strict=False):
        if bias.shape[axis] not in (1, size):
            bias = bias.index_select(axis, torch.arange(size, device=bias.device) % bias.shape[axis])
    return bias


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
    ops = torch.ops.amdkern if torch.compiler.is_compiling() else amdkern
    result: Tensor = ops.wvsplitk_gemm(x, weight, _tiled(bias, x, weight), **options)
    return result


def wvSplitK(a: Tensor, b: Tensor, cu_count: int, bias: Tensor | None = None) -> Tensor:
    """`b @ a.T + bias`: the weight comes first."""
    return _gemm(b, a, bias)


def wvSplitKrc(a: Tensor, b: Tensor, cu_count: int, bias: Tensor | None = None) -> Tensor:
    """`a @ b.T + bias`: the weight comes second."""
    return _gemm(a, b, bias)


def wvSplitKQ(
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype,
    scale_a: Tensor,
    scale_b: Tensor,
    cu_count: int,
    bias: Tensor | None = None,
) -> Tensor:
    """As wvSplitK, in fp8. vLLM passes the activations' scale as `scale_a`, though `a` is the weight."""
    return _gemm(b, a, bias, x_scale=scale_a, weight_scale=scale_b, out_dtype=out_dtype)


def LLMM1(a: Tensor, b: Tensor, rows_per_block: int) -> Tensor:
    """As wvSplitK, with no bias."""
    return _gemm(b, a, None)


def activation_for(
    activation: Any,
    limit: float | None,
    alpha: float | None,
    beta: float | None,
    *,
    situ_caps: tuple[float | None, float | None] = (None, None),
) -> Activation:
    """From vLLM's MoEActivation or its name. vLLM applies the parameters to only these."""
    name, (gate_cap, up_cap) = getattr(activation, "value", activation), situ_caps
    if name == "swigluoai_uninterleave":
        return Activation("silu", alpha=1.0 if alpha is None else alpha, beta=beta or 0.0, limit=limit)
    if name == "situ":
        if gate_cap is None:
            raise ValueError("activation is 'situ', but nothing gives its caps: pass an amdkern.Activation")
        return Activation("situ", alpha=gate_cap, beta=max(up_cap or 0.0, 0.0))
    is_limited = name in ("silu", "swiglustep") and limit is not None
    return Activation(name, limit=limit) if is_limited else as_activation(name)


def _operands_of(config: Any, w1: Tensor, w2: Tensor) -> tuple[Weight, Weight, dict[str, Any]]:
    options = {} if config is None else {"w1_bias": config.w1_bias, "w2_bias": config.w2_bias}
    if config is None or (config.weight_quant_dtype is None and config.quant_dtype is None):
        return Weight(w1), Weight(w2), options
    if not (config.use_fp8_w8a8 or config.use_fp8_w8a16) or config.block_shape not in (None, [128, 128]):
        raise ValueError(
            f"quant_config has {config.weight_quant_dtype} weights, {config.quant_dtype} activations and "
            f"blocks of {config.block_shape}, but must be unquantised, or fp8 with no blocks or [128, 128]"
        )
    # vLLM scales row n by block n // 128, gate or up. With 16-bit activations, its block_shape is None.
    first = Weight(w1, config.w1_scale, [w1.shape[1]] if config.w1_scale.dim() == 3 else None)
    return first, Weight(w2, config.w2_scale), {**options, "quantize_activations": bool(config.use_fp8_w8a8)}


def fused_experts(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    activation: Any = "silu",
    apply_router_weight_on_input: bool = False,
    global_num_experts: int = -1,
    expert_map: Tensor | None = None,
    quant_config: Any = None,
) -> Tensor:
    """moe_gemm. Activations are quantised by each 128 of a token, so a static scale of theirs goes unused."""
    parameters = (getattr(quant_config, f"gemm1_{name}", None) for name in ("clamp_limit", "alpha", "beta"))
    first, second, options = _operands_of(quant_config, w1, w2)
    result: Tensor = gate.serve_experts(
        *(hidden_states, first, second, topk_weights, topk_ids),
        activation=activation_for(activation, *parameters),
        expert_map=expert_map,
        apply_router_weight_on_input=apply_router_weight_on_input,
        **options,
    )
    return result
