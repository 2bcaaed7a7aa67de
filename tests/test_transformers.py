"""transformers' own models, small and with random weights, on `experts_implementation="amdkern"`."""

import importlib.util
from functools import partial

import amdkern
import pytest
import torch
from amdkern.nn import SERVED
from support.processes import need

SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
}
MODELS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 24},
    "gpt_oss": {"num_local_experts": 4},
}
ROUTES = torch.tensor([[0, 1], [3, 2], [1, 3]])


@pytest.fixture
def calls():
    need(importlib.util.find_spec("transformers"), "transformers")
    import amdkern.transformers

    amdkern.transformers.calls.clear()
    return amdkern.transformers.calls


def model_of(kind, device, dtype, **changes):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **SIZES, **MODELS[kind], **changes)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="amdkern")
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):  # they start as zeros
            parameter.data.normal_()
    return model.to(device, dtype).eval()


def logits_of(model, tokens, implementation):
    model.set_experts_implementation(implementation)
    return model(tokens).logits


@pytest.mark.parametrize("length", [1, 9])
@pytest.mark.parametrize("kind", MODELS)
def test_logits_are_those_of_the_eager_experts(backend, kind, length, calls):
    dtype, share = (torch.float16, 2**-7) if backend.is_gpu else (torch.float32, 2**-17)
    model, tokens = (
        model_of(kind, backend.device, dtype),
        torch.randint(50, (1, length), device=backend.device),
    )
    with torch.inference_mode():
        wanted, result = (logits_of(model, tokens, each).double() for each in ("eager", "amdkern"))
    assert calls == {SERVED: 2}
    assert (result - wanted).norm() < share * wanted.norm()


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_parameters_are_never_touched(kind, compiles, calls, tmp_path):
    import safetensors.torch

    experts = model_of(kind, "cpu", torch.bfloat16).model.layers[0].mlp.experts
    state, graphs = experts.state_dict(), []
    run = (
        torch.compile(experts, backend=lambda graph, _: graphs.append(graph.code) or graph)
        if compiles
        else experts
    )
    routed = torch.randn(3, 64).bfloat16(), ROUTES, torch.rand(3, 2).bfloat16()
    assert run(*routed).any()
    if compiles:
        assert "amdkern.moe_gemm" in "".join(graphs)
    else:
        assert calls == {SERVED: 1}
    safetensors.torch.save_file(experts.state_dict(), tmp_path / "experts.safetensors")
    for tensor in state.values():
        tensor.zero_()
    assert not run(*routed).any()


