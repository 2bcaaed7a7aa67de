"""transformers' own models, small and with random weights, on `experts_implementation="amdkern"`."""

import importlib.util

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
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with torch.inference_mode():
        wanted, result = (logits_of(model, tokens, each).double() for each in ("eager", "amdkern"))
    assert calls == {SERVED: 2}
    assert (result - wanted).norm() < share * wanted.norm()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(parameter.is_inference() for parameter in model.parameters())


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
    routed = torch.randn(3, 64), torch.tensor([[0, 1], [3, 2], [1, 3]]), torch.rand(3, 2)
    torch.testing.assert_close(compiled(*routed), experts(*routed))
    assert "amdkern.moe_gemm" in graphs[0].code
