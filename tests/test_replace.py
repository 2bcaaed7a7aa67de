"""How far replace() and intercept() reach, and what report() says of it."""

import copy
import pickle
import sys
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from amdkern.nn import SERVED, calls, intercept, replace, report
from support.processes import library, need
from torch.nn.utils import parametrizations, parametrize

from buildlib.tables import ROOT


class Causal(torch.nn.Conv1d):
    def forward(self, x, gain=1):
        return gain * super().forward(F.pad(x, (2, 0)))


class Standardised(torch.nn.Conv1d):
    def forward(self, x):
        return F.conv1d(x, self.weight - self.weight.mean(), bias=self.bias, padding=1)


class Shifted(torch.nn.Conv1d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight + 1, bias)


class Trimmed(torch.nn.ConvTranspose1d):
    def forward(self, x):
        return super().forward(x)[..., 1:]


class Adapted(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.adapter = torch.nn.Linear(8, 8)

    def forward(self, x):
        return super().forward(x) + self.adapter(x)


class Renamed(torch.nn.Linear):
    pass


LAYERS = {
    "causal": lambda: Causal(4, 4, 3),
    "standardised": lambda: Standardised(4, 4, 3),
    "shifted": lambda: Shifted(4, 4, 3),
    "trimmed": lambda: Trimmed(4, 4, 3, 2),
    "renamed": lambda: Renamed(8, 8),
    "weight_norm": lambda: parametrizations.weight_norm(torch.nn.Conv1d(4, 4, 3)),
    "weight_norm of a subclass": lambda: parametrizations.weight_norm(Causal(4, 4, 3)),
    "Conv1D": lambda: library("transformers.pytorch_utils").Conv1D(16, 8),
}


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_layer_is_served_and_computes_what_its_own_forward_did(backend, name):
    original, x = (
        LAYERS[name]().to(backend.device, backend.dtypes[-1]),
        backend.normal(1, 4, 8, dtype=backend.dtypes[-1]),
    )
    layer = replace(replace(copy.deepcopy(original)))
    tolerances = {"rtol": 2**-9, "atol": 2**-9} if backend.is_gpu else {}
    torch.testing.assert_close(layer(x), original(x), **tolerances)
    by = "the weight is not stored along K" if name == "Conv1D" and backend.is_gpu else SERVED
    assert (layer.calls, calls(original)) == ({by: 1}, {})
    assert (type(layer).__name__, list(layer.state_dict())) == (
        type(original).__name__,
        list(original.state_dict()),
    )

    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        layer, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True
    )
    assert torch.equal(compiled(x), wanted := layer(x))
    assert "ops.amdkern" in graphs[0]
    if parametrize.is_parametrized(layer):
        twin = parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    else:
        assert isinstance(layer, type(original))
        twin = pickle.loads(pickle.dumps(layer))
    assert torch.equal(twin(x), wanted)
    assert twin.calls == {by: 3}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@torch.no_grad()
def test_a_subclass_keeps_its_arguments_and_torchs_tools():
    model, x = replace(torch.nn.Sequential(Standardised(4, 4, 3), Renamed(8, 8))), torch.randn(1, 4, 8)
    wanted = model(x)
    exported = torch.export.export(model, (x,))
    assert "amdkern" not in str(exported.graph)
    for tool in (
        exported.module(),
        torch.fx.symbolic_trace(model),
        torch.jit.trace(model, x),
        torch.jit.script(model),
    ):
        torch.testing.assert_close(tool(x), wanted)
    causal = replace(Causal(4, 4, 3))
    assert torch.equal(causal(x, gain=2), 2 * causal(x))


@pytest.mark.parametrize("make", [lambda: torch.nn.Linear(8, 8), lambda: torch.nn.Conv1d(4, 4, 3, groups=2)])
def test_a_parametrisation_with_a_state_runs_once_a_call(make):
    original, x = parametrizations.spectral_norm(make()), torch.randn(5, 4, 8)
    original.parametrizations.weight[0]._u.normal_()
    layer = replace(copy.deepcopy(original))
    assert torch.equal(layer(x), original(x))
    torch.testing.assert_close(layer.state_dict(), original.state_dict(), rtol=0, atol=0)


@torch.no_grad()
def test_a_childs_calls_are_counted_once():
    layer = replace(Adapted())
    layer(torch.randn(2, 8))
    layer(torch.randn(20, 8))
    assert layer.calls == layer.adapter.calls == {SERVED: 1, "more than 16 tokens": 1}


@torch.no_grad()
def test_intercept_serves_functions_and_leaves_the_rest_to_torch():
    x, weight, image, filters = (
        torch.randn(2, 8),
        torch.randn(8, 8),
        torch.randn(1, 4, 6, 6),
        torch.randn(4, 4, 3, 3),
    )

    def work():
        return (
            F.linear(input=x, weight=weight),
            F.linear(x.repeat(20, 1), weight),
            torch.addmm(weight[0], x, weight),
            torch.addmm(weight[0], x, weight, alpha=2),
            F.conv2d(image, filters, None, [2], padding=1),
            F.conv2d(image[0], filters, padding="same", dilation=(1, 2)),
            F.conv_transpose2d(image, filters, stride=2, output_padding=1),
            torch.nn.functional.conv3d(image[None], filters[:1, None]),
        )

    wanted = work()
    with intercept() as seen:
        torch.testing.assert_close(work(), wanted)
        with pytest.raises(RuntimeError, match="expected input"):
            F.conv2d(image, filters[:, :3])
    work()
    assert seen.calls == {SERVED: 6, "more than 16 tokens": 1}


