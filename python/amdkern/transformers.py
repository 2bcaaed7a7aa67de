"""Importing this lets transformers' models take `experts_implementation="amdkern"`."""

from collections import Counter
from typing import Any

import torch
from transformers.integrations import moe
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from amdkern import _gate
from amdkern._activation import Activation
from amdkern._moe import MAX_EXPERTS, MAX_TOP_K
from amdkern.nn import SERVED

__all__ = ["calls", "experts_forward"]

calls: Counter[str] = Counter()
"""How many eager calls went where: `amdkern.nn.SERVED`, or the reason why transformers served them."""

# By class name, since some are torch's and the rest come and go with transformers' versions.
_KINDS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu2",
}


def _activation_of(module: Any) -> Activation | None:
    gate = (
        vars(module).get("_apply_gate", type(module)._apply_gate)
        if module.has_gate
        else moe._default_apply_gate
    )
    if gate is GptOssExperts._apply_gate:
        return Activation("silu", interleaved=True, alpha=module.alpha, beta=1.0, limit=module.limit)
    kind = _KINDS.get(type(getattr(module, "act_fn", None)).__name__)
    return Activation(kind, gated=module.has_gate) if kind and gate is moe._default_apply_gate else None


def _rows_along_k(weight: torch.Tensor, is_transposed: bool) -> torch.Tensor:
    """A transposed parameter is laid out afresh, once. It keeps its shape and values, and no copy stays."""
    if not is_transposed:
        return weight
    if torch.compiler.is_compiling():
        return weight.mT
    if weight.stride(1) != 1 and not (weight.is_cuda and torch.cuda.is_current_stream_capturing()):
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.detach().mT.contiguous().mT
    return weight.mT


def _why_not_layer(module: Any, x: torch.Tensor, ids: torch.Tensor, *parameters: Any) -> str | None:
    if getattr(module, "has_post_expert_norm", False):
        return "the experts have a norm"
    if any(weight.dtype is not x.dtype for weight in parameters[:2]):
        return "the weights are not of x's type"
    if len(parameters[0]) > MAX_EXPERTS or ids.shape[-1] > MAX_TOP_K:
        return "the layer has too many experts or routes"
    return _gate.why_not_experts(x, *parameters)


def experts_forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    """moe_gemm where it computes what the module means, and transformers' own grouped_mm elsewhere."""
    names = "gate_up_proj" if module.has_gate else "up_proj", "down_proj"
    w1, w2 = (getattr(module, name) for name in names)
    w1_bias, w2_bias = (getattr(module, f"{name}_bias") if module.has_bias else None for name in names)
    reason = _why_not_layer(module, hidden_states, top_k_index, w1, w2, w1_bias, w2_bias)
    if not reason and top_k_weights.requires_grad and torch.is_grad_enabled():
        reason = "the call needs gradients"
    activation = None if reason else _activation_of(module)
    if not torch.compiler.is_compiling():
        calls[SERVED if activation else reason or "amdkern does not know the activation"] += 1
    if not activation:
        _gate.log_fallback("an expert layer", reason or "amdkern does not know the activation")
        return moe.grouped_mm_experts_forward(module, hidden_states, top_k_index, top_k_weights)
    w1, w2 = (_rows_along_k(weight, module.is_transposed) for weight in (w1, w2))
    operands = hidden_states, w1, w2, top_k_weights, top_k_index
    result: torch.Tensor = _gate.serve_experts(
        *operands, w1_bias=w1_bias, w2_bias=w2_bias, activation=activation
    )
    return result


moe.ALL_EXPERTS_FUNCTIONS.register("amdkern", experts_forward)
