"""What users stored under commit 6aec3a6 loads with the same meaning."""

import json
import pickle
import runpy

import amdkern
import pytest
import torch
from amdkern import _C
from amdkern._api import tuning
from amdkern._api.explain import tuning_key
from amdkern.nn import SERVED, QuantLinear

from buildlib.tables import ROOT

FOLDER = ROOT / "tests" / "data" / "6aec3a6"
SAVED_VARIANTS = json.loads((FOLDER / "tuning.json").read_text())["variants"]
STATE_DICTS = torch.load(FOLDER / "quant_linear.pt")
each_target = pytest.mark.parametrize("target", SAVED_VARIANTS)


@pytest.fixture(scope="module")
def calls():
    return runpy.run_path(str(FOLDER / "problems.py"))


@pytest.fixture(autouse=True)
def _untuned_and_without_gradients():
    with torch.no_grad():
        yield
    tuning.use(None)


def ask(question, call, **more):
    op, arguments, options = call
    return question(op, *arguments, **options, **more)


@each_target
def test_every_variant_name_is_still_accepted(calls, target):
    asked, refused = 0, []
    for problem, by_targets in json.loads((FOLDER / "variants.json").read_text()).items():
        (words,) = (names.split() for targets, names in by_targets.items() if target in targets.split())
        splitting = [word.replace("+", "_split2") for word in words if word.endswith("+")]
        for name in (*(word.rstrip("+") for word in words), *splitting):
            asked += 1
            try:
                ask(amdkern.launches, calls["PROBLEMS"][problem], variant=name, target=target)
            except ValueError:
                refused.append(f"{name} for {problem}")
    assert asked >= len(calls["PROBLEMS"])
    assert not refused


@each_target
@pytest.mark.filterwarnings("error")
def test_plans_follow_a_tuning_file(calls, target):
    tuned = [calls["PROBLEMS"][problem] for problem in calls["TUNED"]]
    keys = [ask(tuning_key, call, target=target) for call in tuned]
    assert keys == list(SAVED_VARIANTS[target])

    def plan(call, variant=None):
        questions = amdkern.explain, amdkern.launches
        return [ask(question, call, variant=variant, target=target) for question in questions]

    defaults = list(map(plan, tuned))
    named = list(map(plan, tuned, SAVED_VARIANTS[target].values()))
    tuning.follow(str(FOLDER / "tuning.json"))
    assert list(map(plan, tuned)) == named
    assert named != defaults or _C.cpu()[0] == "portable"


def test_a_replaced_model():
    stored = torch.load(FOLDER / "model.pt", weights_only=False)
    model, nn = stored["model"], amdkern.nn
    assert {nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear, QuantLinear} <= set(map(type, model))
    assert nn.calls(model) == stored["calls"] == {SERVED: 5}
    assert torch.equal(model(stored["x"]), stored["y"])
    assert nn.calls(model) == {SERVED: 10}


@pytest.mark.parametrize("quantizes", [False, True])
@pytest.mark.parametrize("name", STATE_DICTS)
def test_a_quant_linears_state_dict(name, quantizes):
    state, x, y = STATE_DICTS[name].values()
    if name in ("mxfp8", "mxfp8_e5m2", "mxfp4", "fp8_block"):
        linear = torch.nn.Linear(x.shape[1], len(state["weight"]), dtype=torch.bfloat16)
        layer = QuantLinear.from_linear(linear, name, quantize_activations=quantizes)
    else:
        blanks = {key: torch.empty_like(tensor) for key, tensor in state.items()}
        layer = QuantLinear(**blanks, quantize_activations=quantizes)
    layer.load_state_dict(state)
    assert torch.equal(layer(x), y[quantizes])
    assert layer.calls == {SERVED: 1}
    assert list(layer.state_dict()) == list(state)


def test_pickled_activations():
    for stored in torch.load(FOLDER / "activations.pt", weights_only=False):
        for activation in map(pickle.loads, stored["pickles"]):
            assert activation == amdkern.Activation(**stored["fields"])
            torch.testing.assert_close(amdkern.moe_gemm(*stored["x"], activation=activation), stored["y"])


def test_a_pickled_device():
    device = pickle.loads((FOLDER / "device_info.pickle").read_bytes())
    assert isinstance(device, amdkern.DeviceInfo)
    assert str(device) == "hip:0: AMD Instinct MI300X, gfx942, 304 compute units, served by gfx942"
