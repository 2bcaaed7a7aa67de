"""quantize_activations gives the same values on every chip, and where torch serves the call."""

import pytest
import torch
from amdkern import Activation, dequantize_mx, quantize_block, quantize_mx
from amdkern.nn import QuantLinear
from support import moe
from support.scaled import put

FORMATS = [("e2m1", True), ("e2m1", "fp8"), ("e4m3", True), ("blocks", True), ("rows", True)]


@pytest.mark.parametrize("tokens", [2, 40])
@pytest.mark.parametrize("format", ["blocks", "rows"])
def test_a_code_times_its_block_scale_is_not_rounded(backend, format, tokens):
    """bf16 would lose up to 2^-9 of each, which is many of fp16's last places."""
    activation = Activation("relu2", gated=False)
    case = moe.layer(
        backend, tokens, 1, 1, 160, 32, format, torch.float16, activation, quantize_activations=True
    )
    case.w1.codes.copy_(torch.eye(32, 160))
    case.w1.values = torch.eye(32, 160)[None].double()
    case.w1.scale.fill_(1)
    case.x.copy_(torch.rand(case.x.shape) * 3)
    case.assert_close(case(), 2**-11)


@pytest.mark.parametrize("tokens", [2, 20])
@pytest.mark.parametrize(("format", "mode"), FORMATS)
def test_an_infinity_makes_its_token_nan_however_small_the_weights_are(backend, format, mode, tokens):
    case = moe.layer(backend, tokens, 1, 1, 32, format=format, quantize_activations=mode)
    case.w1.scale.fill_(90 if case.w1.scale.dtype is torch.uint8 else 2.0**-37)
    case.x[0, 3] = -torch.inf
    result = case()
    assert result[0].isnan().all()
    assert result[1:].isfinite().all()


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "fp8_block"])
def test_quant_linear_quantises_whoever_serves_it(backend, format):
    linear = torch.nn.Linear(160, 8, device=backend.device, dtype=torch.float16)
    layer, x = (
        QuantLinear.from_linear(linear, format, quantize_activations=True),
        backend.normal(3, 160).half(),
    )
    x[2, 40] = torch.inf
    served, by_torch = layer(x), layer(x.requires_grad_())
    assert served[2].isnan().all()
    torch.testing.assert_close(by_torch, served, rtol=2**-10, atol=2**-11, equal_nan=True)
    layer.quantize_activations = False
    assert (layer(x) - served)[:2].abs().max() > 2**-7
    (straight_through,) = torch.autograd.grad(by_torch[:2].sum(), x)
    torch.testing.assert_close(
        straight_through[:2], torch.autograd.grad(layer(x)[:2].sum(), x)[0][:2], rtol=0, atol=2**-9
    )


@pytest.mark.parametrize(("format", "mode"), FORMATS)
def test_the_expert_operator_quantises_when_it_needs_gradients(backend, format, mode):
    case = moe.layer(backend, 3, format=format, activation=Activation("relu2"), quantize_activations=mode)
    case.x.copy_(torch.randint(-40, 41, case.x.shape) / 16)
    given = case.arguments() | {"activation": "relu2", "quantize_activations": True, "as_fp8": mode == "fp8"}
    result = torch.ops.amdkern.moe_gemm(**given | {"x": case.x.clone().requires_grad_()})
    case.assert_close(result.detach(), 2**-7)
    assert result.grad_fn


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "fp8_block"])
def test_torch_rounds_activations_to_the_quantisers_very_values(backend, format):
    from amdkern._torch.checkpoints import dequantize, round_activations

    x = put(backend, (torch.randn(16, 160) * 2.0 ** torch.randint(-126, 120, (16, 1))).bfloat16())
    x[0], x[1, 0], x[2, 0], x[3, 0] = 0, torch.inf, torch.nan, torch.finfo(x.dtype).max
    if format == "fp8_block":
        wanted = dequantize(*quantize_block(x), block_rows=1)
    else:
        wanted = dequantize_mx(*quantize_mx(x, format, rounding="rceil_nan"), out_dtype=torch.float32)
    torch.testing.assert_close(round_activations(x, format), wanted, rtol=0, atol=0, equal_nan=True)
