"""amdkern.linear and amdkern.nn: what they serve, and what they hand to torch."""

import copy
import pickle

import amdkern
import pytest
import torch
import torch.nn.functional as F
from amdkern.nn import SERVED, Linear, calls, replace
from support.convolution import assert_conv_close
from support.tensors import assert_close
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx


@pytest.fixture
def layer(backend):
    return Linear(32, 12, device=backend.device, dtype=torch.bfloat16).requires_grad_(False)


def assert_goes_to_torch(layer, x, reason):
    assert layer.why_not(x) == reason
    assert amdkern.explain(amdkern.linear, x, layer.weight, layer.bias) == f"linear goes to torch: {reason}"
    wanted = F.linear(x, layer.weight, layer.bias)
    assert torch.equal(layer(x), wanted)
    assert torch.equal(amdkern.linear(x, layer.weight, layer.bias), wanted)
    assert layer.calls == {reason: 1}


@pytest.mark.parametrize("leading", [(), (1, 1), (2, 8)])
def test_decoding_is_served(backend, layer, leading):
    x = backend.normal(*leading, 32)
    assert layer.why_not(x) is None
    assert f" on {backend.name}: variant " in amdkern.explain("linear", x, layer.weight)
    assert_close(layer(x), x, layer.weight, layer.bias)
    assert_close(amdkern.linear(x, layer.weight), x, layer.weight)
    assert layer.calls == {SERVED: 1}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_trainable_parameters_are_served_with_gradients_off(backend, layer, mode):
    layer.requires_grad_(True)
    with mode():
        x = backend.normal(2, 32)
        out = torch.empty_like(layer(x))
        assert_close(amdkern.wvsplitk_gemm(x, layer.weight, out=out), x, layer.weight)
    assert layer.calls == {SERVED: 1}


def test_a_prefill_goes_to_torch(backend, layer):
    assert_goes_to_torch(layer, backend.normal(17, 32), "more than 16 tokens")


def test_another_dtype_goes_to_torch(backend, layer):
    assert_goes_to_torch(layer.double(), backend.normal(2, 32, dtype=torch.float64), "x is float64")


def test_a_transposed_weight_goes_to_torch(backend, layer):
    layer.weight.data = layer.weight.t().contiguous().t()
    assert_goes_to_torch(layer, backend.normal(2, 32), "the weight is not stored along K")


def test_tokens_that_would_each_reread_the_weight_go_to_torch(backend, layer):
    x = backend.normal(4, 4, 32)
    assert layer.why_not(x[:, -1:]) is None
    assert_goes_to_torch(layer, x.transpose(0, 1), "x is not stored as evenly spaced rows")


def test_a_bias_that_only_torch_takes_goes_to_torch(backend, layer):
    layer.bias.data = layer.bias[None]
    assert_goes_to_torch(layer, backend.normal(32), "the bias has more axes than x")


