"""The plugin, inside vLLM's own layers. With no GPU, vLLM has no platform, and its tensors are on the CPU."""

import inspect
import logging

import amdkern.vllm
import pytest
import torch
import torch.nn.functional as F
import vllm
from amdkern import _C, _vllm_layers, _vllm_plugin
from vllm import _custom_ops, distributed
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import linear, utils, vocab_parallel_embedding
from vllm.model_executor.layers.fused_moe import FusedMoEFactory, config, fused_moe
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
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
    _vllm_plugin.logger.addHandler(caplog.handler)
    caplog.handler.setLevel(logging.DEBUG)
    yield caplog
    _vllm_plugin.logger.removeHandler(caplog.handler)


@pytest.fixture
def served(monkeypatch):
    """The extension's functions that were called."""
    _vllm_plugin.register()
    names = []
    for name in ("wvsplitk_gemm", "moe_gemm"):
        real = getattr(_C, name)
        monkeypatch.setattr(_C, name, lambda *args, name=name, real=real: names.append(name) or real(*args))
    return names


def test_an_unknown_release_is_left_alone(monkeypatch, log):
    monkeypatch.setattr(vllm, "__version__", "0.350.1")
    _vllm_plugin.register.__wrapped__()
    assert "amdkern changes nothing: it knows vLLM 0.35, and this is 0.350.1" in log.text
    assert linear.dispatch_unquantized_gemm is utils.dispatch_unquantized_gemm


def test_a_release_that_lacks_a_name_is_left_alone(monkeypatch, log):
    monkeypatch.delattr(_vllm_layers.unquantized_fused_moe_method, "select_unquantized_moe_backend")
    _vllm_plugin.register.__wrapped__()
    assert "amdkern changes nothing" in log.text
    assert linear.dispatch_unquantized_gemm is utils.dispatch_unquantized_gemm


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


def test_a_compiled_layer_chooses_as_it_runs(served):
    layer = filled(LINEARS["replicated"]())
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (40, 7, 3):
        x = torch.randn(tokens, H)
        torch.testing.assert_close(compiled(x)[0], F.linear(x, layer.weight, layer.bias))
    assert served == ["wvsplitk_gemm"] * 2


def test_the_vocabularys_product(served):
    head, x = filled(vocab_parallel_embedding.ParallelLMHead(64, H)), torch.randn(2, H)
    torch.testing.assert_close(head.quant_method.apply(head, x), F.linear(x, head.weight))
    assert served == ["wvsplitk_gemm"]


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
        ({"apply_router_weight_on_input": True}, swiglu),
    ],
    ids=["silu", "gpt-oss", "gelu", "weights on the input"],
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


def test_fused_experts_reads_vllms_quant_configs():
    x, w1, w2 = torch.randn(5, H), torch.randn(E, 2 * H, H) / 10, torch.randn(E, H, H) / 10
    weights, ids = route(x, torch.randn(5, E), 2, False)
    wanted = by_tokens(x, w1, w2, weights, ids, swiglu)
    plain = amdkern.vllm.fused_experts(x, w1, w2, weights, ids, MoEActivation.SILU)
    torch.testing.assert_close(plain, wanted)
    (q1, s1), (q2, s2) = (amdkern.quantize_block(each, (128, 128)) for each in (w1, w2))
    for make, quantizes in (
        (config.fp8_w8a8_moe_quant_config, True),
        (config.fp8_w8a16_moe_quant_config, False),
    ):
        result = amdkern.vllm.fused_experts(
            x, q1, q2, weights, ids, quant_config=make(s1, s2, block_shape=[128, 128])
        )
        scales = {"w1_scale": s1, "w2_scale": s2}
        assert torch.equal(
            result, amdkern.moe_gemm(x, q1, q2, weights, ids, **scales, quantize_activations=quantizes)
        )
    with pytest.raises(ValueError, match="but must be unquantised, or fp8"):
        amdkern.vllm.fused_experts(
            x, q1, q2, weights, ids, quant_config=config.int8_w8a8_moe_quant_config(s1, s2, None, None)
        )