@torch.no_grad()
def test_the_report_has_each_layers_share_and_what_was_skipped():
    layers = {"conv": torch.nn.Conv1d(2, 20, 3), "wide": torch.nn.Linear(8, 12), "lstm": torch.nn.LSTM(4, 4)}
    model = replace(
        torch.nn.ModuleDict(layers | {"idle": torch.nn.Linear(2, 2), "norm": torch.nn.LayerNorm(4)})
    )
    assert "No eager call" in report(model)
    for _ in range(2):
        model.wide.calls.clear()
        model.conv.calls.clear()
        model.wide(model.conv(torch.randn(1, 2, 10)))
    table = report(model)
    assert [row[:5] for row in table.rows] == [
        ("conv", "Conv1d", SERVED, 1, pytest.approx(1 / 3)),
        ("wide", "Linear", "torch", 1, pytest.approx(2 / 3)),
        ("lstm", "LSTM", "skipped", 0, None),
        ("idle", "Linear", "none", 0, None),
    ]
    assert "amdkern served 33.3% of" in table and "torch served 66.7%: more than 16 tokens." in table
    assert "Layers skipped, whose arithmetic is not counted: 1." in table


def video(model):
    return (
        model,
        lambda model, x: model.decode(model.encode(x).latent_dist.mode()).sample,
        torch.randn(1, 3, 5, 16, 16),
    )


def hifi_gan():
    transformers = library("transformers")
    model = transformers.SpeechT5HifiGan(
        transformers.SpeechT5HifiGanConfig(upsample_initial_channel=64, initializer_range=0.1)
    )
    model.apply_weight_norm()
    return model, lambda model, x: model(x), torch.randn(4, 80)


def bit():
    need((ROOT / "build/timm").exists(), "timm, from `make test`")
    parts = [
        "",
        ".datasets",
        ".ops",
        ".ops.misc",
        ".transforms",
        ".transforms.functional",
        ".models",
        ".models.feature_extraction",
    ]
    stand_ins = {
        f"torchvision{part}": mock.MagicMock(FrozenBatchNorm2d=type("Frozen", (), {})) for part in parts
    }
    library("torch._dynamo")  # which must outlive the stand-ins
    with (
        mock.patch.dict(sys.modules, stand_ins),
        mock.patch.object(sys, "path", [*sys.path, str(ROOT / "build/timm")]),
    ):
        model = library("timm").create_model("resnetv2_50x1_bit", num_classes=0)
    return model, lambda model, x: model(x), torch.randn(1, 3, 64, 64)


MODELS = {
    "Wan": lambda: video(library("diffusers").AutoencoderKLWan(base_dim=16, num_res_blocks=1)),
    "Qwen-Image": lambda: video(library("diffusers").AutoencoderKLQwenImage(base_dim=16, num_res_blocks=1)),
    "CogVideoX": lambda: video(
        library("diffusers").AutoencoderKLCogVideoX(
            block_out_channels=(32,) * 4, layers_per_block=1, norm_num_groups=4
        )
    ),
    "HiFi-GAN": hifi_gan,
    "BiT": bit,
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_real_models_convolutions_are_all_served(name):
    """torch's own count of the arithmetic shows that none goes unseen."""
    from torch.utils.flop_counter import FlopCounterMode

    model, run, x = MODELS[name]()
    with FlopCounterMode(display=False) as counter:
        wanted = run(model.eval(), x)
    result = run(replace(model), x)
    assert (result - wanted).norm() < 1e-4 * wanted.norm()
    served = sum(
        each._products.get(SERVED, 0) for each in model.modules() if calls(each) and "_products" in vars(each)
    )
    assert 2 * served >= 0.95 * counter.get_flop_counts()["Global"][torch.ops.aten.convolution]
    assert report(model).share > 0.95


EXPERTS = {
    "deepseek_v4": ("DeepseekV4", {"swiglu_limit": 1.5}),
    "lfm2_moe": ("Lfm2Moe", {}),
    "glm5_next": ("Glm5NextText", {"swiglu_limit": 1.5}),
    "minimax_m3_vl": ("MiniMaxM3VL", {"swiglu_limit": 1.5}),
    "inkling2": ("Inkling2", {}),
    "nemotron_h": ("NemotronH", {}),
    "gpt_oss": ("GptOss", {}),
}


@pytest.mark.parametrize("architecture", EXPERTS)
@torch.no_grad()
def test_experts_are_served_however_they_name_their_activation(architecture):
    (name, changes), transformers = EXPERTS[architecture], library("transformers")
    config = transformers.AutoConfig.for_model(architecture).get_text_config()
    sizes = {"hidden_size": 32, "intermediate_size": 16, "moe_intermediate_size": 16, "moe_latent_size": None}
    for setting, value in (
        sizes | changes | dict.fromkeys(("num_local_experts", "num_experts", "n_routed_experts"), 4)
    ).items():
        vars(config)[setting] = value
    config._experts_implementation = "eager"
    experts = getattr(
        library(f"transformers.models.{architecture}.modeling_{architecture}"), f"{name}Experts"
    )(config)
    for parameter in experts.parameters():
        parameter.normal_()
    routed = torch.randn(3, 32), torch.tensor([[0, 1], [3, 2], [1, 3]]), torch.rand(3, 2)
    wanted = experts(*routed)
    assert (replace(experts)(*routed) - wanted).norm() < 2**-17 * wanted.norm()
    assert experts.calls == {SERVED: 1}
    if architecture == "deepseek_v4":
        experts.limit = 0.5
        assert (experts(*routed) - wanted).norm() > 0.1 * wanted.norm()
        experts.act_fn = torch.nn.Hardswish()
        experts(*routed)
        assert experts.calls == {SERVED: 2, "amdkern does not know the activation": 1}