def test_a_function_mode_sees_the_call_but_a_default_device_need_not(backend, layer):
    class Negating(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return -result if function is F.linear else result

    x = backend.normal(2, 32)
    with torch.device(backend.device):
        assert layer.why_not(x) is None
    with Negating():
        negated = layer(x)
    assert torch.equal(negated, -F.linear(x, layer.weight, layer.bias))


def test_a_tensor_subclass_goes_to_torch(backend, layer):
    tagged = backend.normal(2, 32).as_subclass(type("Tagged", (torch.Tensor,), {}))
    assert_goes_to_torch(layer, tagged, "an operand is not a plain dense tensor")


def test_autocast_goes_to_torch_only_if_it_converts(backend, layer):
    x = backend.normal(2, 32)
    with torch.autocast(backend.device, torch.bfloat16):
        assert layer.why_not(x) is None
    with torch.autocast(backend.device, torch.float16):
        assert_goes_to_torch(layer, x, "autocast converts the operands")


@pytest.mark.parametrize("trained", ["x", "weight", "bias"])
def test_gradients_go_to_torch(backend, layer, trained):
    x = backend.normal(2, 32)
    leaf = {"x": x, "weight": layer.weight, "bias": layer.bias}[trained].requires_grad_()
    assert_goes_to_torch(layer, x, "the call needs gradients")
    got, wanted = (
        torch.autograd.grad(y.sum(), leaf)[0] for y in (layer(x), F.linear(x, layer.weight, layer.bias))
    )
    assert torch.equal(got, wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "transform",
    [
        torch.jit.trace,
        lambda layer, x: torch.jit.script(layer),
        lambda layer, x: make_fx(layer)(x),
        lambda layer, x: torch.fx.symbolic_trace(layer),
        lambda layer, x: torch.fx.symbolic_trace(
            lambda x: amdkern.linear(x, layer.weight.data, layer.bias.data)
        ),
        lambda layer, x: torch.vmap(layer),
        lambda layer, x: torch.compile(layer, backend="eager", fullgraph=True),
    ],
    ids=["trace", "script", "make_fx", "fx", "fx of linear", "vmap", "compile"],
)
def test_a_transformed_layer_follows_its_input(backend, layer, transform):
    if backend.is_simulated:
        pytest.skip("runs no kernel")
    transformed, x = transform(layer, backend.normal(2, 32)), backend.normal(2, 32)
    torch.testing.assert_close(transformed(x), F.linear(x, layer.weight, layer.bias), rtol=2**-7, atol=2**-7)


def test_forward_gradients_are_kept(backend, layer):
    x, tangent = backend.normal(2, 32), backend.normal(2, 32)
    with forward_ad.dual_level():
        result = forward_ad.unpack_dual(layer(forward_ad.make_dual(x.clone(), tangent.clone()))).tangent
    assert torch.equal(result, F.linear(tangent, layer.weight))


def test_a_layer_keeps_no_copy_of_its_weight(backend, layer):
    x = backend.normal(2, 32)
    layer(x)
    layer.weight.data.mul_(-3)
    assert_close(layer(x), x, layer.weight, layer.bias)
    assert [name for name, value in vars(layer).items() if isinstance(value, torch.Tensor)] == []
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert not list(layer.buffers())


def test_replace_keeps_parameters_ties_and_hooks(backend):
    custom = type("Custom", (torch.nn.Linear,), {})(16, 16)
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 16), torch.nn.Sequential(torch.nn.Linear(16, 16, bias=False)), custom
    )
    model.to(backend.device, torch.bfloat16)[1][0].weight = model[0].weight
    parameters, seen = list(model.parameters()), []
    model[0].register_forward_hook(lambda *_: seen.append(True))

    assert replace(replace(model)) is model
    assert [isinstance(module, Linear) for module in (model[0], model[1][0], custom)] == [True, True, True]
    assert all(new is old for new, old in zip(model.parameters(), parameters, strict=True))
    with torch.no_grad():
        model(backend.normal(1, 16))
        model(backend.normal(40, 16))
    assert calls(model) == {SERVED: 3, "more than 16 tokens": 3}
    assert seen == [True, True]


def test_replace_takes_a_bare_layer_and_nothing_but_a_module():
    assert type(replace(torch.nn.Linear(2, 2))) is Linear
    with pytest.raises(TypeError, match=r"model is a dict, but must be a torch\.nn\.Module"):
        replace({})


def test_a_layer_survives_copying_and_pickling(backend, layer):
    x = backend.normal(2, 32)
    wanted = layer(x)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert type(twin) is Linear
        assert torch.equal(twin(x), wanted)


def conv_layer(backend, *arguments, rank=2, **options):
    layer = getattr(torch.nn, f"Conv{rank}d")(
        *arguments, **options, device=backend.device, dtype=torch.bfloat16
    )
    return replace(layer).requires_grad_(False)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("is_same", [False, True])
def test_a_convolution_is_served_in_every_padding_mode(backend, is_same, rank, mode):
    uneven = (2, 1, 2)[-rank:]
    options = (
        {"padding": "same", "dilation": uneven}
        if is_same
        else {"padding": uneven, "stride": 2, "bias": False}
    )
    layer = conv_layer(backend, 4, 6, (2, 2, 3)[-rank:], rank=rank, padding_mode=mode, **options)
    x = backend.normal(2, 4, *(3, 3, 6)[-rank:])
    assert (type(layer), layer.why_not(x)) == (getattr(amdkern.nn, f"Conv{rank}d"), None)
    exact = copy.deepcopy(layer).cpu().double()
    wanted = exact(x.cpu().double())
    torch.testing.assert_close(layer(x).cpu().double(), wanted, rtol=2**-8, atol=2**-16)
    assert (layer.calls, exact.calls) == ({SERVED: 1}, {"x is float64": 1})


