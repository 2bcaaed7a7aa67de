"""amdkern inside vLLM's layers. vLLM still loads, shards and routes; only the products change hands."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, utils, vocab_parallel_embedding
from vllm.model_executor.layers.fused_moe import modular_kernel, unquantized_fused_moe_method
from vllm.model_executor.layers.fused_moe.oracle.unquantized import (
    UnquantizedMoeBackend,
    UnquantizedMoEKernelOracle,
)
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.platforms import current_platform

from amdkern import _gate
from amdkern._moe import MAX_EXPERTS, MAX_TOP_K, moe_gemm
from amdkern._registry import define
from amdkern._vllm_plugin import logger
from amdkern.vllm import activation_for

Gemm = Callable[[Any, Tensor, Tensor, Tensor | None], Tensor]


def _plain(weight: Tensor) -> Tensor:
    """vLLM's parameters are subclasses that only know how to load themselves."""
    return weight.data if type(weight).__module__.startswith("vllm.") else weight


def _gemm(theirs: Gemm, layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    plain = _plain(weight)
    result: Tensor
    if reason := _gate.why_not_linear(x, plain, bias):
        _gate.log_fallback("a vLLM linear layer", reason)
        result = theirs(layer, x, weight, bias)
    elif torch.compiler.is_compiling():
        result = torch.ops.amdkern.vllm_gemm(x, plain, bias)
    else:
        result = _gate.serve_linear(x, plain, bias)
    return result


def _dispatch_gemm(linear_backend: str = "auto") -> Gemm:
    theirs: Gemm = utils.dispatch_unquantized_gemm(linear_backend)
    return partial(_gemm, theirs) if linear_backend == "auto" else theirs


def _gemm_in_graph(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A graph holds no layer. ROCm's choice of kernels for many tokens needs none."""
    theirs = utils.rocm_unquantized_gemm if current_platform.is_rocm() else utils.default_unquantized_gemm
    return _gemm(theirs, None, x, weight, bias).contiguous()


class AmdkernExperts(modular_kernel.FusedMoEExpertsModular):  # type: ignore[misc]
    @staticmethod
    def activation_format() -> Any:
        return modular_kernel.FusedMoEActivationFormat.PaddedStandard  # as ids of -1 are skipped

    @staticmethod
    def _supports_current_device() -> bool:
        return not (
            current_platform.is_cpu() or current_platform.is_tpu() or current_platform.is_out_of_tree()
        )

    @staticmethod
    def _supports_no_act_and_mul() -> bool:
        return True

    @staticmethod
    def _supports_quant_scheme(weight_key: Any, activation_key: Any) -> bool:
        return weight_key is None and activation_key is None

    @staticmethod
    def _supports_activation(activation: Any) -> bool:
        try:
            return bool(activation_for(activation, None, None, None))
        except ValueError:
            return False

    @staticmethod
    def _supports_parallel_config(moe_parallel_config: Any) -> bool:
        return not moe_parallel_config.use_moonep_kernels

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceNoOP()

    def workspace_shapes(self, M: int, N: int, K: int, *rest: Any) -> tuple[tuple[int, ...], ...]:
        """moe_gemm takes its scratch from torch's allocator, as its size depends on strides too."""
        return (0,), (0,), (M, K)

    def apply(
        self,
        output: Tensor,
        hidden_states: Tensor,
        w1: Tensor,
        w2: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        activation: Any,
        expert_map: Tensor | None,
        apply_router_weight_on_input: bool,
        **unused: Any,
    ) -> None:
        if self.post_gemm2_hook is not None:
            raise NotImplementedError(
                "amdkern cannot run this model's hook on each route's result: pass --moe-backend triton"
            )
        config = self.activation_config
        moe_gemm(
            *(hidden_states, w1, w2),
            torch.ones_like(topk_weights)
            if apply_router_weight_on_input
            else topk_weights,  # vLLM has applied them
            topk_ids,
            w1_bias=self.w1_bias,
            w2_bias=self.w2_bias,
            activation=activation_for(activation, config.clamp_limit, config.alpha, config.beta),
            expert_map=expert_map,
            out=output,
        )


def _why_not_experts(config: Any) -> str | None:
    if config.moe_backend != "auto":
        return f"the {config.moe_backend} back end was asked for"
    if UnquantizedMoEKernelOracle.maybe_skip_for_requantization_source() is not None:
        return "the weights will be quantised"
    if config.num_local_experts > MAX_EXPERTS or config.experts_per_token > MAX_TOP_K:
        return "the layer has too many experts or routes"
    reason: str | None
    _, reason = AmdkernExperts.is_supported_config(
        AmdkernExperts, config, None, None, config.activation_format
    )
    return reason or _gate.why_not_device(torch.device(config.device), config.in_dtype)


def _select_experts(theirs: Callable[..., tuple[Any, Any]], moe_config: Any) -> tuple[Any, Any]:
    if reason := _why_not_experts(moe_config):
        logger.debug("amdkern leaves an expert layer to vLLM: %s", reason)
        return theirs(moe_config=moe_config)
    return UnquantizedMoeBackend.TRITON, AmdkernExperts  # which leaves weights as they are stored


def install() -> None:
    """Raises an AttributeError, before it changes anything, if a name is missing."""
    selector = unquantized_fused_moe_method.select_unquantized_moe_backend
    if (
        not linear.dispatch_unquantized_gemm
        is vocab_parallel_embedding.dispatch_unquantized_gemm
        is utils.dispatch_unquantized_gemm
    ):
        raise AttributeError("something else has replaced dispatch_unquantized_gemm")
    define(
        "vllm_gemm(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
        _gemm_in_graph,
        lambda x, weight, bias: x.new_empty((*x.shape[:-1], weight.shape[0])),
        torch.nn.functional.linear,
    )
    linear.dispatch_unquantized_gemm = vocab_parallel_embedding.dispatch_unquantized_gemm = _dispatch_gemm
    unquantized_fused_moe_method.select_unquantized_moe_backend = partial(_select_experts, selector)
