"""The plugin in vLLM's engine, on its CPU platform. Every run must give transformers' greedy tokens."""

import json
import multiprocessing.forkserver
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import engine
import pytest
import torch
import transformers
from support.checkpoints import write_checkpoint

from buildlib.tables import ROOT

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",  # threads would not survive a fork
    "TORCHINDUCTOR_VEC_ISA_OK": "0",  # spares probing the C++ compiler
    # The first two need the CPU extension. Without the others, vLLM has no kernel for fp8.
    "VLLM_DISABLED_KERNELS": "CPUWNA16LinearKernel,CPUInt8LinearKernel,"
    "PerTensorTorchFp8LinearKernel,ChannelWiseTorchFp8LinearKernel",
    # Offline, and on loopback.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
EAGER = {"enforce_eager": True}
TRACED = {"compilation": {"backend": "eager"}}
# Only Inductor's graphs are cached. Calling torch's operators from them spares a minute of compiling C++.
CACHED = {"compilation": {"backend": "inductor", "inductor_compile_config": {"fallback_by_default": True}}}

# The first step has too many tokens for the 7 linear layers: 4 of attention, 2 of the MLP, and the router.
LINEAR = {"linear": 7 * (engine.NEW_TOKENS - 1), "head": engine.NEW_TOKENS}
EXPERTS = {"experts": engine.NEW_TOKENS}
EVERYTHING = LINEAR | EXPERTS


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The folder of a model with a dense layer and an expert layer, and its tokens."""
    config = transformers.Qwen3MoeConfig(
        vocab_size=320,
        hidden_size=128,
        intermediate_size=256,
        moe_intermediate_size=64,
        num_hidden_layers=2,
        mlp_only_layers=[0],
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        num_experts=8,
        num_experts_per_tok=2,
        norm_topk_prob=True,
        max_position_embeddings=64,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    network, folder = transformers.Qwen3MoeForCausalLM(config).eval(), tmp_path_factory.mktemp("model")
    network.save_pretrained(folder)
    texts = (
        network.generate(torch.tensor([prompt]), max_new_tokens=engine.NEW_TOKENS, do_sample=False)
        for prompt in engine.PROMPTS
    )
    return str(folder), [text[0, -engine.NEW_TOKENS :].tolist() for text in texts]


@pytest.fixture(scope="module")
def entry_points(tmp_path_factory):
    """A folder that declares the plugin as installing amdkern does."""
    folder = tmp_path_factory.mktemp("installed")
    declaration = r'^entry-points\."(vllm\.\w+)"\.amdkern = "(.*)"'
    group, function = re.search(declaration, (ROOT / "pyproject.toml").read_text(), re.M).groups()
    metadata = folder / "amdkern-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: amdkern\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\namdkern = {function}\n")
    return str(folder)


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    """Importing vLLM takes longer than a run, so each run is a fork of one process that has."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["standin"])
    scratch = tmp_path_factory.mktemp("vllm")
    paths = {"PYTHONPATH": os.pathsep.join(sys.path), "VLLM_CACHE_ROOT": scratch, "VLLM_CONFIG_ROOT": scratch}
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("VLLM_", "AMDKERN_"))]:
            patch.delenv(name)
        for name, value in (ENVIRONMENT | paths).items():
            patch.setenv(name, str(value))
        multiprocessing.forkserver.ensure_running()
    return context


@pytest.fixture
def run(forks, model, entry_points, tmp_path):
    """A test's runs share a compile cache."""

    def run(options, *, installed=True, prepare=None, model=model, function=engine.generate, **environment):
        folder, wanted = model
        environment |= dict.fromkeys(("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR"), str(tmp_path))
        with ProcessPoolExecutor(1, forks) as process:
            arguments = folder, entry_points if installed else None, environment, prepare
            done = process.submit(function, *arguments, **options).result()
        assert function is not engine.generate or done.tokens == wanted
        return done

    return run


def test_a_graph_of_the_plugins_is_loaded_only_with_it(run):
    assert run(CACHED)[1:] == (EVERYTHING, False)
    assert run(CACHED, AMDKERN_DISABLE="1")[1:] == ({}, False)
    assert run(CACHED, installed=False)[1:] == ({}, True)
    assert run(CACHED, AMDKERN_DISABLE="0", AMDKERN_LOG="1")[1:] == (EVERYTHING, True)


def test_a_graph_from_before_amdkern_is_not_loaded_with_it(run):
    assert run(CACHED, installed=False)[1:] == ({}, False)
    assert run(CACHED)[1:] == (EVERYTHING, False)


def test_plain_parameters_compile(run):
    assert run(TRACED, prepare=engine.with_plain_parameters).served == EVERYTHING


def test_packed_weights_compile_and_stay_with_vllm(run):
    assert run(TRACED, prepare=engine.with_packed_weights).served == EXPERTS | {"head": engine.NEW_TOKENS}


