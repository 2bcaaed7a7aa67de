"""amdkern.transformers.load, on tiny checkpoints of every kind."""

import copy
import json
import pickle
import re

import amdkern
import pytest
import safetensors.torch
import torch
from amdkern.nn import SERVED, QuantLinear, calls, report
from support import amd
from support.checkpoints import KINDS, random_model, write_checkpoint
from support.processes import library, run_script, run_suite

TOKENS = torch.tensor([[5, 17, 80, 3, 41, 9]])


@pytest.fixture(autouse=True)
def _without_gradients():
    library("transformers")
    with torch.no_grad():
        yield


def load(*args, **kwargs):
    return amdkern.transformers.load(*args, **kwargs)


def tensors_in(folder):
    return {
        name: each
        for path in folder.glob("*.safetensors")
        for name, each in safetensors.torch.load_file(path).items()
    }


def edit(folder, config=None, **tensors):
    """A tensor of None is taken out."""
    stored = {name: each.clone() for name, each in (tensors_in(folder) | tensors).items() if each is not None}
    safetensors.torch.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    whole = json.loads((folder / "config.json").read_text())
    whole["quantization_config"] |= config or {}
    (folder / "config.json").write_text(json.dumps(whole))


def assert_like_its_twin(model, twin, share):
    wanted = (
        library("transformers").AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32)(TOKENS).logits
    )
    result = model(TOKENS.to(model.device)).logits.cpu()
    assert (result - wanted).norm() < share * wanted.norm()
    assert set(calls(model)) == {SERVED}


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_stays_quantised_and_saves_as_it_came(backend, kind, tmp_path):
    folder, twin = write_checkpoint(tmp_path, kind)
    dtype, share = (torch.float16, 2**-7) if backend.is_gpu else (torch.float32, 2**-17)
    model, found = load(folder, dtype=dtype, device_map=backend.device, output_loading_info=True)
    assert not any(found.values()), found
    assert_like_its_twin(model, twin, share)

    model = load(folder, device_map=backend.device)
    held = [*model.parameters(), *model.buffers()]
    assert (
        sum(each.untyped_storage().nbytes() for each in held)
        <= 1.1 * (folder / "model.safetensors").stat().st_size
    )
    model.save_pretrained(tmp_path / "again")
    given, saved = tensors_in(folder), tensors_in(tmp_path / "again")
    assert given.keys() == saved.keys()
    for name, tensor in given.items():
        assert (saved[name].dtype, saved[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(*(each.flatten().view(torch.uint8) for each in (saved[name], tensor))), name
    assert json.loads((tmp_path / "again/config.json").read_text())["quantization_config"] == KINDS[kind][1]
    tokens = TOKENS.to(backend.device)
    assert torch.equal(
        load(tmp_path / "again", device_map=backend.device)(tokens).logits, model(tokens).logits
    )


@pytest.mark.long
@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_on_the_lane_model(target):
    assert f"{len(KINDS)} passed" in run_suite(__file__, "-k", "stays_quantised", env=amd.lane_model(target))


@pytest.mark.parametrize(
    ("architecture", "kind"), [("mixtral", "awq"), ("mixtral", "fp8 blocks"), ("llama", "gptq")]
)
def test_renamed_experts_and_biases_in_shards(architecture, kind, tmp_path):
    folder, twin = write_checkpoint(tmp_path, kind, architecture)
    load(folder).save_pretrained(tmp_path / "again", max_shard_size="100KB")
    assert tensors_in(tmp_path / "again").keys() == tensors_in(folder).keys()
    assert_like_its_twin(load(tmp_path / "again", dtype=torch.float32), twin, 2**-17)


def test_fp8_experts_in_one_tensor_as_transformers_saves_them(tmp_path):
    folder, twin = write_checkpoint(tmp_path, "fp8 blocks", moe_intermediate_size=128)
    stored, prefix = tensors_in(folder), "model.layers.1.mlp.experts."
    fused = {
        prefix + "_".join(parts) + "_proj" + ending.removeprefix("weight"): torch.stack(
            [
                torch.cat([stored[f"{prefix}{expert}.{part}_proj.{ending}"] for part in parts])
                for expert in range(4)
            ]
        )
        for parts in (("gate", "up"), ("down",))
        for ending in ("weight", "weight_scale_inv")
    }
    edit(folder, **dict.fromkeys(name for name in stored if name.startswith(prefix)), **fused)
    load(folder).save_pretrained(tmp_path / "again")
    assert tensors_in(tmp_path / "again").keys() == tensors_in(folder).keys()
    assert_like_its_twin(load(tmp_path / "again", dtype=torch.float32), twin, 2**-17)


@pytest.mark.parametrize(
    ("kind", "file", "content"),
    [
        ("modelopt nvfp4", "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
        ("gptq", "quantize_config.json", {"bits": 4, "group_size": 64, "desc_act": True}),
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}),
    ],
)
def test_older_tools_own_files_and_pickled_tensors(kind, file, content, tmp_path):
    folder, twin = write_checkpoint(tmp_path, kind)
    (folder / "config.json").write_text((twin / "config.json").read_text())
    (folder / file).write_text(json.dumps(content), "utf-8-sig")
    torch.save(tensors_in(folder), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_like_its_twin(load(folder, dtype=torch.float32), twin, 2**-17)


def test_an_engines_cache_scales_are_kept_for_it(tmp_path):
    (folder, _), name = write_checkpoint(tmp_path, "fp8 tensors"), "model.layers.0.self_attn.k_scale"
    edit(folder, **{name: torch.tensor(0.25)})
    model, found = load(folder, output_loading_info=True)
    model.save_pretrained(tmp_path / "again")
    assert (found["unexpected_keys"], tensors_in(tmp_path / "again")[name]) == (set(), 0.25)


UP, EXPERT = "model.layers.0.mlp.up_proj.", "model.layers.1.mlp.experts.2.up_proj."
ROTATION = {"config_groups": {"u": {"apply": [{"location": "weight_input"}, {"location": "input"}]}}}


@pytest.mark.parametrize(
    ("kind", "config", "tensors", "options", "text"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, {}, {}, "amdkern reads only awq, gptq"),
        ("awq", {}, {}, {"quantize": "int4"}, "quantised already, by awq"),
        ("awq", {}, {}, {"quantize": "int3"}, "quantize is 'int3', but must be None or one of"),
        ("awq", {}, {}, {"device_map": {"model": "cpu", "lm_head": "disk"}}, "offloads layers"),
        ("awq", {}, {f"{UP}qzeros": None}, {}, f"has no tensor {UP}qzeros"),
        ("awq", {}, {"model.layers.0.mlp.act_fn.scales": torch.ones(192)}, {}, "scales an activation"),
        (
            "awq",
            {},
            dict.fromkeys(EXPERT + each for each in ("qweight", "qzeros", "scales")),
            {},
            "not each of",
        ),
        ("gptq", {}, {f"{EXPERT}g_idx": (torch.arange(128) % 2).int()}, {}, "has act-order or a bias"),
        ("w4a16", {"transform_config": ROTATION}, {}, {}, "rotates activations"),
        ("w8a8", {}, {f"{UP}weight": torch.ones(192, 64, dtype=torch.int8)}, {}, "has codes for [192, 64]"),
        ("w8a8", {}, {f"{UP}weight_scale": torch.ones(7, 5)}, {}, UP[:-1]),
        ("w8a8", {}, {f"{UP}weight_scale": None}, {}, f"{UP}weight is"),
    ],
)
def test_what_would_be_misread_is_refused(kind, config, tensors, options, text, tmp_path):
    folder, _ = write_checkpoint(tmp_path, kind)
    edit(folder, config, **tensors)
    with pytest.raises(ValueError, match=re.escape(text)):
        load(folder, **options)


def test_a_loaded_model_copies_pickles_compiles_and_dequantises(tmp_path):
    folder, twin = write_checkpoint(tmp_path, "gptq")
    model = load(folder, dtype=torch.float32)
    wanted = model(TOKENS).logits
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(TOKENS).logits, wanted)
    graphs, mlps = [], [layer.mlp for layer in model.model.layers]
    for mlp, x in zip(mlps, torch.randn(2, 1, 3, 128), strict=True):
        compiled = torch.compile(
            mlp, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True
        )
        assert torch.equal(compiled(x), mlp(x))
    assert "amdkern.quant_linear" in graphs[0] and "amdkern.moe_gemm" in graphs[1]
    assert isinstance(mlps[0].up_proj, QuantLinear)
    assert re.search(r"model.layers.1.mlp.experts +Qwen3MoeExperts, int4 +amdkern", report(model))
    model.dequantize().save_pretrained(tmp_path / "plain")
    torch.testing.assert_close(
        tensors_in(tmp_path / "plain"), {name: each.float() for name, each in tensors_in(twin).items()}
    )


