"""The plain functions run amdkern's kernel and have torch's gradients."""

import amdkern
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from amdkern import Activation, Quantized
from support import moe
from support.scaled import fp8, mx
from support.tensors import Backend
from torch.autograd import forward_ad

CPU = Backend("cpu", "cpu", "cpu")


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same_gradients(ours, theirs, inputs, **tolerances):
    torch.testing.assert_close(ours, theirs, check_dtype=False, **tolerances)
    weights = torch.randn(ours.shape)
    found = (torch.autograd.grad((each * weights).sum(), inputs) for each in (ours, theirs))
    torch.testing.assert_close(*found, **tolerances)


def test_a_residual_connection_round_a_convolution(backend):
    x, w = (
        backend.place(torch.randint(-2, 3, shape).half()).requires_grad_()
        for shape in ((1, 4, 5, 5), (4, 4, 3, 3))
    )
    (x + amdkern.conv2d(x, w, padding=1)).sum().backward()
    wanted = torch.autograd.grad((x + F.conv2d(x, w, padding=1)).sum(), (x, w))
    torch.testing.assert_close((x.grad, w.grad), wanted, rtol=0, atol=0)


def test_the_result_is_the_kernels_own(monkeypatch):
    x, (weight, bias) = torch.randn(3, 4096), leaves((8, 4096), (8,))
    monkeypatch.setattr(F, "linear", None)
    result = amdkern.wvsplitk_gemm(x, weight, bias)
    assert result.requires_grad
    assert torch.equal(result, amdkern.wvsplitk_gemm(x, weight.detach(), bias.detach()))


