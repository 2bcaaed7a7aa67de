"""The plugin, inside vLLM's own layers. With no GPU, vLLM has no platform, and its tensors are on the CPU."""

import copy
import dataclasses
import inspect
import logging
import pickle
import typing

import amdkern.vllm
import pytest
import torch
import torch.nn.functional as F
import vllm
from amdkern import _C
from amdkern._vllm import compile_cache, parameters, plugin
from amdkern._vllm import experts as our_experts
from amdkern._vllm import linear as our_linear
from amdkern._vllm import quantized as our_quantized
from support.checkpoints import KINDS
from vllm import _custom_ops, distributed, envs
from vllm._aiter_ops import rocm_aiter_ops
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.config.parallel import All2AllBackend
from vllm.forward_context import set_forward_context
from vllm.model_executor.kernels import linear as kernels
from vllm.model_executor.layers import linear, quantization, utils, vocab_parallel_embedding
from vllm.model_executor.layers.fused_moe import FusedMoEFactory, config, fused_moe
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.platforms import current_platform
from vllm.v1.worker.workspace import init_workspace_manager

E, H, I = 4, 128, 64  # noqa: E741


@pytest.fixture(scope="module", autouse=True)
def engine(tmp_path_factory):
    settings = VllmConfig(device_config=DeviceConfig("cpu"))
    with set_current_vllm_config(settings), torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.accelerator, "empty_cache", lambda: None)  # which fails where there is none
        store = tmp_path_factory.mktemp("ranks") / "store"
        distributed.init_distributed_environment(1, 0, f"file://{store}", 0, backend="gloo")
        distributed.initialize_model_parallel(1, 1)
        init_workspace_manager(torch.device("cpu"))
        yield settings


@pytest.fixture
def log(caplog):
    plugin.logger.addHandler(caplog.handler)
    caplog.set_level(logging.INFO, plugin.logger.name)
    yield caplog
    plugin.logger.removeHandler(caplog.handler)


@pytest.fixture
def served(monkeypatch):
    """The extension's functions that were called."""
    plugin.register()
    names = []
    for name in ("wvsplitk_gemm", "moe_gemm", "scaled_gemm"):
        real = getattr(_C, name)
        monkeypatch.setattr(_C, name, lambda *args, name=name, real=real: names.append(name) or real(*args))
    return names


@pytest.fixture
def applied(monkeypatch):
    """The parts that a fresh start of the plugin would install, which it then does not."""
    parts = []
    for module in (our_linear, our_experts, our_quantized):
        real = module.patches
        monkeypatch.setattr(
            module, "patches", lambda real=real, module=module: real() and [lambda: parts.append(module)]
        )
    monkeypatch.setattr(compile_cache, "patch", lambda: lambda: None)
    return parts


def test_an_older_release_is_left_alone(monkeypatch, log, applied):
    monkeypatch.setattr(vllm, "__version__", "0.9.2")
    plugin.register.__wrapped__()
    assert "amdkern changes nothing: it is for vLLM 0.35 and 0.36 or later, and this is 0.9.2" in log.text
    assert not applied


def test_a_newer_release_is_checked_and_served(monkeypatch, log, applied):
    monkeypatch.setattr(vllm, "__version__", "0.350.1")
    plugin.register.__wrapped__()
    assert "checks what it relies on in 0.350.1" in log.text
    assert applied == [our_linear, our_experts, our_quantized]


def test_only_the_part_that_vllm_has_changed_stands_down(monkeypatch, log, applied):
    monkeypatch.delattr(our_experts.unquantized_fused_moe_method, "select_unquantized_moe_backend")
    monkeypatch.setattr(linear.LinearMethodBase, "apply", lambda self, layer, x, bias, residual: None)
    plugin.register.__wrapped__()
    assert "amdkern leaves unquantised expert layers to vLLM" in log.text
    assert "takes layer, x, bias, residual, and not layer, x, bias" in log.text
    assert applied == [our_linear]