MEMORY = """
    import re, sys, torch, amdkern.transformers
    def status(name):
        return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
    amdkern.transformers.load({small!r})(torch.tensor([[1]]))
    open("/proc/self/clear_refs", "w").write("5")
    before, own_before = status("VmRSS"), status("RssAnon")
    model = amdkern.transformers.load({large!r})
    print(status("VmHWM") - before, status("RssAnon") - own_before)
"""


@pytest.mark.long
def test_memory_peaks_near_the_checkpoints_size(tmp_path):
    """AWQ's is the most repacked. One layer's tensors stand for all of them."""
    small, _ = write_checkpoint(tmp_path, "awq", "llama", num_hidden_layers=1)
    large, _ = write_checkpoint(
        tmp_path / "large", "awq", "llama", num_hidden_layers=1, hidden_size=2048, intermediate_size=2048
    )
    stored = tensors_in(large)
    edit(
        large,
        **{name.replace(".0.", f".{layer}."): each for name, each in stored.items() for layer in range(50)},
    )
    config = large / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 50}))
    peak, held = map(int, run_script(MEMORY.format(small=str(small), large=str(large))).split()[-2:])
    size = (large / "model.safetensors").stat().st_size
    assert held < 1.1 * size
    assert peak < 1.1 * size  # with one layer's repacking, and the pages of the file that transformers maps


def test_a_16_bit_model_is_replaced_and_options_reach_transformers(tmp_path):
    random_model("qwen3_moe").save_pretrained(tmp_path)
    model = load(tmp_path, dtype=torch.float32, attn_implementation="eager", rms_norm_eps=0.5)
    assert (model.config._attn_implementation, model.config.rms_norm_eps) == ("eager", 0.5)
    model(TOKENS)
    assert calls(model) == {SERVED: 13}
