"""Importing this lets transformers' models take `experts_implementation="amdkern"`."""

import inspect
from collections import Counter
from typing import Any

import torch
from transformers import modeling_utils
from transformers.integrations import moe
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from amdkern._activation import Activation
from amdkern._api.moe import MAX_EXPERTS, MAX_TOP_K
from amdkern._torch import gate
from amdkern._torch.checkpoints import SCALE_BLOCK, block_count, is_fp4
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


# fp8 experts have a registry of their own, in the releases that have them.
_FP8_FUNCTIONS: Any = getattr(modeling_utils, "ALL_FP8_EXPERTS_FUNCTIONS", None)


def _is_fp8(module: Any) -> bool:
    return type(module).__name__ == "FP8Experts"


def _fp8_activation_of(module: Any, kind: str | None) -> Activation | None:
    """One class stands in for every model's experts, and its attributes choose the gate."""
    if (cap := getattr(module, "gate_softcap", None)) is not None:
        return Activation("situ", alpha=cap, beta=module.up_softcap)
    alpha, limit = getattr(module, "swiglu_alpha", None), getattr(module, "limit", None)
    if alpha is not None:
        return Activation("silu", alpha=alpha, beta=1.0, limit=limit)
    if limit is not None and getattr(module, "limit_after_act", False):
        return Activation("swiglustep", limit=limit) if kind == "silu" else None
    return Activation(kind, limit=limit) if kind else None


def _activation_of(module: Any) -> Activation | None:
    kind = _KINDS.get(type(getattr(module, "act_fn", None)).__name__)
    if not module.has_gate:
        return Activation(kind, gated=False) if kind else None
    apply_gate = vars(module).get("_apply_gate", type(module)._apply_gate)
    if apply_gate is GptOssExperts._apply_gate:
        return Activation("silu", interleaved=True, alpha=module.alpha, beta=1.0, limit=module.limit)
    if _is_fp8(module) and apply_gate is type(module)._apply_gate:
        return _fp8_activation_of(module, kind)
    return Activation(kind) if kind and apply_gate is moe._default_apply_gate else None


def _operands_of(module: Any) -> dict[str, Any]:
    """By moe_gemm's names. They are views, so the parameters stay as they are."""
    operands = {}
    for ours, theirs in (("w1", "gate_up_proj" if module.has_gate else "up_proj"), ("w2", "down_proj")):
        weight = getattr(module, theirs)
        is_quantized = _is_fp8(module) and weight.dtype.itemsize == 1
        operands[ours] = weight.mT if module.is_transposed else weight
        operands[f"{ours}_bias"] = getattr(module, f"{theirs}_bias") if module.has_bias else None
        operands[f"{ours}_scale"] = getattr(module, f"{theirs}_scale_inv") if is_quantized else None
    return operands


def _why_not_weight(module: Any, x: torch.Tensor, weight: torch.Tensor, scale: Any) -> str | None:
    if scale is None and weight.dtype is not x.dtype:
        return "the weights are not of x's type"
    is_loadable = scale is None and weight.stride(-2) == 1 and not any(size % 8 for size in weight.shape[1:])
    if weight.stride(-1) != 1 and not is_loadable and not gate.is_batch_invariant():
        return "the weights are stored along neither K nor whole runs of rows"
    if scale is not None and not is_fp4(weight) and tuple(module.block_size or ()) not in ((), (128, 128)):
        return "the scales' blocks are not 128 x 128"
    return None


def _why_not_layer(module: Any, x: torch.Tensor, ids: torch.Tensor, operands: dict[str, Any]) -> str | None:
    if getattr(module, "has_post_expert_norm", False):
        return "the experts have a norm"
    if len(operands["w1"]) > MAX_EXPERTS or ids.shape[-1] > MAX_TOP_K:
        return "the layer has too many experts or routes"
    return (
        gate.why_not_experts(x, *operands.values())
        or _why_not_weight(module, x, operands["w1"], operands["w1_scale"])
        or _why_not_weight(module, x, operands["w2"], operands["w2_scale"])
    )


def _scales_of_w1(module: Any, w1: torch.Tensor, scale: torch.Tensor | None) -> dict[str, Any]:
    """transformers lets blocks run on from the gates into the ups, wherever the scale's shape allows that."""
    rows = w1.shape[1]
    if scale is None or is_fp4(w1) or not module.has_gate:
        return {}
    if not module.block_size:  # one for the gates and one for the ups
        return {"w1_scale": scale.flatten(1).repeat_interleave(rows // scale[0].numel(), 1)}
    runs_on = rows // 2 % SCALE_BLOCK and scale.shape[1] == block_count(rows)
    return {"w1_parts": [rows]} if runs_on else {}


def _transformers_forward(module: Any) -> Any:
    if not _is_fp8(module):
        return moe.grouped_mm_experts_forward
    if module.activation_scheme == "static":  # which only the class's own loop takes
        return inspect.unwrap(type(module).forward)
    return _FP8_FUNCTIONS["grouped_mm"]


def experts_forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    """moe_gemm where it computes what the module means, and transformers' own code elsewhere."""
    operands = _operands_of(module)
    reason = _why_not_layer(module, hidden_states, top_k_index, {**operands, "topk_weights": top_k_weights})
    activation = None if reason else _activation_of(module)
    if not torch.compiler.is_compiling():
        calls[SERVED if activation else reason or "amdkern does not know the activation"] += 1
    if not activation:
        gate.log_fallback("an expert layer", reason or "amdkern does not know the activation")
        result: torch.Tensor = _transformers_forward(module)(
            module, hidden_states, top_k_index, top_k_weights
        )
        return result
    w1, w2 = operands.pop("w1"), operands.pop("w2")
    operands |= _scales_of_w1(module, w1, operands["w1_scale"])
    served: torch.Tensor = gate.serve_experts(
        hidden_states, w1, w2, top_k_weights, top_k_index, activation=activation, **operands
    )
    return served


moe.ALL_EXPERTS_FUNCTIONS.register("amdkern", experts_forward)
if _FP8_FUNCTIONS:
    _FP8_FUNCTIONS.register("amdkern", experts_forward)
