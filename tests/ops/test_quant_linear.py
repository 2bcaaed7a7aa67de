"""amdkern.nn.QuantLinear."""

import copy
import io
import pickle

import amdkern
import pytest
import torch
from amdkern import dequantize_mx, quantize_mx
from amdkern.nn import SERVED, QuantLinear, calls
from support.formats import assert_equal, weight_of
from support.scaled import assert_exact, fp8, mx
from support.tensors import assert_close, integers


def checkpoint(backend, kind):
    if kind in ("e4m3", "e2m1"):
        return mx(backend, (20, 160), kind)
    block, scale_type = {
        "blocks": ((128, 128), torch.float32),
        "e8m0 blocks": ((128, 128), torch.float8_e8m0fnu),
        "rows": ((1, None), torch.bfloat16),
        "tensor": ((None, None), torch.float32),
    }[kind]
    return fp8(backend, (130, 160), block=block, scale_type=scale_type)


each_kind = pytest.mark.parametrize("kind", ["e4m3", "e2m1", "blocks", "e8m0 blocks", "rows", "tensor"])


@each_kind
def test_a_checkpoints_tensors_are_used_as_stored(backend, kind):
    weight, x = checkpoint(backend, kind), mx(backend, (2, 3, 160), "fp16")
    bias = backend.place(integers(len(weight.codes), dtype=torch.float16))
    layer = QuantLinear(
        weight.codes.unflatten(1, (-1, 16)) if kind == "e2m1" else weight.codes, weight.scale, bias
    )
    assert (layer.weight.data_ptr(), layer.in_features) == (weight.codes.data_ptr(), 160)
    assert_exact(layer(x.codes), x, weight, bias)
    assert calls(layer) == {SERVED: 1}


@each_kind
def test_a_call_that_needs_gradients_gets_them_from_torch(backend, kind):
    weight, x = checkpoint(backend, kind), mx(backend, (2, 160), "fp16")
    layer = QuantLinear(weight.codes, weight.scale)
    result = layer(x.codes.requires_grad_())
    result.sum().backward()
    assert calls(layer) == {"the call needs gradients": 1}
    assert_exact(result.detach(), x, weight)
    assert torch.equal(x.codes.grad[0].cpu(), weight.values.sum(0).half())


@pytest.mark.parametrize("quantize_activations", [False, True])
@pytest.mark.parametrize(
    ("format", "error"), [("mxfp8", 2**-4), ("mxfp8_e5m2", 2**-3), ("mxfp4", 2**-2), ("fp8_block", 2**-4)]
)
def test_quantising_a_linear(backend, format, error, quantize_activations):
    linear, x = torch.nn.Linear(160, 24, device=backend.device, dtype=torch.bfloat16), backend.normal(3, 160)
    result, wanted = (
        QuantLinear.from_linear(linear, format, quantize_activations=quantize_activations)(x),
        linear(x),
    )
    assert result.dtype is x.dtype
    assert 0 < (result - wanted).norm() < error * wanted.norm()


def test_activations_are_quantised_into_the_chips_own_fp8(backend, monkeypatch):
    weight, x, types = checkpoint(backend, "blocks"), backend.normal(3, 160), []
    gemm = amdkern.blockscale_gemm
    monkeypatch.setattr(
        amdkern, "blockscale_gemm", lambda a, *rest, **named: types.append(a.dtype) or gemm(a, *rest, **named)
    )
    result = QuantLinear(weight.codes, weight.scale, quantize_activations=True)(x)
    assert types == [torch.float8_e4m3fnuz if backend.name == "gfx942" else torch.float8_e4m3fn]
    codes, scale = amdkern.quantize_block(x)
    wanted = gemm(codes, weight.codes, scale, weight.scale, out_dtype=x.dtype)
    torch.testing.assert_close(result, wanted, rtol=2**-7, atol=0)


def test_activations_are_quantised_only_on_request(backend):
    weight, x = checkpoint(backend, "e4m3"), backend.normal(3, 160)
    assert_close(QuantLinear(weight.codes, weight.scale)(x), x, weight.values)
    result = QuantLinear(weight.codes, weight.scale, quantize_activations=True)(x)
    assert_close(result, dequantize_mx(*quantize_mx(x)), weight.values)


