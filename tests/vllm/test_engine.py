"""The plugin in vLLM's engine, on its CPU platform. Every run must give transformers' greedy tokens."""

import multiprocessing.forkserver
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor

import engine
import pytest
import torch
import transformers

from buildlib.tables import ROOT

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",  # threads would not survive a fork
    "TORCHINDUCTOR_VEC_ISA_OK": "0",  # spares probing the C++ compiler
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
    folder, wanted = model

    def run(options, *, installed=True, prepare=None, **environment):
        environment |= dict.fromkeys(("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR"), str(tmp_path))
        with ProcessPoolExecutor(1, forks) as process:
            arguments = folder, entry_points if installed else None, environment, prepare
            done = process.submit(engine.generate, *arguments, **options).result()
        assert done.tokens == wanted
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
