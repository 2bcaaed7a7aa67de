"""Importing this lets vLLM's engine run on its CPU platform, and compile there as it does on a GPU.

It imports what a run needs, so that forked runs start quickly. It loads no plugin, and not amdkern.
"""

import gc
import importlib

import cpu_operators
import torch
from vllm import ModelRegistry, _cpu_ops, _custom_ops
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.model_executor.determinism import batch_invariant
from vllm.model_executor.layers.fused_moe.experts import cpu_moe
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.models.gpt_oss import GptOssForCausalLM
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM
from vllm.platforms import CpuArchEnum
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

SLOW_IMPORTS = (
    "compressed_tensors",
    "torch._inductor.compile_fx",
    "vllm.compilation.backends",
    "vllm.entrypoints.common.cli_args",
    "vllm.entrypoints.llm",
    "vllm.v1.worker.cpu_worker",
)


def _supply_operators():
    for name, function in vars(cpu_operators).items():
        for module in (_cpu_ops, _custom_ops, cpu_moe):
            if getattr(function, "__module__", None) == cpu_operators.__name__ and hasattr(module, name):
                setattr(module, name, function)
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    CPUAttentionBackend.supports_batch_invariance = classmethod(
        lambda cls: True
    )  # it takes a request at a time
    batch_invariant.init_batch_invariance = lambda: None  # which would give torch's operators Triton kernels
    CpuPlatform.get_cpu_architecture = classmethod(lambda cls: CpuArchEnum.OTHER)  # x86 would need Triton


def _compile_as_on_a_gpu():
    """The CPU platform turns off vLLM's piecewise compiler and its cache, and traces into expert layers."""
    update = CpuPlatform.check_and_update_config

    def keep_the_compiler(cls, config):
        compilation = config.compilation_config
        mode, backend = compilation.mode, compilation.backend
        update(config)
        compilation.mode, compilation.backend, compilation.compile_sizes = mode, backend, []

    CpuPlatform.check_and_update_config = classmethod(keep_the_compiler)
    MoERunner._select_forward = lambda self: torch.ops.vllm.moe_forward
    FixFunctionalizationPass.__call__ = lambda self, graph: None  # it names operators of the CUDA extension


_supply_operators()
_compile_as_on_a_gpu()
for model in (Qwen3MoeForCausalLM, GptOssForCausalLM):
    ModelRegistry.register_model(model.__name__, model)  # or a new process would inspect it
for name in SLOW_IMPORTS:
    importlib.import_module(name)
gc.freeze()  # vLLM collects often
