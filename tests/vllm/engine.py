"""One run of vLLM's engine. It needs a process of its own, in which standin.py has been imported."""

import multiprocessing
import os
import sys
from collections import Counter
from typing import NamedTuple

import torch

PROMPTS = (list(range(3, 43)), [5, 9, 200])
NEW_TOKENS = 8
# For norms and activations, where vLLM's fused ones need its extension.
TORCHS_OPERATORS = {
    "custom_ops": ["none"],
    "pass_config": {"fuse_norm_quant": False, "fuse_act_quant": False},
}


class Run(NamedTuple):
    tokens: list
    served: dict  # calls that reached amdkern's extension, by kind of layer
    loaded_a_graph: bool


def _install_amdkern(entry_points):
    """vLLM loads the plugin. Its experts decline the CPU platform, where vLLM's own are tuned."""
    sys.path.append(entry_points)
    from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEExpertsModular
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    for experts in FusedMoEExpertsModular.__subclasses__():
        if experts.__module__.startswith("amdkern."):
            experts._supports_current_device = staticmethod(lambda: True)


def _count_calls(vocabulary):
    served = Counter()
    if extension := sys.modules.get("amdkern._C"):
        gemm, moe, scaled = extension.wvsplitk_gemm, extension.moe_gemm, extension.scaled_gemm

        def counted_gemm(x, weight, *rest):
            served["head" if len(weight) == vocabulary else "linear"] += 1
            return gemm(x, weight, *rest)

        def counted_moe(*arguments):
            served["experts"] += 1
            return moe(*arguments)

        def counted_scaled(*arguments):
            served["quantised linear"] += 1
            return scaled(*arguments)

        extension.wvsplitk_gemm, extension.moe_gemm, extension.scaled_gemm = (
            counted_gemm,
            counted_moe,
            counted_scaled,
        )
    return served


class Counting:
    """An extension of vLLM's workers, which may each have a process."""

    def start_counting(self):
        self.served = _count_calls(self.model_config.get_vocab_size())

    def calls_served(self):
        return dict(self.served)


def with_plain_parameters():
    """As where a model or a loader has assigned a layer a new weight."""
    from vllm.model_executor.layers.linear import UnquantizedLinearMethod

    process = UnquantizedLinearMethod.process_weights_after_loading

    def process_plain(method, layer):
        layer.weight = torch.nn.Parameter(layer.weight.data, requires_grad=False)
        process(method, layer)

    UnquantizedLinearMethod.process_weights_after_loading = process_plain


def with_a_kernel_of_vllms():
    """For fp8 by row, and as slow as any."""
    from vllm.model_executor.kernels import linear
    from vllm.platforms import current_platform

    class Own(linear.FakeFp8LinearKernel):
        def process_weights_after_loading(self, layer):
            pass

        def apply_weights(self, layer, x, bias=None):
            return x @ (layer.weight.float() * layer.weight_scale.T).to(x.dtype)

    Own.executed_activation_key = classmethod(lambda cls, key: key)
    linear._POSSIBLE_FP8_KERNELS[current_platform._enum] = [Own]


def with_forked_ranks():
    """So that they have the stand-ins. They meet through gloo, as shared memory needs the CPU extension."""
    from vllm.v1.executor import multiproc_executor

    multiproc_executor.get_mp_context = lambda: multiprocessing.get_context("fork")


def with_packed_weights():
    """As in vLLM's builds for the CPU, which pack each linear layer's weight for oneDNN and empty it."""
    from vllm import _cpu_ops

    _cpu_ops._supports_onednn = True


def generate(
    model, entry_points, environment, prepare, compilation=None, prompts=PROMPTS, dtype="float32", **options
):
    """With no `entry_points`, amdkern is not installed. `prepare` is None, or a `with_` function above."""
    from vllm import LLM, SamplingParams
    from vllm.compilation.counter import compilation_counter

    os.environ.update(environment)
    if entry_points:
        _install_amdkern(entry_points)
    else:
        sys.modules["amdkern"] = None
    if prepare:
        prepare()
    llm = LLM(
        model,
        skip_tokenizer_init=True,
        dtype=dtype,
        worker_extension_cls="engine.Counting",
        max_model_len=64,
        max_num_seqs=4,
        max_num_batched_tokens=64,
        kv_cache_memory_bytes=1 << 22,
        gpu_memory_utilization=0.01,
        kernel_config={"enable_jit_warmup": False},
        compilation_config=TORCHS_OPERATORS | (compilation or {}),
        **options,
    )
    llm.collective_rpc("start_counting")
    results = llm.generate(
        [{"prompt_token_ids": prompt} for prompt in prompts],
        SamplingParams(temperature=0, max_tokens=NEW_TOKENS, detokenize=False),
        use_tqdm=False,
    )
    tokens = [list(result.outputs[0].token_ids) for result in results]
    served, *of_other_ranks = llm.collective_rpc("calls_served")
    assert all(each == served for each in of_other_ranks)
    llm.llm_engine.engine_core.shutdown()
    return Run(tokens, served, compilation_counter.num_aot_artifacts_loaded > 0)


def tune(path, model, entry_points, environment, prepare, **options):
    """As docs/vllm.md has it."""
    os.environ.update(environment)
    import amdkern

    return str(amdkern.tune(lambda: generate(model, entry_points, environment, prepare, **options), path))