@pytest.mark.parametrize("name", amdkern.vllm.__all__)
def test_a_signature_is_vllms(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, getattr(each.default, "value", each.default)) for each in found]

    assert parameters(amdkern.vllm) == parameters(fused_moe if name == "fused_experts" else _custom_ops)


def filled(layer):
    for parameter in layer.parameters():
        parameter.data.normal_(std=0.1)
    return layer


LINEARS = {
    "replicated": lambda: linear.ReplicatedLinear(H, 48),
    "merged": lambda: linear.MergedColumnParallelLinear(H, [24, 24]),
    "qkv": lambda: linear.QKVParallelLinear(H, 8, 4, 2, bias=False),
    "row": lambda: linear.RowParallelLinear(H, 48),
}


@pytest.mark.parametrize("kind", LINEARS)
def test_a_linear_layer_decodes_on_amdkern_and_prefills_on_vllm(served, kind):
    layer = filled(LINEARS[kind]())
    layer.quant_method.process_weights_after_loading(layer)
    for tokens in (7, 40):
        x = torch.randn(tokens, H)
        torch.testing.assert_close(layer(x)[0], F.linear(x, layer.weight, layer.bias))
    assert served == ["wvsplitk_gemm"]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)


def eager(function):
    return function


def head():
    return vocab_parallel_embedding.ParallelLMHead(64, H, bias=True)


@pytest.mark.parametrize("make", [LINEARS["replicated"], head], ids=["linear", "head"])
@pytest.mark.parametrize("mode", [eager, compiled])
def test_a_layer_chooses_as_it_runs(served, make, mode):
    layer = filled(make())
    product = mode(lambda x: layer.quant_method.apply(layer, x, layer.bias))
    for tokens in (40, 7, 3):
        x = torch.randn(tokens, H)
        torch.testing.assert_close(product(x), F.linear(x, layer.weight, layer.bias))
    assert served == ["wvsplitk_gemm"] * 2


@pytest.mark.parametrize("make", [LINEARS["replicated"], head], ids=["linear", "head"])
def test_a_setting_keeps_vllms_gemm(served, monkeypatch, make):
    monkeypatch.setenv("VLLM_SKINNY_GEMM_MAX_WEIGHT_BYTES", "1")
    layer, x = filled(make()), torch.randn(2, H)
    assert torch.equal(layer.quant_method.apply(layer, x), F.linear(x, layer.weight))
    assert not served


def test_the_log_names_the_setting(served, monkeypatch, log):
    monkeypatch.setenv("VLLM_ROCM_USE_SKINNY_GEMM", "0")
    head()
    assert "amdkern leaves linear layers to vLLM: the user set VLLM_ROCM_USE_SKINNY_GEMM=0" in log.text


def route(hidden_states, gating_output, topk, renormalize):
    weights, ids = gating_output.softmax(-1).topk(topk)
    return weights, ids.int()


def by_tokens(x, w1, w2, weights, ids, activate, b1=None, b2=None):
    def expert(row, index):
        hidden = activate(F.linear(row, w1[index], None if b1 is None else b1[index]))
        return F.linear(hidden, w2[index], None if b2 is None else b2[index])

    routes = zip(x, weights, ids, strict=True)
    return torch.stack(
        [sum(w * expert(row, i) for w, i in zip(ws, chosen, strict=True)) for row, ws, chosen in routes]
    )