@pytest.mark.parametrize(
    ("options", "environment", "served"),
    [
        ({}, {}, EVERYTHING),
        ({"linear_backend": "torch"}, {}, EXPERTS),
        ({}, {"VLLM_ROCM_USE_AITER": "1"}, {}),
        ({}, {"VLLM_ROCM_USE_AITER": "1", "VLLM_ROCM_USE_AITER_MOE": "0"}, EXPERTS),
        ({}, {"VLLM_ROCM_USE_SKINNY_GEMM": "0"}, EXPERTS),
        ({}, {"VLLM_SKINNY_GEMM_MAX_WEIGHT_BYTES": "1024", "VLLM_TUNED_CONFIG_FOLDER": "tuned"}, {}),
    ],
    ids=["none", "linear back end", "AITER", "AITER but for experts", "no skinny GEMM", "tuned"],
)
def test_the_users_choice_wins(run, options, environment, served):
    assert run(EAGER | options, **environment).served == served


def test_mori_v1_is_declined(run):
    """One rank sends nothing, but the engine chooses its experts as it would for several."""
    assert run(EAGER | {"all2all_backend": "mori_high_throughput"}).served == LINEAR


def test_batch_invariance_turns_amdkerns_on(run):
    """So that the first step's linear layers are served too."""
    served = run(EAGER, VLLM_BATCH_INVARIANT="1").served
    assert served == EVERYTHING | {"linear": 7 * engine.NEW_TOKENS}


def clearest_prompts(twin):
    """The two of many whose greedy tokens are furthest from a tie, which 16 bits could break either way."""
    network = transformers.AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32)
    prompts = torch.randint(3, 96, (200, 5))
    done = network.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=engine.NEW_TOKENS,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    best = torch.stack(done.logits).topk(2).values
    chosen = (best[..., 0] - best[..., 1]).amin(0).topk(2).indices
    return prompts[chosen].tolist(), done.sequences[chosen, 5:].tolist()


@pytest.fixture
def quantised(tmp_path):
    """The options and the model for `run`."""

    def make(kind, architecture="qwen3_moe", **changes):
        torch.manual_seed(0)
        folder, twin = write_checkpoint(tmp_path, kind, architecture, eos_token_id=None, **changes)
        prompts, wanted = clearest_prompts(twin)
        return {"prompts": prompts, "dtype": "bfloat16" if kind == "gpt-oss" else "float16"}, (
            str(folder),
            wanted,
        )

    return make


def assert_quantised_layers_are_served(done, kind):
    """A gpt-oss has two expert layers. The others have one, and six linear ones."""
    steps = engine.NEW_TOKENS
    wanted = (None, 2 * steps) if kind == "gpt-oss" else (6 * steps, steps)
    assert (done.served.get("quantised linear"), done.served.get("experts")) == wanted


WHOLE_BLOCKS = {"intermediate_size": 256, "moe_intermediate_size": 256, "head_dim": 128}


@pytest.mark.parametrize("mode", [EAGER, CACHED], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", ["fp8 blocks", "w4a16", "gpt-oss"])
def test_a_quantised_expert_model(run, quantised, kind, mode):
    options, model = quantised(kind, **WHOLE_BLOCKS if kind == "fp8 blocks" else {})
    assert_quantised_layers_are_served(run(mode | options, model=model), kind)


@pytest.mark.parametrize(
    "kind",
    [
        "fp8 tensors",
        "fp8 rows",
        "awq",
        "w4a16 asymmetric",
        "w8a8",
        "mxfp8",
        "mxfp4",
        "nvfp4",
        "modelopt nvfp4",
        "quark mxfp4",
    ],
)
def test_other_formats(run, quantised, kind):
    options, model = quantised(kind)
    assert_quantised_layers_are_served(run(EAGER | options, model=model), kind)


def test_gptq(run, quantised):
    """With no dense MLP, which vLLM's Qwen3-MoE does not find among GPTQ's layers."""
    options, model = quantised("gptq symmetric", mlp_only_layers=[])
    served, steps = run(EAGER | options, model=model).served, engine.NEW_TOKENS
    assert (served["quantised linear"], served["experts"]) == (4 * steps, 2 * steps)


def test_two_tensor_parallel_ranks(run, quantised):
    options, model = quantised("w4a16 asymmetric", intermediate_size=256, moe_intermediate_size=128)
    done = run(EAGER | options | {"tensor_parallel_size": 2}, model=model, prepare=engine.with_forked_ranks)
    assert_quantised_layers_are_served(done, "w4a16")


def test_a_tuning_file_decides_where_vllm_has_a_kernel(run, quantised, tmp_path):
    (options, model), file = quantised("fp8 rows"), tmp_path / "tuned.json"
    with_kernel = partial(run, EAGER | options, model=model, prepare=engine.with_a_kernel_of_vllms)
    summary = with_kernel(function=partial(engine.tune, file))
    assert "| vLLM CompressedTensorsW8A8Fp8 float16 weight=float8_e4m3fn[256x128]" in summary
    assert "DIFFER" not in summary and "failed" not in summary
    stored = json.loads(file.read_text())
    for rival, served in ((1e9, 6 * engine.NEW_TOKENS), (1e-9, None)):
        for sizes in stored["times"]["cpu"].values():
            for times in sizes.values():
                times["rival"] = rival
        file.write_text(json.dumps(stored))
        assert with_kernel(AMDKERN_TUNING=str(file)).served.get("quantised linear") == served
