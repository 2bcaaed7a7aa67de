"""amdkern.tune and `amdkern tune`, and how layers follow the times that they save."""

import json
import shutil

import amdkern
import pytest
import torch
import torch.nn.functional as F
from amdkern._api import tuning
from amdkern._torch.verdicts import LOSES
from amdkern.nn import SERVED, calls, intercept, replace
from amdkern.profiler import contests, models
from support import amd
from support.checkpoints import random_model
from support.processes import library, run_suite, succeeds

from buildlib.tables import ROOT

MANY = "more than 16 tokens"


@pytest.fixture(autouse=True)
def _untuned_afterwards():
    with torch.no_grad():
        yield
    tuning.use(None)


def follow_with(file, **times):
    """Follows the file as if every call had been timed so."""
    stored = json.loads(file.read_text())
    for sizes in (sizes for layers in stored["times"].values() for sizes in layers.values()):
        for each in sizes.values():
            each |= times
    file.write_text(json.dumps(stored))
    tuning.follow(str(file))


WINNING, LOSING = {"amdkern": 1, "plan": 1, "rival": 2}, {"amdkern": 2, "plan": 2, "rival": 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("type", [torch.bfloat16, torch.float32], ids=str)
def test_layers_take_what_amdkern_wins_and_hand_back_the_rest(backend, type, tmp_path, monkeypatch):
    monkeypatch.setattr(contests, "MAX_TURNS", 1)
    layers = torch.nn.ConvTranspose1d(8, 8, 1), torch.nn.Conv1d(8, 20, 1, groups=2), torch.nn.Linear(8, 8)
    model, x = torch.nn.Sequential(*layers).to(backend.device, type), backend.normal(1, 8, 8, dtype=type)
    wanted, summary = model(x), amdkern.tune(lambda: [model(x), model(x)], tmp_path / "tuned.json")
    assert summary.is_sound and " of 3 calls" in summary
    assert tuning.followed is None
    replace(model)
    for times, served in ((WINNING, 3), (LOSING, 0)):
        follow_with(tmp_path / "tuned.json", **times)
        before = calls(model)[SERVED]
        torch.testing.assert_close(model(x), wanted, rtol=2**-6, atol=2**-6)
        assert calls(model)[SERVED] - before == served
    assert model[0].calls.keys() & {LOSES, "x is float32"}


@pytest.mark.long
def test_on_the_lane_model():
    run_suite(__file__, "-k", "layers_take or functions", env=amd.lane_model("gfx942"))


@pytest.mark.filterwarnings("error")
def test_calls_of_amdkerns_functions_get_their_best_variant(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(contests, "MAX_TURNS", 1)
    monkeypatch.setattr(contests, "WORTH_SAVING", 1e9)
    x, weight = backend.normal(2, 64), amdkern.quantize(backend.normal(8, 64), "int8")
    out = torch.zeros(2, 8, device=x.device, dtype=x.dtype)
    summary = amdkern.tune(
        lambda: amdkern.wvsplitk_gemm(x, weight, residual=out, out=out), tmp_path / "tuned.json"
    )
    assert "scaled a=bf16 b=int8 m=2 n=8 k=64" in summary
    assert torch.equal(out, amdkern.wvsplitk_gemm(x, weight))
    saved = tuning.read(str(tmp_path / "tuned.json"))[backend.name]
    assert len(saved) == backend.is_gpu
    tuning.follow(str(tmp_path / "tuned.json"))
    assert all(
        f"variant {variant}" in amdkern.explain(amdkern.wvsplitk_gemm, x, weight)
        for variant in saved.values()
    )


def test_between_two_timed_sizes_only_a_plan_that_won_at_both_is_taken(tmp_path):
    layer, file = replace(torch.nn.Linear(8, 8)), tmp_path / "tuned.json"
    amdkern.tune(lambda: [layer(torch.ones(tokens, 8)) for tokens in (2, 32, 64)], file)

    def reasons():
        return [layer.why_not(torch.ones(tokens, 8)) for tokens in (1, 8, 32, 50, 65)]

    follow_with(file, **WINNING)
    assert reasons() == [None, None, None, None, MANY]
    assert layer.why_not(torch.ones(8, 32).T) == MANY
    follow_with(file, plan=3)
    assert reasons() == [None, LOSES, None, MANY, MANY]
    amdkern.set_batch_invariant(True)
    try:
        assert reasons() == [None] * 5
    finally:
        amdkern.set_batch_invariant(False)


def test_a_graph_and_intercept_follow_the_file(tmp_path, monkeypatch):
    model, x = (
        torch.nn.Sequential(torch.nn.Conv2d(4, 4, 3, padding="same"), torch.nn.Linear(6, 2)),
        torch.randn(1, 4, 5, 6),
    )
    wanted, ran = model(x), []
    amdkern.tune(lambda: model(x), tmp_path / "tuned.json")
    for name in ("conv", "wvsplitk_gemm"):
        real = getattr(amdkern._C, name)
        monkeypatch.setattr(amdkern._C, name, lambda *args, real=real: ran.append(1) or real(*args))
    follow_with(tmp_path / "tuned.json", **WINNING)
    with intercept() as seen:
        model(x)
    assert seen.calls == {SERVED: 2}
    compiled = torch.compile(replace(model), backend="aot_eager", fullgraph=True)
    for times, count in ((WINNING, 4), (LOSING, 4)):
        follow_with(tmp_path / "tuned.json", **times)
        torch.testing.assert_close(compiled(x), wanted)
        assert len(ran) == count


def test_quantised_and_expert_layers_can_be_handed_back(tmp_path):
    model, tokens = replace(random_model("qwen3_moe").float(), quantize="int4"), torch.tensor([[1, 2, 3]])
    wanted = model(tokens).logits
    assert amdkern.tune(lambda: model(tokens), tmp_path / "tuned.json").is_sound
    follow_with(tmp_path / "tuned.json", **LOSING)
    torch.testing.assert_close(model(tokens).logits, wanted, rtol=1e-4, atol=1e-4)
    assert calls(model) == {SERVED: 26, LOSES: 13}


def test_a_result_that_differs_from_torchs_is_named_and_handed_back(tmp_path, monkeypatch):
    real, (x, weight) = amdkern._C.wvsplitk_gemm, torch.randn(2, 4, 8)
    monkeypatch.setattr(amdkern._C, "wvsplitk_gemm", lambda x, *rest: real(2 * x, *rest))
    summary = amdkern.tune(lambda: F.linear(x, weight), tmp_path / "tuned.json")
    assert not summary.is_sound and "THE RESULTS DIFFER" in summary
    follow_with(tmp_path / "tuned.json", **WINNING)
    assert torch.equal(amdkern.linear(x, weight), F.linear(x, weight))


def test_a_file_of_version_1_is_added_to_and_what_was_timed_survives_a_failure(tmp_path):
    file = shutil.copy(ROOT / "tests/data/tuning_v1.json", tmp_path / "tuned.json")
    before = tuning.read(str(file))
    with pytest.raises(ZeroDivisionError):
        amdkern.tune(lambda: [F.linear(torch.ones(1, 8), torch.ones(8, 8)), 1 / 0], file)
    stored = json.loads(file.read_text())
    assert (stored["version"], stored["variants"]) == (2, before | {"cpu": {}})
    assert list(stored["times"]["cpu"]) == ["linear float32 8x8"]


@pytest.mark.parametrize(
    "text", ["notes", '{"format": "amdkern-tuning", "version": 1, "variants": {}, "times": "mine"}']
)
def test_a_file_that_would_lose_something_is_refused_before_any_timing(text, tmp_path):
    (tmp_path / "mine").write_text(text)
    with pytest.raises(ValueError, match="tune would overwrite"):
        amdkern.tune(pytest.fail, tmp_path / "mine")
    assert (tmp_path / "mine").read_text() == text


def tiny(kind, architecture, **sizes):
    transformers = library("transformers")
    return getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(architecture, **sizes))


def pipeline():
    diffusers = library("diffusers")
    blocks = {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "block_out_channels": [32],
    }
    return diffusers.DDPMPipeline(
        diffusers.UNet2DModel(sample_size=8, layers_per_block=1, **blocks), diffusers.DDPMScheduler()
    )


_WHISPER = {
    "d_model": 48,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 8,
    "decoder_ffn_dim": 8,
    "max_source_positions": 8,
}


@pytest.mark.parametrize(
    ("make", "flags", "line"),
    [
        (
            lambda: random_model("llama"),
            "--tokens 1 300 --quantize int4",
            "linear bfloat16 192x128 int4 scales=384 | 300 |",
        ),
        (
            lambda: tiny("AutoModelForSeq2SeqLM", "t5", d_model=16, d_ff=8, num_layers=1, vocab_size=9),
            "--tokens 3",
            "8x16 | 3 |",
        ),
        (
            lambda: tiny("AutoModel", "resnet", embedding_size=8, hidden_sizes=[32], depths=[1]),
            "--batch 2 --size 16 --channels-last",
            "8x3x7x7 on 16x16 stride=2x2 padding=3x3 dilation=1x1 groups=1 channels_last "
            "weight_channels_last | 2 |",
        ),
        (lambda: tiny("AutoModel", "whisper", **_WHISPER), "--batch 1", "conv float32 48x80x3 on 16"),
        (pipeline, "", "conv float32 32x3x3x3 on 8x8"),
    ],
    ids=["llama", "t5", "resnet", "whisper", "diffusers"],
)
def test_the_command_tunes_a_model(make, flags, line, tmp_path, capsys):
    make().save_pretrained(tmp_path / "model")
    assert (
        models.main(
            [
                str(tmp_path / "model"),
                "--save",
                str(tmp_path / "tuned.json"),
                "--device",
                "cpu",
                *flags.split(),
            ]
        )
        == 0
    )
    summary = capsys.readouterr().out
    assert line in summary and str(tmp_path) not in summary
    assert tuning.Tuning(str(tmp_path / "tuned.json")).times["cpu"]


def test_the_command_says_why_a_model_does_not_load_and_writes_nothing(tmp_path, capsys):
    assert models.main([str(tmp_path), "--save", str(tmp_path / "tuned.json")]) == 2
    assert "amdkern tune: error:" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_version():
    assert succeeds("-m", "amdkern", "--version") == f"amdkern {amdkern.__version__}\n"


def one_layer_of_each_kind():
    torch.manual_seed(0)
    x, image = torch.ones(2, 128).bfloat16(), torch.ones(1, 4, 6, 6).bfloat16()
    layers = [
        (replace(torch.nn.Linear(128, 8).bfloat16()), x),
        (replace(torch.nn.Sequential(torch.nn.Linear(128, 8).bfloat16()), quantize="int4"), x),
        (replace(torch.nn.Conv2d(4, 4, 3, padding="same").bfloat16()), image),
        (replace(torch.nn.ConvTranspose2d(4, 4, 2, stride=2, bias=False).bfloat16()), image),
    ]
    for layer, input in layers:
        layer(input)
    return [calls(layer) for layer, _ in layers]


def test_a_stored_file_of_version_2_still_names_its_layers():
    assert one_layer_of_each_kind() == [{SERVED: 1}] * 4
    tuning.follow(str(ROOT / "tests" / "data" / "tuning_v2.json"))
    assert one_layer_of_each_kind() == [{LOSES: 1}] * 4