def test_transformers_serves_what_amdkern_cannot(calls):
    model, tokens = model_of("mixtral", "cpu", torch.float32, hidden_act="mish"), torch.randint(50, (1, 5))
    with torch.no_grad():
        torch.testing.assert_close(logits_of(model, tokens, "amdkern"), logits_of(model, tokens, "eager"))
    logits_of(model, tokens, "amdkern").sum().backward()
    assert calls == {"amdkern does not know the activation": 2, "the call needs gradients": 2}
    assert model.model.layers[0].mlp.experts.down_proj.grad.any()


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
@torch.no_grad()
def test_the_experts_compile_into_one_operator(kind, calls):
    graphs, experts = [], model_of(kind, "cpu", torch.float32).model.layers[0].mlp.experts
    compiled = torch.compile(experts, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    routed = torch.randn(3, 64), ROUTES, torch.rand(3, 2)
    torch.testing.assert_close(compiled(*routed), experts(*routed))
    assert "amdkern.moe_gemm" in graphs[0].code


def fp8_experts(intermediate, changes, **quantization):
    """As transformers makes them where there is a GPU, with random codes and scales."""
    import transformers
    from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

    model = model_of("qwen3_moe", "cpu", torch.float32)
    model.config.update({"moe_intermediate_size": intermediate, **changes})
    config = transformers.FineGrainedFP8Config()
    vars(config).update(quantization)
    experts = replace_with_fp8_linear(model, [], config).model.layers[0].mlp.experts.to_empty(device="cpu")
    for name, parameter in experts.named_parameters():
        values = (
            2.0 ** torch.randint(-4, 0, parameter.shape)
            if "scale" in name
            else torch.randn(parameter.shape) * 3
        )
        parameter.data.copy_(values.round() if parameter.dtype is torch.int8 else values)
    return experts


def plain_linear(experts, input, weight, scale, **_):
    """In place of transformers' kernel, which needs a GPU."""
    if weight.dtype is torch.int8:
        return input @ amdkern.dequantize_mx(weight.view(torch.uint8), scale, out_dtype=input.dtype).T
    rows, k = weight.shape
    height, width = experts.block_size or (rows, k)
    apart = 2 if len(scale) > -(-rows // height) else 1
    spread = [each.repeat_interleave(height, 0)[: rows // apart] for each in scale.float().chunk(apart)]
    return input @ (weight.float() * torch.cat(spread).repeat_interleave(width, 1)[:, :k]).T


def assert_served_rightly(experts, x, calls):
    routed = x, ROUTES, torch.rand(3, 2)
    result = experts(*routed)
    assert calls == {SERVED: 1}
    torch.compiler.reset()
    assert torch.equal(torch.compile(experts, backend="eager", fullgraph=True)(*routed), result)
    experts.config._experts_implementation, experts.linear = "eager", partial(plain_linear, experts)
    wanted = experts(*routed)
    assert (result - wanted).norm() < 2**-17 * wanted.norm()


@pytest.mark.parametrize(
    ("intermediate", "changes", "quantization"),
    [
        (128, {}, {}),
        (32, {}, {"scale_fmt": "ue8m0"}),
        (96, {"swiglu_limit": 2.0}, {"activation_scheme": "static"}),
        (160, {"swiglu_limit": 2.0, "swiglu_alpha": 1.5}, {}),
        (32, {}, {"weight_block_size": None}),
        (32, {}, {"expert_dtype": "fp4", "scale_fmt": "ue8m0"}),
    ],
)
@torch.no_grad()
def test_fp8_experts_are_served(intermediate, changes, quantization, calls):
    assert_served_rightly(fp8_experts(intermediate, changes, **quantization), torch.randn(3, 64), calls)


@pytest.mark.parametrize(
    "attributes", [{"limit": 0.5, "limit_after_act": True}, {"gate_softcap": 0.5, "up_softcap": 2.0}]
)
@torch.no_grad()
def test_fp8_experts_that_limit_late_or_cap_softly_are_served(attributes, calls):
    experts = fp8_experts(32, {})
    vars(experts).update(attributes)
    assert_served_rightly(experts, 4 * torch.randn(3, 64), calls)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"block_size": (32, 32)}, "the scales' blocks are not 128 x 128"),
        (
            {"limit": 2.0, "limit_after_act": True, "act_fn": torch.nn.Mish()},
            "amdkern does not know the activation",
        ),
    ],
)
@torch.no_grad()
def test_other_fp8_experts_go_to_transformers_fp8_code(attributes, reason, calls, monkeypatch):
    from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS

    monkeypatch.setitem(ALL_FP8_EXPERTS_FUNCTIONS._global_mapping, "grouped_mm", lambda *_: "theirs")
    experts = fp8_experts(32, {})
    vars(experts).update(attributes)
    assert experts(torch.randn(3, 64), ROUTES, torch.rand(3, 2)) == "theirs"
    assert calls == {reason: 1}


@torch.no_grad()
def test_t5_cannot_feed_a_quant_linear_its_own_codes_type(calls):
    import transformers

    block = transformers.models.t5.modeling_t5.T5DenseActDense(transformers.T5Config(d_model=32, d_ff=64))
    block.wo = amdkern.nn.QuantLinear.from_linear(block.wo, "mxfp4")
    with pytest.raises(TypeError, match=r"input is torch\.uint8"):
        block(torch.randn(2, 32))
