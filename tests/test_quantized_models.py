"""quantize=, in load() and in replace(): what is quantised, what reads its weights, and what is saved."""

import copy
import json

import amdkern
import pytest
import torch
import torch.nn.functional as F
from amdkern.nn import SERVED, QuantLinear, calls, replace
from support.checkpoints import random_model
from support.processes import library, need, succeeds

from buildlib.tables import ROOT

TOKENS = torch.tensor([[5, 17, 80, 3, 41, 9]])
FORMATS = "int4", "int8", "fp8", "mxfp4", "mxfp8", "nvfp4"


def error_of(result, wanted):
    return float((result.float() - wanted.float()).norm() / wanted.float().norm())


def twin_of(original, model):
    """The original, with the values of the model's weights."""
    twin = copy.deepcopy(original)
    for name, parameter in twin.named_parameters():
        path, _, own = name.rpartition(".")
        parameter.data = getattr(model.get_submodule(path), own).clone()
    return twin


WITHOUT_AMDKERN = """
import sys, torch
sys.path += sys.argv[1:3]
sys.modules["amdkern"] = None
import transformers
with torch.no_grad():
    for folder in sys.argv[3:]:
        model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(found.values()), (folder, found)
        tokens, wanted = torch.load(f"{folder}/logits.pt")
        error = (model(tokens).logits - wanted).float().norm() / wanted.float().norm()
        assert error < 2**-5, (folder, error)
"""


@pytest.mark.long
@torch.no_grad()
def test_what_is_saved_loads_with_the_same_bits_and_without_amdkern(tmp_path):
    sites = ROOT / "build/compressed-tensors", ROOT / "build/vllm"  # which has what the first imports
    need(all(site.exists() for site in sites), "compressed-tensors, from `make test`")
    cases = [
        *(("llama", format) for format in FORMATS),
        *(("qwen3_moe", format) for format in FORMATS[:-2]),
        ("mixtral", "int4"),
    ]
    for architecture, format in cases:
        random_model(architecture).save_pretrained(tmp_path / "plain")
        folder = tmp_path / f"{architecture}-{format}"
        model = amdkern.transformers.load(tmp_path / "plain", quantize=format)
        logits = model(TOKENS).logits
        model.save_pretrained(folder)
        assert (folder / "model.safetensors").stat().st_size < 0.65 * (
            tmp_path / "plain/model.safetensors"
        ).stat().st_size
        assert torch.equal(amdkern.transformers.load(folder)(TOKENS).logits, logits), folder
        torch.save((TOKENS, logits), folder / "logits.pt")
    succeeds("-c", WITHOUT_AMDKERN, *sites, *tmp_path.glob("*-*"))


@pytest.mark.parametrize("format", FORMATS[-2:])
@torch.no_grad()
def test_experts_that_transformers_would_misread_are_saved_as_values(format, tmp_path):
    model = replace(random_model("qwen3_moe"), quantize=format)
    model.save_pretrained(tmp_path)
    ours, again = (each.model.layers[1].mlp.experts for each in (model, amdkern.transformers.load(tmp_path)))
    assert type(again.down_proj) is torch.nn.Parameter
    assert torch.equal(again.down_proj, ours.down_proj)


@pytest.mark.parametrize("architecture", ["qwen3_moe", "gpt_oss"])
@torch.no_grad()
def test_load_and_replace_quantise_alike(backend, architecture, tmp_path, capsys):
    original = random_model(architecture)
    original.save_pretrained(tmp_path / "plain")
    loaded, tokens = (
        amdkern.transformers.load(tmp_path / "plain", quantize="int4", device_map=backend.device),
        TOKENS.to(backend.device),
    )
    replaced = replace(
        library("transformers").AutoModelForCausalLM.from_pretrained(tmp_path / "plain").to(backend.device),
        quantize="int4",
    )
    assert "Quantising to int4" in capsys.readouterr().err
    logits = loaded(tokens).logits
    assert torch.equal(replaced(tokens).logits, logits)
    assert set(calls(loaded)) == set(calls(replaced)) == {SERVED}
    assert type(loaded.lm_head) is amdkern.nn.Linear
    experts, plain = (each.model.layers[1].mlp.experts for each in (loaded, original))
    assert 0.05 < error_of(experts.down_proj.cpu(), plain.down_proj) < 0.13
    replaced.save_pretrained(tmp_path / "saved")
    assert (
        json.loads((tmp_path / "saved/config.json").read_text())["quantization_config"]["format"]
        == "pack-quantized"
    )
    again = amdkern.transformers.load(tmp_path / "saved", device_map=backend.device)
    assert error_of(again(tokens).logits, logits) <= (architecture == "gpt_oss") * 2**-5


