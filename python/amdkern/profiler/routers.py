"""The case of route."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from amdkern.profiler.case import Call, Case, Data, Operands, Tolerance, option, required


def _by_torch(
    logits: Tensor, top_k: int, scoring: str, bias: Any, groups: int, top_groups: int, renormalize: bool
) -> Tensor:
    """The weights, as models compute them."""
    scores = logits.softmax(-1, dtype=torch.float32) if scoring == "softmax" else logits.float().sigmoid()
    keys = scores if bias is None else scores + bias
    if top_groups < groups:
        keys = keys.unflatten(-1, (groups, -1))
        sums = keys.topk(min(2, keys.shape[-1])).values.sum(-1)
        is_left_out = torch.ones_like(sums, dtype=torch.bool).scatter_(
            -1, sums.topk(top_groups).indices, False
        )
        keys = keys.masked_fill(is_left_out[..., None], -torch.inf).flatten(-2)
    weights, ids = keys.topk(top_k)
    weights = weights if keys is scores else scores.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights


@dataclass(frozen=True, kw_only=True)
class Route(Case):
    op = "route"
    has_variants = False

    m: int = required("tokens", "-m")
    experts: int = required("experts", "-e")
    top_k: int = required("experts for each token")
    scoring: str = option("softmax", "what turns logits into scores", "softmax", "sigmoid")
    bias: bool = option(False, "pick with a bias")
    groups: int = option(1, "groups of experts")
    top_groups: int = option(1, "how many of them a token may use")
    renormalize: bool = option(False, "make a token's weights sum to 1")

    def operands(self, data: Data) -> Operands:
        """Integers would tie, and torch breaks ties as it likes."""
        noise = torch.rand(self.m + 1, self.experts, device=data.device, generator=data.generator)
        logits = data.values(self.dtype, self.m, self.experts)
        return {
            "logits": logits.add_(noise[1:]),
            "top_k": self.top_k,
            "scoring": self.scoring,
            "bias": noise[0] / 8 if self.bias else None,
            **{name: getattr(self, name) for name in ("groups", "top_groups", "renormalize")},
        }

    def flops(self, result: Any) -> int:
        return 0

    def reference(self, operands: Operands) -> Tensor:
        return _by_torch(**operands)

    def peer(self, operands: Operands) -> Call:
        return partial(_by_torch, **operands)

    def values_of(self, result: Any) -> Tensor:
        weights: Tensor = result[0]
        return weights

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        return Tolerance(2**-16, 2**-20)