@pytest.mark.parametrize("kind", ["e4m3", "blocks"])
def test_conversions_copies_and_autocast_leave_the_weight_as_it_is(backend, kind):
    weight, x = checkpoint(backend, kind), mx(backend, (2, 160), "bf16")
    bias = backend.place(integers(len(weight.codes), dtype=torch.float32))
    model = (
        torch.nn.Sequential(QuantLinear(weight.codes.clone(), weight.scale.clone(), bias))
        .half()
        .to(torch.bfloat16)
    )
    assert (model[0].weight.dtype, model[0].weight_scale.dtype, model[0].bias.dtype) == (
        weight.codes.dtype,
        weight.scale.dtype,
        torch.bfloat16,
    )
    assert_exact(copy.deepcopy(model)(x.codes), x, weight, bias)
    with torch.autocast(backend.device, torch.bfloat16):
        assert_exact(model.float()(x.codes.float()), x, weight, bias)
    assert calls(model) == {SERVED: 1}
    assert pickle.loads(pickle.dumps(QuantLinear)) is QuantLinear


def test_loading_takes_weight_scale_inv_and_refuses_other_types(backend):
    first, second, x = (
        checkpoint(backend, "blocks"),
        checkpoint(backend, "blocks"),
        mx(backend, (2, 160), "bf16"),
    )
    layer = QuantLinear(first.codes.to("meta"), first.scale.to("meta")).to_empty(device=backend.device)
    layer.load_state_dict({"weight": second.codes, "weight_scale_inv": second.scale})
    with pytest.raises(
        TypeError, match=r"weight is torch\.bfloat16, but this layer holds torch\.float8_e4m3fn"
    ):
        layer.load_state_dict({"weight": first.codes.bfloat16(), "weight_scale": first.scale})
    assert list(layer.state_dict()) == ["weight", "weight_scale"]
    assert_exact(layer(x.codes), x, second)


def test_bad_layers_are_refused_when_they_are_made(backend):
    weight = checkpoint(backend, "blocks")
    with pytest.raises(ValueError, match=r"must be \[2, 2\] for blocks"):
        QuantLinear(weight.codes, weight.scale[:1])
    with pytest.raises(TypeError, match="weight_scale is a float"):
        QuantLinear(weight.codes, 1.0)
    with pytest.raises(ValueError, match="format is 'int3'"):
        QuantLinear.from_linear(torch.nn.Linear(32, 2), "int3")


@pytest.mark.parametrize("codes", [torch.uint8, torch.int64, torch.bool, torch.float8_e4m3fn], ids=str)
def test_an_input_that_was_cast_to_the_codes_type_is_refused(backend, codes):
    layer, x = (
        QuantLinear.from_linear(torch.nn.Linear(32, 2, device=backend.device), "mxfp4"),
        backend.normal(1, 32),
    )
    for casts in (False, True):
        with (
            torch.autocast(backend.device, torch.bfloat16, casts),
            pytest.raises(TypeError, match=str(codes)),
        ):
            layer(x.to(codes))


@each_kind
@pytest.mark.parametrize("to", [torch.float32, torch.int16, "torch.DoubleTensor"], ids=str)
def test_type_leaves_the_codes_and_scales(backend, kind, to):
    weight = checkpoint(backend, kind)
    layer = QuantLinear(weight.codes, weight.scale).type(to)
    for now, before in ((layer.weight, weight.codes), (layer.weight_scale, weight.scale)):
        assert (now.dtype, now.shape) == (before.dtype, before.shape)
        assert torch.equal(*(each.cpu().float() for each in (now, before)))


def test_from_linear_leaves_its_source_alone(backend):
    linear = torch.nn.Linear(32, 2, device=backend.device)
    layer, bias = QuantLinear.from_linear(linear), linear.bias.detach().clone()
    layer.load_state_dict(layer.state_dict() | {"bias": bias + 1})
    assert torch.equal(linear.bias, bias)


DESCRIBED = {
    "int4": {"block": (1, 64), "scale_type": torch.float16},
    "int8": {"block": (1, None), "most": 9},
    "nvfp4": {"parts": (7, 13)},
    "fp8": {"block": (None, None), "parts": (7, 13)},
}
each_format = pytest.mark.parametrize("format", DESCRIBED)


@each_format
def test_a_quantized_is_held_as_it_is_and_survives_storing_and_casts(backend, format):
    (weight, values), (other, _) = (
        weight_of(backend, format, 20, 160, **DESCRIBED[format]) for _ in range(2)
    )
    x, bias = (
        backend.place(integers(3, 160, dtype=torch.float16)),
        backend.place(integers(20, dtype=torch.float16)),
    )
    layer, wanted = QuantLinear(weight, None, bias), x.cpu().double() @ values.T + bias.cpu()
    assert (layer.weight.data_ptr(), layer.in_features, layer.out_features) == (
        weight.data.data_ptr(),
        160,
        20,
    )
    loaded = QuantLinear(other, bias=bias * 0)
    loaded.load_state_dict(layer.state_dict())
    stored = io.BytesIO()
    torch.save(copy.deepcopy(layer), stored)
    for each in (
        layer,
        loaded,
        torch.load(io.BytesIO(stored.getvalue()), weights_only=False),
        copy.deepcopy(layer).double().half(),
    ):
        assert_equal(each(x), wanted)
    assert_equal(layer(x.clone().requires_grad_()).detach(), wanted)
    assert calls(layer) == {SERVED: 1, "the call needs gradients": 1}
    assert format in repr(layer)


