"""amdkern inside vLLM's expert layers. vLLM still loads, shards and routes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.logger import init_logger
from vllm.model_executor.layers.fused_moe import modular_kernel, unquantized_fused_moe_method
from vllm.model_executor.layers.fused_moe.oracle.unquantized import (
    UnquantizedMoeBackend,
    UnquantizedMoEKernelOracle,
)
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.platforms import current_platform

from amdkern._api.moe import MAX_EXPERTS, MAX_TOP_K
from amdkern._torch import gate
from amdkern._torch.weights import Weight
from amdkern._vllm import choices
from amdkern._vllm.patch import Patch, expect_complete, expect_parameters
from amdkern.vllm import activation_for

logger = init_logger("vllm.amdkern")

# moe_gemm reads ids and no counts of rows. These send a row for each token, and give any unused row
# ids that name no expert here. So does MoRI's v2; its v1 leaves stale ids there.
_ALL2ALL_BACKENDS = (
    "allgather_reducescatter",
    "deepep_high_throughput",
    "deepep_v2",
    "flashinfer_all2allv",
    "flashinfer_nvlink_two_sided",
)


class AmdkernExperts(modular_kernel.FusedMoEExpertsModular):  # type: ignore[misc]
    quantized: tuple[Weight, Weight] | None = None  # in the place of the weights that vLLM passes

    @staticmethod
    def _supports_expert_bias() -> bool:
        return True

    @staticmethod
    def _supports_batch_invariance() -> bool:
        return True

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
            return bool(activation_for(activation, None, None, None, situ_caps=(1.0, None)))
        except ValueError:
            return False

    @staticmethod
    def _supports_parallel_config(moe_parallel_config: Any) -> bool:
        """By name, even where one rank needs no all-to-all: an elastic engine can add ranks later."""
        if moe_parallel_config.all2all_backend == "mori":
            return bool(moe_parallel_config.mori_ep_v2)
        return moe_parallel_config.all2all_backend in _ALL2ALL_BACKENDS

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
        # With apply_router_weight_on_input, vLLM has applied them.
        weights = torch.ones_like(topk_weights) if apply_router_weight_on_input else topk_weights
        operands = hidden_states, *(self.quantized or (Weight(w1), Weight(w2))), weights, topk_ids
        if torch.compiler.is_compiling():  # the operator has no `out`
            output.copy_(self.compute(activation, expert_map, *operands))
        else:
            self.compute(activation, expert_map, *operands, out=output)

    def compute(self, activation: Any, expert_map: Tensor | None, *operands: Any, **options: Any) -> Any:
        config = self.activation_config
        caps = config.activation_situ_beta, config.activation_situ_linear_beta
        ours = activation_for(activation, config.clamp_limit, config.alpha, config.beta, situ_caps=caps)
        return gate.serve_experts(
            *operands,
            activation=ours,
            expert_map=expert_map,
            w1_bias=self.w1_bias,
            w2_bias=self.w2_bias,
            **options,
        )


class QuantizedExperts(AmdkernExperts):
    @staticmethod
    def _supports_current_device() -> bool:
        """On the CPU too, since vLLM then has nothing better."""
        return not (current_platform.is_tpu() or current_platform.is_out_of_tree())


def why_not_experts(kind: type[AmdkernExperts], config: Any) -> str | None:
    if UnquantizedMoEKernelOracle.maybe_skip_for_requantization_source() is not None:
        return "the weights will be quantised"
    if config.num_local_experts > MAX_EXPERTS or config.experts_per_token > MAX_TOP_K:
        return "the layer has too many experts or routes"
    reason: str | None
    _, reason = kind.is_supported_config(kind, config, None, None, config.activation_format)
    return reason or gate.why_not_device(torch.device(config.device), config.in_dtype)


def _select_experts(theirs: Callable[..., tuple[Any, Any]], moe_config: Any) -> tuple[Any, Any]:
    if reason := choices.for_experts(moe_config.moe_backend) or why_not_experts(AmdkernExperts, moe_config):
        logger.info_once("amdkern leaves expert layers to vLLM: %s", reason)
        return theirs(moe_config=moe_config)
    logger.info_once("amdkern serves unquantised expert layers")
    return UnquantizedMoeBackend.TRITON, AmdkernExperts  # which leaves weights as they are stored


def check_interface() -> None:
    expect_complete(AmdkernExperts)
    expect_parameters(
        modular_kernel.FusedMoEExpertsModular.apply,
        "output hidden_states w1 w2 topk_weights topk_ids activation global_num_experts expert_map a1q_scale "
        "a2_scale workspace13 workspace2 expert_tokens_meta apply_router_weight_on_input",
    )
    expect_parameters(
        AmdkernExperts.is_supported_config, "moe_config weight_key activation_key activation_format"
    )
    expect_parameters(UnquantizedMoEKernelOracle.maybe_skip_for_requantization_source, "")


def patches() -> list[Patch]:
    check_interface()
    theirs = unquantized_fused_moe_method.select_unquantized_moe_backend
    expect_parameters(theirs, "moe_config")
    return [partial(setattr, unquantized_fused_moe_method, theirs.__name__, partial(_select_experts, theirs))]