def test_no_graph_is_made_where_none_is_wanted():
    x, weight = leaves((2, 32), (3, 32))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not amdkern.wvsplitk_gemm(x, weight).requires_grad
    assert not amdkern.quantize_block(weight)[1].requires_grad
    assert amdkern.explain("wvsplitk_gemm", x, weight).startswith("wvsplitk_gemm")
    assert isinstance(amdkern.wvsplitk_gemm(np.ones((2, 32), np.float32), weight), np.ndarray)


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (1, {"stride": 2, "padding": 1}),
        (2, {"padding": "same", "dilation": (1, 2), "groups": 2}),
        (3, {"stride": [1], "padding": (0, 1, 2)}),
    ],
)
def test_convolutions(rank, options):
    inputs = leaves((2, 4, *[6] * rank), (6, 4 // options.get("groups", 1), *[3] * rank), (6,))
    ours, theirs = (getattr(each, f"conv{rank}d")(*inputs, **options) for each in (amdkern, F))
    assert_same_gradients(ours, theirs, inputs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (1, {"stride": 3, "padding": 2, "output_padding": 1}),
        (2, {"stride": 2, "dilation": 3, "output_padding": 2, "groups": 2}),
    ],
)
def test_transposed_convolutions(rank, options):
    inputs = leaves((2, 4, *[3] * rank), (4, 6 // options.get("groups", 1), *[2] * rank), (6,))
    ours, theirs = (getattr(each, f"conv_transpose{rank}d")(*inputs, **options) for each in (amdkern, F))
    assert_same_gradients(ours, theirs, inputs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("batch", [0, 2])
def test_a_weights_gradient_can_be_differentiated(batch):
    x, gradient = inputs = leaves((batch, 4, 9, 8), (batch, 6, 4, 3))
    call = x, (6, 2, 3, 2), gradient, (2, 3), 1, (2, 1), 2
    ours = amdkern.conv_backward_weight(*call)
    if batch:
        assert_same_gradients(ours, torch.nn.grad.conv2d_weight(*call), inputs, rtol=1e-4, atol=1e-4)
    else:
        assert [each.shape for each in torch.autograd.grad(ours.sum(), inputs)] == [x.shape, gradient.shape]


@pytest.mark.parametrize("shapes", [((2, 1, 3, 4), (5, 4, 6)), ((4,), (2, 4, 6)), ((6, 4), (4,))])
def test_gemm_and_its_second_derivatives(shapes):
    def function(a, b, bias, residual, multiplier):
        return amdkern.gemm(
            a, b, bias, alpha=0.5, residual=residual, beta=2, activation="relu", multiplier=multiplier
        )

    inputs = [each.double() for each in leaves(*shapes, (6,), (), (1,))]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("equation", ["akb,ck->cab", "...b,ck", "aab,ck->bk", "a...,ca->...c", "akb,ak->b"])
def test_contract(equation):
    inputs = leaves((3, 3, 2), (1, 3))
    assert_same_gradients(amdkern.contract(equation, *inputs), torch.einsum(equation, *inputs), inputs)


@pytest.mark.parametrize("kind", ["plain", "e2m1"])
def test_a_gated_linear_layer(kind):
    b = mx(CPU, (8, 32), kind.replace("plain", "fp32"))
    x, bias, residual = inputs = leaves((2, 3, 32), (8,), (2, 3, 8))
    weight = b.codes if b.scale is None else Quantized(b.codes, b.scale, "mxfp4")
    gates, ups = (F.linear(x, b.values.float(), bias) + residual).chunk(2, -1)
    ours = amdkern.wvsplitk_gemm(x, weight, bias, activation=Activation("silu"), residual=residual)
    assert_same_gradients(ours, F.silu(gates) * ups, inputs, rtol=1e-4, atol=1e-2)


def test_dense_gradients_call_none_of_torchs_products():
    x, weight, filters = leaves((2, 4, 8), (8, 8), (4, 4, 3))
    with torch.profiler.profile() as trace:
        amdkern.gemm(
            amdkern.wvsplitk_gemm(amdkern.conv1d(x, filters, padding=1), weight), weight
        ).sum().backward()
    assert not {"aten::mm", "aten::bmm", "aten::convolution_backward"} & {
        each.name for each in trace.events()
    }
    assert all(each.grad.any() for each in (x, weight, filters))


def test_a_residual_that_comes_of_the_input_is_counted_once():
    x, w = inputs = leaves((2, 5, 5), (2, 2, 2, 3))
    ours = amdkern.conv2d(x, w, padding=((0, 1), 1), residual=x * 3, activation="silu")
    assert_same_gradients(
        ours, F.silu(F.conv2d(F.pad(x, (1, 1, 0, 1)), w) + x * 3), inputs, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("kind", ["e2m1", "e4m3", "blocks", "plain"])
def test_quantised_and_preshuffled_weights(kind, shuffled):
    b = (
        fp8(CPU, (20, 160), block=(128, 128))
        if kind == "blocks"
        else mx(CPU, (20, 160), kind.replace("plain", "fp32"))
    )
    x, bias = inputs = leaves((2, 3, 160), (20,))
    weight, scale = (amdkern.preshuffle(b.codes, b.scale), None) if shuffled else (b.codes, b.scale)
    if kind in ("blocks", "plain"):
        ours = amdkern.wvsplitk_gemm(x, weight, bias, weight_scale=scale)
    else:
        ours = amdkern.mxfp8_gemm(x, weight, None, scale, bias, out_dtype=torch.float32)
    assert_same_gradients(ours, F.linear(x, b.values.float(), bias), inputs, rtol=1e-4, atol=1e-3)


def test_a_quantized_says_what_its_scales_mean_to_the_gradient_too():
    rows, (x,) = fp8(CPU, (2, 256), block=(1, None)), leaves((3, 256))
    ours = amdkern.wvsplitk_gemm(x, Quantized(rows.codes, rows.scale.T, "fp8", block=(1, 256)))
    assert_same_gradients(ours, F.linear(x, rows.values.float()), [x], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("format", "restarts"), [("plain", True), ("blocks", True), ("blocks", False), ("e2m1", True)]
)
def test_experts(format, restarts):
    case = moe.layer(CPU, 4, 2, 2, 32, 96, format, torch.float32, Activation("gelu"), restarts=restarts)
    inputs = [case.x.requires_grad_(), case.weights.requires_grad_()]
    gates, ups = (case.w1.values.float()[case.ids] @ case.x[:, None, :, None]).chunk(2, 2)
    rows = (case.w2.values.float()[case.ids] @ (F.gelu(gates) * ups))[..., 0]
    theirs = (rows * case.weights[..., None]).sum(1)
    assert_same_gradients(case(shuffled=not restarts), theirs, inputs, rtol=1e-4, atol=1e-3)


def test_the_expert_operator_does_not_guess_a_layout_for_gradients_either():
    case = moe.layer(CPU, 2, 1, 1, 32, 96, "blocks", torch.float32, Activation("silu"))
    given = case.arguments() | {"w1": case.w1.codes, "w1_scale": case.w1.scale, "activation": "silu"}
    for x in (case.x, case.x.clone().requires_grad_()):
        with pytest.raises(ValueError, match="fits both"):
            torch.ops.amdkern.moe_gemm(**given | {"x": x})
        case.assert_close(torch.ops.amdkern.moe_gemm(**given | {"x": x}, w1_parts=[96, 96]).detach(), 1e-5)


def test_grouped_gemm():
    x, weights, bias = inputs = leaves((5, 8), (2, 3, 8), (2, 3))
    theirs = torch.cat(
        [F.linear(x[:1], weights[0], bias[0]), F.linear(x[1:4], weights[1], bias[1]), x[4:, :3] * 0]
    )
    assert_same_gradients(amdkern.grouped_gemm(x, weights, torch.tensor([1, 4]), bias=bias), theirs, inputs)


def test_out_takes_the_gradient_and_can_be_used_again():
    x, weight = inputs = leaves((2, 8), (3, 8))
    out, buffer = torch.empty(2, 3), torch.zeros(2, 6)
    for _ in range(3):
        assert amdkern.wvsplitk_gemm(x, weight, out=out) is out
    assert not any(hasattr(node, "places") for node, _ in out.grad_fn.next_functions)
    assert_same_gradients(out, F.linear(x, weight), inputs)
    for columns in (slice(3), slice(3, 6), slice(3)):
        amdkern.wvsplitk_gemm(x, weight, out=buffer[:, columns])
    assert_same_gradients(buffer, F.linear(x, weight).repeat(1, 2), inputs)


def test_a_residual_that_is_out():
    x, w = inputs = leaves((1, 2, 4, 4), (2, 2, 1, 1))
    out = x * 2
    amdkern.conv2d(x, w, residual=out, activation="gelu", out=out)
    assert_same_gradients(out, F.gelu(F.conv2d(x, w) + x * 2), inputs, rtol=1e-4, atol=1e-4)


def test_a_leaf_is_never_written():
    x, out = leaves((2, 2), (2, 2))
    before = out.detach().clone()
    for name, tensor in (("out", out), ("out", out[:]), ("workspace", out * 1)):
        with pytest.raises(ValueError, match="requires grad"):
            amdkern.wvsplitk_gemm(x, x, **{name: tensor})
    assert torch.equal(out, before)


def test_second_derivatives_and_forward_mode():
    x, weight = leaves((2, 8), (3, 8))

    def derivatives(function):
        (first,) = torch.autograd.grad(function(x, weight).square().sum(), x, create_graph=True)
        with forward_ad.dual_level(), torch.no_grad():
            tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x * 2), weight)).tangent
        return torch.autograd.grad(first.sum(), weight), tangent

    torch.testing.assert_close(derivatives(amdkern.wvsplitk_gemm), derivatives(F.linear))


def test_operands_of_inference_mode_and_of_other_libraries():
    with torch.inference_mode():
        x = torch.ones(2, 8)
    (bias,) = leaves((3,))
    amdkern.wvsplitk_gemm(x, np.ones((3, 8), np.float32), bias).sum().backward()
    assert bias.grad.tolist() == [2, 2, 2]


def test_an_input_that_changed_since_is_noticed():
    x, (weight,) = torch.ones(2, 8), leaves((3, 8))
    result = amdkern.wvsplitk_gemm(x, weight)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
