"""Models of transformers on amdkern. Importing this lets them take `experts_implementation="amdkern"`."""

import inspect
import os
from collections import Counter
from functools import partial
from typing import Any

import torch
from transformers import modeling_utils
from transformers.integrations import moe

from amdkern._torch import experts
from amdkern._torch.derived import foreign_class
from amdkern.nn import SERVED

__all__ = ["calls", "experts_forward", "load"]

calls: Counter[str] = Counter()
"""How many eager calls of experts went where: `amdkern.nn.SERVED`, or why transformers served them."""

# fp8 experts have a registry of their own, in the releases that have them.
_FP8_FUNCTIONS: Any = getattr(modeling_utils, "ALL_FP8_EXPERTS_FUNCTIONS", None)


def load(name_or_path: str | os.PathLike[str], *, quantize: str | None = None, **kwargs: Any) -> Any:
    """Return a model whose layers are amdkern's, and whose quantised weights stay quantised.

    Args:
        name_or_path: A model on the Hugging Face hub, or a folder.
        quantize: A format such as "int4", to which a 16-bit model is rounded as it loads.
        kwargs: For from_pretrained, such as `device_map="auto"` or `dtype`.
    """
    from amdkern._transformers import loading  # which needs a later transformers than the rest of this does

    return loading.load(os.fspath(name_or_path), quantize, kwargs)


def _by_transformers(module: Any, *routed: torch.Tensor) -> Any:
    if not experts.is_fp8(module):
        return moe.grouped_mm_experts_forward(module, *routed)
    if module.activation_scheme == "static":  # which only the class's own loop takes
        return inspect.unwrap(foreign_class(module).forward)(module, *routed)
    return _FP8_FUNCTIONS["grouped_mm"](module, *routed)


def experts_forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> Any:
    """moe_gemm where it computes what the module means, and transformers' own code elsewhere."""
    result, reason = experts.serve(
        module, (hidden_states, top_k_index, top_k_weights), partial(_by_transformers, module)
    )
    if not torch.compiler.is_compiling():
        calls[reason or SERVED] += 1
    return result


moe.ALL_EXPERTS_FUNCTIONS.register("amdkern", experts_forward)
if _FP8_FUNCTIONS:
    _FP8_FUNCTIONS.register("amdkern", experts_forward)
