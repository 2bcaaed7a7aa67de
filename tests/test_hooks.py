"""replace() on layers whose forward another library has already wrapped."""

import amdkern
import pytest
import torch
from amdkern.nn import SERVED, QuantLinear
from support.processes import library


def dispatch(model):
    library("accelerate").dispatch_model(model, {"0": "cpu", "1": "cpu"}, force_hooks=True)


def offload(model):
    library("accelerate").cpu_offload(model, torch.device("cpu"))


def offload_and_undo(model):
    dispatch(model)
    library("accelerate.hooks").remove_hook_from_module(model, recurse=True)


def cast_layerwise(model):
    library("diffusers.hooks").apply_layerwise_casting(model, torch.float8_e4m3fn, torch.float32, None)


def cast_and_dispatch(model):
    cast_layerwise(model)
    dispatch(model)


@pytest.mark.parametrize("hooks_first", [True, False])
@pytest.mark.parametrize("hook", [dispatch, offload, offload_and_undo, cast_layerwise, cast_and_dispatch])
@torch.no_grad()
def test_hooked_layers_are_served(hook, hooks_first):
    model, x = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 1), torch.nn.Linear(8, 3)), torch.randn(1, 2, 8)
    for parameter in model.parameters():
        parameter.copy_(parameter.to(torch.float8_e4m3fn))
    wanted = model(x)
    for step in (hook, amdkern.nn.replace) if hooks_first else (amdkern.nn.replace, hook):
        step(model)
    torch.testing.assert_close(model(x), wanted)
    assert amdkern.nn.calls(model) == {SERVED: 2}
    assert [layer.why_not(x) for layer in model] == [None, None]


@pytest.mark.parametrize("layer", [torch.nn.Linear(8, 8), torch.nn.Conv1d(2, 2, 1)], ids=["linear", "conv"])
@torch.no_grad()
def test_why_not_tells_of_a_wrapper_that_keeps_torchs_forward_to_itself(layer):
    x, theirs = torch.randn(2, 8), layer.forward
    layer.forward = lambda input: 2 * theirs(input)
    assert torch.equal(amdkern.nn.replace(layer)(x), 2 * theirs(x))
    assert (layer.why_not(x), layer.calls) == ("the layer's forward has been replaced", {})


def test_from_linear_takes_a_dispatched_layer_but_not_one_with_a_forward_of_its_own():
    class Doubling(torch.nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    model = torch.nn.Sequential(
        torch.nn.Linear(32, 2), torch.nn.modules.linear.NonDynamicallyQuantizableLinear(32, 2)
    )
    dispatch(model)
    assert [QuantLinear.from_linear(layer).out_features for layer in (*model, amdkern.nn.Linear(32, 2))] == [
        2
    ] * 3
    patched = torch.nn.Linear(32, 2)
    patched.forward = torch.relu
    for layer in (Doubling(32, 2), patched):
        with pytest.raises(TypeError, match="with a forward of its own"):
            QuantLinear.from_linear(layer)