def test_zero_points_are_never_dropped_by_loading(backend):
    layer = QuantLinear(weight_of(backend, "int4", 8, 64, has_zero=False)[0])
    with pytest.raises(ValueError, match="weight_zero was given, but this layer was made without one"):
        layer.load_state_dict(QuantLinear(weight_of(backend, "int4", 8, 64)[0]).state_dict(), strict=False)


@pytest.mark.parametrize("static", [None, 0.02])
@pytest.mark.parametrize("format", ["int8", "fp8"])
def test_activations_are_quantised_by_token_or_by_a_static_scale(backend, format, static):
    (weight, values), x = weight_of(backend, format, 20, 128, **DESCRIBED[format]), backend.normal(3, 128)
    scale = None if static is None else backend.place(torch.tensor([static]))
    layer = QuantLinear(weight, quantize_activations=True, input_scale=scale)
    codes, scales = amdkern.quantize_tokens(x, scale, out_dtype=torch.int8 if format == "int8" else None)
    rounded = codes.cpu().double() * scales.cpu()
    for result in (layer(x), layer(x.clone().requires_grad_())):
        assert_close(result, rounded, values)
    assert static is None or rounded.abs().max() < x.abs().max() or format == "fp8"


@pytest.mark.parametrize(
    ("format", "block", "error"),
    [
        ("int4", None, 0.1),
        ("int4", (1, 32), 0.08),
        ("int8", None, 0.01),
        ("nvfp4", None, 0.13),
        ("fp8", (32, 32), 0.04),
    ],
)
def test_quantising_a_linear_to_a_format_of_quantize(backend, format, block, error):
    linear, x = torch.nn.Linear(160, 24, device=backend.device, dtype=torch.bfloat16), backend.normal(3, 160)
    assert (
        0
        < (QuantLinear.from_linear(linear, format, block=block)(x) - linear(x)).norm()
        < error * linear(x).norm()
    )


def test_what_a_quantized_cannot_go_with_is_refused(backend):
    int4, one = weight_of(backend, "int4", 8, 64)[0], backend.place(torch.ones(1))
    order = torch.arange(64, device=backend.device)
    for options, error, text in [
        ({"weight_scale": one}, TypeError, "holds its own"),
        ({"quantize_activations": True}, TypeError, "is int4, which takes only"),
        ({"input_scale": one}, ValueError, "only activations that meet fp8 or int8"),
        ({"input_order": order // 2}, ValueError, "each of 0 to 63 once"),
        ({"input_order": order.float()}, ValueError, "in int32 or int64"),
        ({"blocked_scales": True}, ValueError, "blocked_scales is set"),
    ]:
        with pytest.raises(error, match=text):
            QuantLinear(int4, **options)
    with pytest.raises(ValueError, match=r"must be \[\.\.\., 64\]"):
        QuantLinear(int4, input_order=order)(backend.normal(1, 96))


@pytest.mark.parametrize("format", ["int4", "int8", "nvfp4", "mxfp4"])
def test_a_gpu_dequantises_a_slow_format_once_for_a_long_prefill(backend, format):
    weight, bias = amdkern.quantize(backend.normal(16, 128), format), backend.normal(16)
    layer, x = QuantLinear(weight, None, bias), backend.normal(2, 256, 128)
    is_handed_over = backend.is_gpu and format != "mxfp4"
    on_codes = amdkern.wvsplitk_gemm(x, weight, bias)
    wanted = torch.nn.functional.linear(x, amdkern.dequantize(weight), bias) if is_handed_over else on_codes
    assert layer.why_not(x[:, 1:]) is None
    assert ("512 tokens or more" in str(layer.why_not(x))) == is_handed_over
    assert torch.equal(layer(x), wanted)
    assert (SERVED in layer.calls) != is_handed_over
    fields = None, format, weight.block, weight.zero, weight.global_scale
    assert torch.equal(torch.ops.amdkern.quant_linear(x, weight.data, bias, weight.scale, *fields), wanted)
    with pytest.raises(ValueError, match="128"):
        layer(backend.normal(512, 256))
    amdkern.set_batch_invariant(True)
    try:
        assert layer.why_not(x) is None
    finally:
        amdkern.set_batch_invariant(False)
