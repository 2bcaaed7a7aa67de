"""amdkern inside vLLM's unquantised linear layers and its LM head."""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.logger import init_logger
from vllm.model_executor.layers import linear, utils, vocab_parallel_embedding
from vllm.model_executor.parameter import ModelWeightParameter
from vllm.platforms import current_platform

from amdkern._torch import gate
from amdkern._torch.registry import define
from amdkern._vllm import choices
from amdkern._vllm.patch import Patch, expect_parameters

Gemm = Callable[[Any, Tensor, Tensor, Tensor | None], Tensor]

logger = init_logger("vllm.amdkern")


def _plain(weight: Tensor) -> Tensor:
    """vLLM's subclass only knows how to load itself."""
    return weight.data if isinstance(weight, ModelWeightParameter) else weight


def _gemm(theirs: Gemm, layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    plain = _plain(weight)
    result: Tensor
    # vLLM's CPU platform leaves an empty vector, and a packed copy in the layer, where no graph finds it.
    reason = "vLLM has packed the weight" if plain.dim() != 2 else gate.why_not_linear(x, plain, bias)
    if reason:
        gate.log_fallback("a vLLM linear layer", reason)
        result = theirs(layer, x, weight, bias)
    elif torch.compiler.is_compiling():
        result = torch.ops.amdkern.vllm_gemm(x, plain, bias)
    else:
        result = gate.serve_linear(x, plain, bias)
    return result


def _gemm_in_graph(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A graph holds no layer. ROCm's choice of kernels for many tokens needs none."""
    theirs = utils.rocm_unquantized_gemm if current_platform.is_rocm() else utils.default_unquantized_gemm
    return _gemm(theirs, None, x, weight, bias).contiguous()


def _may_serve() -> bool:
    if reason := choices.for_linear():
        logger.info_once("amdkern leaves linear layers to vLLM: %s", reason)
        return False
    logger.info_once("amdkern serves unquantised linear layers")
    return True


def _dispatch_for_layer(linear_backend: str = "auto") -> Gemm:
    theirs: Gemm = utils.dispatch_unquantized_gemm(linear_backend)
    return partial(_gemm, theirs) if _may_serve() else theirs


def _create_head(method: Any, theirs: Callable[..., None], layer: Any, *args: Any, **kwargs: Any) -> None:
    """The head dispatches at each call, when the user's choice can no longer be read, so note it now."""
    layer.amdkern_may_serve = _may_serve()
    theirs(method, layer, *args, **kwargs)


def _head_gemm(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    theirs: Gemm = utils.dispatch_unquantized_gemm()
    if getattr(layer, "amdkern_may_serve", False):
        return _gemm(theirs, layer, x, weight, bias)
    return theirs(layer, x, weight, bias)


def _dispatch_for_head() -> Gemm:
    return _head_gemm


def _invariant_gemm(theirs: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """With VLLM_BATCH_INVARIANT, a layer on a GPU calls this, and dispatches nothing."""
    return _gemm(lambda _, *operands: theirs(*operands), None, x, weight, bias)


def patches() -> list[Patch]:
    choices.for_linear()  # whose settings must exist
    expect_parameters(utils.dispatch_unquantized_gemm, "linear_backend")
    for theirs in (utils.rocm_unquantized_gemm, utils.default_unquantized_gemm):
        expect_parameters(theirs, "layer x weight bias")
    expect_parameters(linear.linear_batch_invariant, "input weight bias")
    for module in (linear, vocab_parallel_embedding):
        if module.dispatch_unquantized_gemm is not utils.dispatch_unquantized_gemm:
            raise AttributeError("something else has replaced dispatch_unquantized_gemm")
    head = vocab_parallel_embedding.UnquantizedEmbeddingMethod
    changes = [
        (linear, "dispatch_unquantized_gemm", _dispatch_for_layer),
        (vocab_parallel_embedding, "dispatch_unquantized_gemm", _dispatch_for_head),
        (head, "create_weights", partialmethod(_create_head, head.create_weights)),
    ]
    for module in (
        (linear, vocab_parallel_embedding) if envs.VLLM_BATCH_INVARIANT and not choices.for_linear() else ()
    ):
        changes.append(
            (module, "linear_batch_invariant", partial(_invariant_gemm, module.linear_batch_invariant))
        )
    return [partial(setattr, *change) for change in changes]


define(
    "vllm_gemm(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
    _gemm_in_graph,
    lambda x, weight, bias: x.new_empty((*x.shape[:-1], weight.shape[0])),
    torch.nn.functional.linear,
)