def test_a_convolutions_weight_changed_in_place_takes_effect(backend):
    layer, x = conv_layer(backend, 8, 8, 3), backend.normal(1, 8, 5, 5)
    before = layer(x)
    layer.weight.data += (
        backend.normal(8, 2).mm(backend.normal(2, 72)).view(8, 8, 3, 3)
    )  # as a LoRA merge does
    assert not torch.equal(layer(x), before)
    assert_conv_close(layer(x), x, layer.weight, layer.bias)
    assert [name for name, value in vars(layer).items() if isinstance(value, torch.Tensor)] == []
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), layer(x))


def test_narrow_groups_go_to_torch_and_training_does_not(backend):
    x, narrow, trained = (
        backend.normal(1, 8, 5, 5),
        conv_layer(backend, 8, 8, 3, groups=2),
        conv_layer(backend, 8, 8, 3),
    )
    assert torch.equal(narrow(x), F.conv2d(x, narrow.weight, narrow.bias, groups=2))
    trained.requires_grad_(True)(x).sum().backward()
    assert torch.equal(trained.bias.grad, torch.full_like(trained.bias, 9))
    assert calls(torch.nn.Sequential(narrow, trained)) == {
        "a group has several channels and fewer than 32 filters": 1,
        SERVED: 1,
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "transform",
    [
        lambda layer, x: torch.jit.trace(layer, x, check_trace=False),  # its check wants torch's last bit
        lambda layer, x: torch.jit.script(layer),
        lambda layer, x: torch.fx.symbolic_trace(layer),
        lambda layer, x: torch.compile(layer, backend="eager", fullgraph=True),
    ],
    ids=["trace", "script", "fx", "compile"],
)
def test_a_transformed_convolution_follows_its_input(backend, transform):
    if backend.is_simulated:
        pytest.skip("runs no kernel")
    layer, x = conv_layer(backend, 4, 4, 3), backend.normal(1, 4, 5, 5).round()
    for parameter in layer.parameters():  # small integers, as torch may round twice where amdkern rounds once
        parameter.copy_(torch.randint_like(parameter, -2, 3))
    assert torch.equal(transform(layer, backend.normal(1, 4, 5, 5))(x), F.conv2d(x, layer.weight, layer.bias))


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("weight_layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolutions_result_is_laid_out_as_torchs(backend, channels, weight_layout):
    layer = conv_layer(backend, channels, 4, 2).to(memory_format=weight_layout)
    nhwc = backend.normal(2, 4, 4, channels)
    image = nhwc[0].permute(2, 0, 1)
    for x in (
        backend.normal(2, channels, 4, 4),
        nhwc.permute(0, 3, 1, 2),
        nhwc.transpose(1, 3),
        image,
        image[None],
    ):
        assert layer(x).stride() == F.conv2d(x, layer.weight, layer.bias).stride()
    assert layer.calls == {SERVED: 5}


@pytest.mark.parametrize("rank", [1, 3])
def test_other_ranks_are_laid_out_as_torchs_on_a_gpu(backend, rank):
    """On the CPU, torch's layout depends on which of its libraries it picks."""
    layer, x = conv_layer(backend, 4, 4, 2, rank=rank), backend.normal(2, *[3] * rank, 4).movedim(-1, 1)
    assert layer(x.contiguous()).is_contiguous()
    assert (layer(x) if rank == 1 else layer(x).movedim(1, -1)).is_contiguous()
    if x.is_cuda:
        assert layer(x).stride() == layer._conv_forward(x, layer.weight, layer.bias).stride()


def test_patches_to_torchs_layers_still_run(backend, layer, monkeypatch):
    conv, x = conv_layer(backend, 4, 4, 1), backend.normal(1, 4, 1, 32)
    monkeypatch.setattr(conv, "_conv_forward", lambda x, weight, bias: -x)
    assert torch.equal(conv(x), -x)
    monkeypatch.undo()
    for kind in (torch.nn.Linear, torch.nn.Conv2d):
        monkeypatch.setattr(kind, "forward", lambda self, x: 2 * x)
    assert torch.equal(conv(x), 2 * x)
    assert torch.equal(layer(x), 2 * x)
    assert calls(torch.nn.Sequential(conv, layer)) == {"torch's layer has been patched": 3}