READERS = {
    "t5": {"d_model": 64, "d_ff": 96, "d_kv": 16, "num_layers": 1, "num_heads": 4},
    "mamba": {"hidden_size": 64, "num_hidden_layers": 1, "time_step_rank": 32},
    "gpt2": {"n_embd": 64, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
    "falcon": {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2},
}


@pytest.mark.parametrize("architecture", READERS)
@torch.no_grad()
def test_models_that_read_a_layers_weight(architecture, tmp_path):
    transformers = library("transformers")
    config = transformers.AutoConfig.for_model(architecture, vocab_size=96, **READERS[architecture])
    kind = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    original, inputs = (
        kind.from_config(config).eval(),
        {"decoder_input_ids": TOKENS} if config.is_encoder_decoder else {},
    )
    original.save_pretrained(tmp_path / "plain")
    model = amdkern.transformers.load(tmp_path / "plain", quantize="int4")
    logits = model(TOKENS, **inputs).logits
    assert error_of(logits, twin_of(original, model)(TOKENS, **inputs).logits) < 2**-16
    assert error_of(logits, original(TOKENS, **inputs).logits) > 2**-12
    assert calls(model).keys() == {SERVED} and calls(model)[SERVED] >= 4
    model.save_pretrained(tmp_path / "saved")
    assert error_of(amdkern.transformers.load(tmp_path / "saved")(TOKENS, **inputs).logits, logits) < 2**-16


@torch.no_grad()
def test_torchs_own_encoder_layer_and_what_stays_16_bit():
    original = torch.nn.TransformerEncoderLayer(64, 2, 96, batch_first=True).eval()
    model, x = replace(copy.deepcopy(original), quantize="int4"), torch.randn(1, 3, 64)
    assert error_of(model(x), twin_of(original, model)(x)) < 2**-16
    assert calls(model) == {SERVED: 2}
    stack = torch.nn.Sequential(*(torch.nn.Linear(k, 32) for k in (64, 64, 40, 64)))
    stack[1].weight = stack[0].weight
    assert [isinstance(each, QuantLinear) for each in replace(stack, quantize="int8")] == [
        False,
        False,
        False,
        True,
    ]
    with pytest.raises(ValueError, match="quantised already"):
        replace(stack, quantize="int4")
    with pytest.warns(RuntimeWarning, match="nothing was quantised"):
        replace(torch.nn.Linear(40, 8), quantize="int4")


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.mul_(2),
        lambda weight: weight.data.add_(1),
        lambda weight: weight.T.zero_(),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: setattr(weight, "data", torch.zeros(8, 64)),
        lambda weight: torch.add(torch.zeros(8, 64), 1, out=weight),
        torch.nn.init.normal_,
    ],
)
@torch.no_grad()
def test_a_change_to_a_quantised_weight_is_refused_and_not_lost(change):
    with pytest.raises(RuntimeError, match="a quantised weight cannot be changed"):
        change(replace(torch.nn.Linear(64, 8), quantize="int4").weight)


def test_the_weight_follows_the_layers_type_and_takes_no_memory():
    layer = replace(torch.nn.Linear(64, 8), quantize="int4").half()
    assert (layer.weight.dtype, layer.weight.shape, layer.weight_scale.dtype) == (
        torch.float16,
        (8, 64),
        torch.float32,
    )
    assert list(layer.state_dict()) == ["bias", "weight_codes", "weight_scale", "weight_zero"]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        x = torch.randn(2, 3, 64).half().requires_grad_()
        layer(x).relu_()
    assert [each.shape for each in saved] == [(2, 3, 8)]


@pytest.mark.parametrize("architecture", ["llama", "qwen3_moe"])
def test_lora_trains_on_quantised_layers_as_on_their_values(architecture, tmp_path):
    peft, original = library("peft"), random_model(architecture).float()
    original.save_pretrained(tmp_path / "plain")
    base = amdkern.transformers.load(tmp_path / "plain", quantize="int4")
    config, models = peft.LoraConfig(r=4, target_modules=["q_proj", "o_proj"], init_lora_weights=False), []
    for each in (twin_of(original, base), base):
        torch.manual_seed(1)
        models.append(peft.get_peft_model(each, copy.deepcopy(config)))
        models[-1](TOKENS, labels=TOKENS).loss.backward()
    wanted, gradients = (
        {name: each.grad for name, each in model.named_parameters() if each.requires_grad} for model in models
    )
    assert len(gradients) == 8
    torch.testing.assert_close(gradients, wanted, rtol=1e-3, atol=1e-5)
    models[1].save_pretrained(tmp_path / "adapter")
    served = amdkern.transformers.load(tmp_path / "plain", quantize="int4")
    served.load_adapter(tmp_path / "adapter")
    with torch.no_grad():
        logits = served(TOKENS).logits
        assert error_of(logits, models[0](TOKENS).logits) < 2**-16
        assert set(calls(served)) == {SERVED}
        with pytest.raises(RuntimeError, match="a quantised weight cannot be changed"):
            models[1].merge_and_unload()
        models[1].get_base_model().dequantize()
        assert error_of(models[1].merge_and_unload()(TOKENS).logits, logits) < 2**-16


@torch.no_grad()
def test_a_model_of_diffusers_saves_its_values(tmp_path):
    kind = library("diffusers").PriorTransformer
    model = replace(
        kind(num_attention_heads=2, attention_head_dim=32, num_layers=1, embedding_dim=32, num_embeddings=4),
        quantize="int4",
    )
    model.save_pretrained(tmp_path)
    plain, found = kind.from_pretrained(tmp_path, output_loading_info=True)
    x = torch.randn(2, 64)
    assert not any(found.values())
    torch.testing.assert_close(
        F.linear(x, plain.proj_to_clip_embeddings.weight, plain.proj_to_clip_embeddings.bias),
        model.proj_to_clip_embeddings(x),
    )
    assert "proj_to_clip_embeddings.weight_codes" in model.state_dict()
