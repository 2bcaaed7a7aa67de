"""moe_gemm for transformers' expert modules, which are known by their attributes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from amdkern._api.libraries import dtype_name
from amdkern._api.moe import MAX_EXPERTS, MAX_TOP_K
from amdkern._torch import gate, verdicts
from amdkern._torch.activations import activation_of
from amdkern._torch.checkpoints import SCALE_BLOCK, block_count, is_fp4
from amdkern._torch.derived import foreign_class
from amdkern._torch.layer import Layer, count
from amdkern._torch.weights import Weight


def has_experts(module: torch.nn.Module) -> bool:
    """Whether its forward is transformers' interface to them, and so means what its attributes say."""
    code = getattr(foreign_class(module).forward, "__code__", None)
    return (
        code is not None and code.co_filename.endswith("integrations/moe.py") and hasattr(module, "has_gate")
    )


def is_fp8(module: Any) -> bool:
    return type(module).__name__ == "FP8Experts"


def weight_names(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def _fp8_weight(module: Any, name: str, data: Tensor) -> Weight:
    """transformers lets blocks run on from the gates into the ups, wherever the scale's shape allows that."""
    scale, rows = getattr(module, f"{name}_scale_inv"), data.shape[1]
    if is_fp4(data) or name != "gate_up_proj":
        return Weight(data, scale)
    if not module.block_size:  # one for the gates and one for the ups
        return Weight(data, scale.flatten(1).repeat_interleave(rows // scale[0].numel(), 1))
    runs_on = rows // 2 % SCALE_BLOCK and scale.shape[1] == block_count(rows)
    return Weight(data, scale, [rows] if runs_on else None)


def _weight_of(module: Any, name: str) -> Weight:
    """A view, so that the parameter stays as it is."""
    if name in getattr(module, "_held_weights", ()):
        held: Weight = module.quantized(name)
        return held
    data = getattr(module, name).mT if module.is_transposed else getattr(module, name)
    return _fp8_weight(module, name, data) if is_fp8(module) and data.dtype.itemsize == 1 else Weight(data)


def _why_not_weight(module: Any, x: Tensor, weight: Weight) -> str | None:
    data, scale = weight[:2]
    if scale is None and data.dtype is not x.dtype:
        return "the weights are not of x's type"
    is_loadable = scale is None and data.stride(-2) == 1 and not any(size % 8 for size in data.shape[1:])
    if data.stride(-1) != 1 and not is_loadable and not gate.is_batch_invariant():
        return "the weights are stored along neither K nor whole runs of rows"
    if (
        is_fp8(module)
        and scale is not None
        and not is_fp4(data)
        and tuple(module.block_size or ()) not in ((), (128, 128))
    ):
        return "the scales' blocks are not 128 x 128"
    return None


def _why_not(module: Any, routed: tuple[Tensor, ...], w1: Weight, w2: Weight, *biases: Any) -> str | None:
    x, ids, shares = routed
    if getattr(module, "has_post_expert_norm", False):
        return "the experts have a norm"
    if len(w1.data) > MAX_EXPERTS or ids.shape[-1] > MAX_TOP_K:
        return "the layer has too many experts or routes"
    return (
        gate.why_not_experts(x, shares, *w1[:2], *w2[:2], *biases)
        or _why_not_weight(module, x, w1)
        or _why_not_weight(module, x, w2)
    )


def _by_amdkern(w1: Weight, w2: Weight, x: Tensor, ids: Tensor, shares: Tensor, **options: Any) -> Any:
    return gate.serve_experts(x, w1, w2, shares, ids, **options)


def serve(module: Any, routed: tuple[Tensor, ...], theirs: Callable[..., Any]) -> tuple[Any, str | None]:
    """From the tokens, their experts and their shares: the result, and why `theirs` made it, if it did."""
    names, x = weight_names(module), routed[0]
    w1, w2 = _weight_of(module, names[0]), _weight_of(module, names[1])
    biases = [getattr(module, f"{name}_bias") if module.has_bias else None for name in names]
    reason = _why_not(module, routed, w1, w2, *biases)
    activation = None if reason else activation_of(module)
    if activation is None:
        reason = reason or "amdkern does not know the activation"
    ours = partial(_by_amdkern, w1, w2, activation=activation, w1_bias=biases[0], w2_bias=biases[1])
    if not reason and verdicts.are_consulted() and not torch.compiler.is_compiling():
        weights = f"{verdicts.weight_text(w1)} and {verdicts.weight_text(w2)}"
        layer = f"experts {dtype_name(x.dtype)} {weights} top_k={routed[1].shape[-1]}"
        reason = verdicts.judge(
            verdicts.Contest(layer, len(x), routed, ours, theirs, can_capture=False), None
        )
    if reason:
        gate.log_fallback("an expert layer", reason)
    return (theirs if reason else ours)(*routed), reason


class Experts(Layer):
    """For a module that has_experts()."""

    def _by_transformers(self, *routed: Tensor) -> Any:
        return super().forward(*routed)  # type: ignore[misc]

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
        result, reason = serve(self, (hidden_states, top_k_index, top_k_weights), self._by_transformers)
        if not torch.compiler.is_compiling():
            matrices = [_weight_of(self, name) for name in weight_names(self)]
            count(self, reason, top_k_index, sum(each.data.shape[1] * each.row_length for each in matrices))
        return result
