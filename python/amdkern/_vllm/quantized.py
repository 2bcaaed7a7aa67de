"""amdkern inside vLLM's quantised layers, where vLLM would refuse or emulate, or a tuning file says so.

vLLM's hook replaces a whole config. Each of these is vLLM's own, but for the method that a layer gets.
"""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.kernels.linear import MPLinearKernel, register_linear_kernel
from vllm.model_executor.layers import quantization
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
from vllm.model_executor.layers.fused_moe.oracle.unquantized import make_unquantized_moe_kernel
from vllm.model_executor.layers.linear import LinearBase, LinearMethodBase
from vllm.model_executor.layers.quantization import auto_awq, auto_gptq, fp8, modelopt, mxfp4
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.quantization.online.requantization import is_requantization_source
from vllm.model_executor.layers.quantization.quark import quark
from vllm.platforms import current_platform

from amdkern._torch import gate
from amdkern._vllm import choices, experts, methods, parameters
from amdkern._vllm.patch import Patch, expect_complete, expect_parameters


class NoKernel(MPLinearKernel):  # type: ignore[misc]
    """Lets vLLM create an integer layer's parameters where it has no kernel for them."""

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str | None]:
        return (
            (True, None)
            if methods.needs_no_kernel.get()
            else (False, "it is amdkern's, and computes nothing")
        )

    def process_weights_after_loading(self, layer: Any) -> None:
        raise NotImplementedError

    def apply_weights(self, *_: Any) -> Any:
        raise NotImplementedError


def _why_not(layer: Any) -> str | None:
    if is_requantization_source():
        return "the weights will be quantised again"
    if isinstance(layer, RoutedExperts):
        config = layer.moe_config
        return (
            "the user set --moe-backend"
            if config.moe_backend != "auto"
            else experts.why_not_experts(experts.QuantizedExperts, config)
        )
    return choices.for_quantized_linear() or gate.why_not_device(
        torch.get_default_device(), layer.params_dtype
    )


class _Config:
    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        theirs = partial(super().get_quant_method, layer, prefix)  # type: ignore[misc]
        if not isinstance(layer, (LinearBase, RoutedExperts)):
            return theirs()
        if reason := _why_not(layer):
            methods.logger.info_once("amdkern leaves quantised layers to vLLM: %s", reason)
            return theirs()
        refusal: BaseException | None = None
        try:
            method = theirs()
        except methods.REFUSALS as failure:
            refusal = failure
            with methods.with_no_kernel():
                method = theirs()
        if getattr(method, "experts_cls", True) is None:
            refusal = ValueError("no back end takes these experts")
        is_known = type(methods.scheme_of(method, layer)).__name__ in parameters.LAYOUTS
        if is_known and (refusal or not getattr(method, "is_monolithic", False)):  # which routes too
            ours = methods.ExpertsMethod if isinstance(layer, RoutedExperts) else methods.LinearMethod
            kind: Any = type(method)
            method.__class__ = methods.extended(ours, kind)
            method.refusal = refusal and refusal.with_traceback(None)
            return method
        return theirs() if refusal else method


def _extended(theirs: type) -> type:
    """It is a name in this module, since vLLM pickles its config for its workers."""
    globals()[theirs.__name__] = ours = type(theirs.__name__, (_Config, theirs), {"__module__": __name__})
    return ours


_CONFIGS = {
    name: ours
    for theirs, names in {
        fp8.Fp8Config: "fp8",
        compressed_tensors.CompressedTensorsConfig: "compressed-tensors",
        auto_awq.AutoAWQConfig: "awq awq_marlin auto_awq",
        auto_gptq.AutoGPTQConfig: "gptq gptq_marlin auto_gptq",
        mxfp4.Mxfp4Config: "mxfp4",
        mxfp4.GptOssMxfp4Config: "gpt_oss_mxfp4",
        quark.QuarkConfig: "quark",
        modelopt.ModelOptFp8Config: "modelopt",
        modelopt.ModelOptNvFp4Config: "modelopt_fp4",
        modelopt.ModelOptMxFp8Config: "modelopt_mxfp8 mxfp8",
        modelopt.ModelOptMixedPrecisionConfig: "modelopt_mixed",
    }.items()
    for ours in [_extended(theirs)]
    for name in names.split()
}


def patches() -> list[Patch]:
    experts.check_interface()
    choices.for_quantized_linear()  # whose settings must exist
    expect_complete(NoKernel)
    expect_parameters(quantization.QuantizationConfig.get_quant_method, "layer prefix")
    expect_parameters(LinearMethodBase.apply, "layer x bias")
    expect_parameters(
        FusedMoEMethodBase.apply, "layer x topk_weights topk_ids shared_experts shared_experts_input"
    )
    expect_parameters(
        make_unquantized_moe_kernel, "quant_config moe_config backend experts_cls routing_tables"
    )
    expect_parameters(
        FusedMoEKernel.apply,
        "hidden_states w1 w2 topk_weights topk_ids activation global_num_experts expert_map "
        "apply_router_weight_on_input shared_experts shared_experts_input",
    )
    taken = quantization._CUSTOMIZED_METHOD_TO_QUANT_CONFIG  # by other plugins
    return [
        partial(register_linear_kernel, NoKernel, current_platform._enum, "mp"),
        *(
            partial(quantization.register_quantization_config(name), ours)
            for name, ours in _CONFIGS.items()
            if name not in taken
        ),
    ]