def swiglu(row):
    return F.silu(row[: len(row) // 2]) * row[len(row) // 2 :]


def clamped_swiglu(row):
    gate, up = row[::2].clamp(max=7), row[1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


@pytest.mark.parametrize(
    ("options", "activate"),
    [
        ({}, swiglu),
        ({"activation": "swigluoai", "has_bias": True}, clamped_swiglu),
        ({"activation": "gelu"}, lambda row: F.gelu(row[:I]) * row[I:]),
        (
            {"activation": "swiglustep", "swiglu_limit": 0.25},
            lambda row: F.silu(row[:I]).clamp(max=0.25) * row[I:].clamp(-0.25, 0.25),
        ),
        (
            {"activation": "situ", "activation_situ_beta": 0.5, "activation_situ_linear_beta": 2.0},
            lambda row: (2 * row[:I]).tanh() * row[:I].sigmoid() * (row[I:] / 2).tanh(),
        ),
        ({"apply_router_weight_on_input": True}, swiglu),
    ],
    ids=["silu", "gpt-oss", "gelu", "swiglustep", "situ", "weights on the input"],
)
def test_an_expert_layer_runs_on_amdkern(served, engine, options, activate, request):
    weighs_input = "apply_router_weight_on_input" in options
    top_k = 1 if weighs_input else 2
    layer = filled(
        FusedMoEFactory(E, top_k, H, I, prefix=request.node.name, custom_routing_function=route, **options)
    )
    experts = layer.routed_experts
    experts.quant_method.process_weights_after_loading(experts)
    x, logits = torch.randn(5, H), torch.randn(5, E)
    weights, ids = route(x, logits, top_k, False)
    inputs, weights = (x * weights, torch.ones_like(weights)) if weighs_input else (x, weights)
    biases = (getattr(experts, name, None) for name in ("w13_bias", "w2_bias"))
    wanted = by_tokens(inputs, experts.w13_weight, experts.w2_weight, weights, ids, activate, *biases)
    with set_forward_context(None, engine, num_tokens=len(x)):
        torch.testing.assert_close(layer(x, logits), wanted)
    assert served == ["moe_gemm"]


@pytest.fixture
def experts(served, request):
    layer = filled(FusedMoEFactory(E, 2, H, I, prefix=request.node.name, swiglu_limit=100.0)).routed_experts
    layer.quant_method.process_weights_after_loading(layer)
    return layer


@pytest.mark.parametrize("mode", [eager, compiled])
def test_unused_rows_are_skipped(experts, mode):
    """As an all-to-all leaves them: their ids are -1, or another rank's, and all else is stale."""
    x, w1, w2 = torch.randn(6, H), experts.w13_weight, experts.w2_weight
    weights, ids = route(x, torch.randn(6, E), 2, False)
    wanted = F.pad(by_tokens(x, w1, w2, weights, ids, swiglu)[:4], (0, 0, 0, 2))
    x[4:], weights[4:], ids[4], ids[5] = torch.nan, torch.nan, -1, 2 * E - 1
    expert_map, output = torch.tensor([*range(E), *[-1] * E], dtype=torch.int32), torch.ones_like(x)
    apply = mode(experts.quant_method.moe_kernel.fused_experts.apply)
    apply(output, x, w1, w2, weights, ids, MoEActivation.SILU, expert_map, False)
    torch.testing.assert_close(output, wanted)


def is_ours(moe_config):
    _, chosen = our_experts._select_experts(lambda moe_config: (None, None), moe_config)
    return chosen is our_experts.AmdkernExperts


def test_the_all_to_all_back_ends_that_are_served(experts, monkeypatch):
    monkeypatch.setattr(rocm_aiter_ops, "is_fused_moe_enabled", lambda: True)  # vLLM demands it of MoRI v1

    def on_two_ranks(backend, mori_ep_v2=False):
        alone = experts.moe_config
        ranks = {"dp_size": 2, "ep_size": 2, "use_ep": True, "all2all_backend": backend}
        parallel = dataclasses.replace(alone.moe_parallel_config, **ranks, mori_ep_v2=mori_ep_v2)
        return dataclasses.replace(alone, moe_parallel_config=parallel)

    assert on_two_ranks("mori").use_mori_epv1_kernels
    assert is_ours(on_two_ranks("mori", mori_ep_v2=True))
    assert {backend for backend in typing.get_args(All2AllBackend) if is_ours(on_two_ranks(backend))} == {
        "allgather_reducescatter",
        "deepep_high_throughput",
        "deepep_v2",
        "flashinfer_all2allv",
        "flashinfer_nvlink_two_sided",
    }


@pytest.mark.parametrize("setting", ["VLLM_TRITON_USE_TD", "VLLM_TUNED_CONFIG_FOLDER"])
def test_a_setting_keeps_vllms_experts(experts, monkeypatch, setting):
    assert is_ours(experts.moe_config)
    monkeypatch.setenv(setting, "1")
    assert not is_ours(experts.moe_config)


def test_a_named_back_end_keeps_vllms_experts(experts):
    assert not is_ours(dataclasses.replace(experts.moe_config, moe_backend="triton"))


@pytest.mark.parametrize(
    "setting", ["AMDKERN_HOST_TENSORS", "AMDKERN_HIP_LIBRARY", "VLLM_TUNED_CONFIG_FOLDER"]
)
def test_a_setting_that_can_change_a_graph_changes_the_caches_key(served, monkeypatch, setting):
    before = envs.compile_factors()
    monkeypatch.setenv(setting, "another")
    assert envs.compile_factors() != before


@pytest.mark.parametrize("name", ["nn.py", "_C.abi3.so"])
def test_another_build_changes_the_caches_key(served, monkeypatch, tmp_path, name):
    monkeypatch.setattr(compile_cache, "_PACKAGE", tmp_path)
    (tmp_path / name).write_text("one")
    before = envs.compile_factors()
    (tmp_path / name).write_text("two")
    assert envs.compile_factors() != before


@pytest.mark.parametrize("mode", [eager, compiled])
@pytest.mark.parametrize("make", [config.fp8_w8a8_moe_quant_config, config.fp8_w8a16_moe_quant_config])
def test_blocks_of_scales_do_not_restart_at_the_up_rows(mode, make):
    """With 96 gate rows, blocks that did restart would have scales of the same shape, and give 1536."""
    w1, w2 = (torch.ones(shape, dtype=torch.float8_e4m3fn) for shape in ((1, 192, H), (1, H, 96)))
    scales = make(torch.tensor([[[1 / 8], [1 / 128]]]), torch.ones(1, 1, 1), block_shape=[128, 128])
    x, weights, ids = torch.ones(1, H).bfloat16(), torch.ones(1, 1), torch.zeros(1, 1, dtype=torch.int32)
    result = mode(amdkern.vllm.fused_experts)(x, w1, w2, weights, ids, quant_config=scales)
    assert result.tolist() == [[16 * (32 * 16 + 64 * 1)] * H]


@pytest.mark.parametrize("shape", [(E,), (E, 1, 1), (E, H, 1)], ids=str)
def test_scales_by_tensor_and_by_row(shape):
    x, (weights, ids) = torch.randn(5, H), route(None, torch.randn(5, E), 2, False)
    codes = [torch.randn(E, H, k).to(torch.float8_e4m3fn) for k in (H, I)]
    scales = [torch.rand(shape) / 10 for _ in codes]
    w1, w2 = (each.float() * scale.view(E, -1, 1) for each, scale in zip(codes, scales, strict=True))
    quant_config = config.fp8_w8a16_moe_quant_config(*scales)
    result = amdkern.vllm.fused_experts(x, *codes, weights, ids, quant_config=quant_config)
    torch.testing.assert_close(result, by_tokens(x, w1, w2, weights, ids, swiglu))


@pytest.mark.parametrize("mode", [eager, compiled])
def test_fused_experts_reads_vllms_quant_configs(mode):
    fused_experts = mode(amdkern.vllm.fused_experts)
    x, w1, w2 = torch.randn(5, H), torch.randn(E, 2 * H, H) / 10, torch.randn(E, H, H) / 10
    weights, ids = route(x, torch.randn(5, E), 2, False)
    wanted = by_tokens(x, w1, w2, weights, ids, swiglu)
    plain = fused_experts(x, w1, w2, weights, ids, MoEActivation.SILU)
    torch.testing.assert_close(plain, wanted)
    (q1, s1), (q2, s2) = (amdkern.quantize_block(each, (128, 128)) for each in (w1, w2))
    for make, quantizes in (
        (config.fp8_w8a8_moe_quant_config, True),
        (config.fp8_w8a16_moe_quant_config, False),
    ):
        result = fused_experts(x, q1, q2, weights, ids, quant_config=make(s1, s2, block_shape=[128, 128]))
        scales = {"w1_scale": s1, "w2_scale": s2}
        assert torch.equal(
            result, amdkern.moe_gemm(x, q1, q2, weights, ids, **scales, quantize_activations=quantizes)
        )
    with pytest.raises(ValueError, match="but must be unquantised, or fp8"):
        amdkern.vllm.fused_experts(
            x, q1, q2, weights, ids, quant_config=config.int8_w8a8_moe_quant_config(s1, s2, None, None)
        )


def quantized_config(kind):
    name = KINDS[kind][1]["quant_method"]
    return pickle.loads(
        pickle.dumps(quantization.get_quantization_config(name).from_config(copy.deepcopy(KINDS[kind][1])))
    )


@pytest.mark.parametrize("named", ["auto", "emulation"])
def test_amdkern_takes_the_place_of_rocms_emulation_unless_it_was_asked_for(
    served, engine, monkeypatch, log, named
):
    monkeypatch.setitem(
        kernels._POSSIBLE_MXFP8_KERNELS, current_platform._enum, [kernels.EmulationMxfp8LinearKernel]
    )
    monkeypatch.setattr(engine.kernel_config, "linear_backend", named)
    layer = linear.MergedColumnParallelLinear(
        H, [32, 32], quant_config=quantized_config("mxfp8"), params_dtype=torch.bfloat16, prefix="up"
    )
    x = torch.randn(40, H).bfloat16()
    for _ in range(2):  # the second time as when an engine is given new weights
        weight = amdkern.quantize(torch.randn(64, H), "mxfp8")
        layer.weight.data, layer.weight_scale.data = weight.data.clone(), weight.scale.clone()
        layer.bias.data.normal_()
        layer.quant_method.process_weights_after_loading(layer)
        if named == "emulation":
            assert not hasattr(layer.quant_method, "theirs")
            return
        assert torch.equal(layer(x)[0], amdkern.linear(x, weight, layer.bias.data))
    assert "amdkern serves layers of CompressedTensorsW8A8Mxfp8: vLLM would emulate them" in log.text
    assert served == ["scaled_gemm"] * 4


@pytest.mark.parametrize("has_zeros", [False, True])
def test_experts_that_vllm_repacks_as_it_loads_them(has_zeros):
    """AWQ and GPTQ on ROCm, where Marlin takes no layer."""
    weight = amdkern.quantize(torch.randn(E, 2 * I, H), "int4", block=(1, 32))
    weight = weight if has_zeros else dataclasses.replace(weight, zero=None)
    zeros = weight.zero[:, ::2] | weight.zero[:, 1::2] << 4 if has_zeros else torch.empty(0)
    given = {"qweight": weight.data, "scales": weight.scale, "qzeros": zeros}
    read = parameters.experts(given, {"quant_method": "compressed-tensors"}, [I, I], H)
    assert torch.equal(amdkern.dequantize(read), amdkern.dequantize(weight))


def test_a_gpus_invariant_linear_layers_come_to_amdkern(served, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    for module in (linear, vocab_parallel_embedding):
        monkeypatch.setattr(module, "dispatch_unquantized_gemm", utils.dispatch_unquantized_gemm)
    *_, for_layers, _ = our_linear.patches()
    x, weight = torch.randn(2, H), torch.randn(8, H)
    assert for_layers.args[:2] == (linear, "linear_batch_invariant")
    torch.testing.assert_close(for_layers.args[2](x, weight, None), F.linear(x, weight))
    assert served == ["wvsplitk_gemm"]
