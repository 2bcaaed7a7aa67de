"""wvsplitk_gemm's residual and activation, for every format of weight and any number of tokens."""

import re

import pytest
import torch
from amdkern import Activation, launches, wvsplitk_gemm
from support import formats, moe
from support.convolution import ACTIVATIONS
from support.formats import assert_equal
from support.tensors import assert_near, assert_nothing_else_written, integers

BF16 = torch.bfloat16
EXACT = (
    None,
    "relu",
    Activation("relu2", limit=3.0),
    Activation("relu2", interleaved=True, beta=1.0, limit=3.0),
    Activation("relu2", gated=False, limit=2.0),
)


def finished(sums, activation):
    return (
        moe.activate(activation, sums)
        if isinstance(activation, Activation)
        else ACTIVATIONS[activation](sums)
    )


@pytest.mark.parametrize("tokens", [1, 3, 13, 70])
@pytest.mark.parametrize("format", formats.WEIGHTS)
def test_every_format_is_finished_exactly(backend, format, tokens):
    weight, values = formats.any_weight(backend, format, 36, 128)
    x, bias = backend.place(integers(tokens, 128, dtype=BF16)), backend.place(integers(36, dtype=BF16))
    for index, activation in enumerate(EXACT):
        shape = ((tokens, 36), (tokens, 1), (36,), (tokens, 36))[(index + tokens) % 4]
        residual = backend.place(integers(shape, dtype=(BF16, torch.float32)[index % 2]))
        sums = x.cpu().double() @ values.T + bias.cpu() + residual.cpu()
        wanted = finished(sums, activation)
        out = backend.blank(wanted.shape, BF16, (40, 1))
        wvsplitk_gemm(x, weight, bias, activation=activation, residual=residual, out=out)
        assert_equal(out, wanted)
        assert_nothing_else_written(out)


@pytest.mark.parametrize("tokens", [1, 13])
def test_a_transposed_weight_is_finished_exactly(backend, tokens):
    x, stored, residual = (
        backend.place(integers(*shape, dtype=BF16)) for shape in ((tokens, 72), (72, 48), (tokens, 48))
    )
    sums = x.cpu().double() @ stored.cpu().double() + residual.cpu()
    for activation in EXACT:
        result = wvsplitk_gemm(x, stored.T, activation=activation, residual=residual)
        assert_equal(result, finished(sums, activation))


def test_every_kernel_for_plain_weights_gates_and_adds(backend, variant):
    tokens = int(found[1]) if (found := re.search(r"_t(\d+)", variant)) else 2
    x, weight, residual = (
        backend.place_aligned(integers(*shape, dtype=BF16))
        for shape in ((tokens, 72), (38, 72), (tokens, 38))
    )
    for activation in EXACT[1:4]:
        result = wvsplitk_gemm(x, weight, activation=activation, residual=residual, variant=variant)
        assert_equal(
            result, finished(x.cpu().double() @ weight.cpu().double().T + residual.cpu(), activation)
        )


@pytest.mark.parametrize("tokens", [2, 40])
@pytest.mark.parametrize(
    "activation",
    [
        "silu",
        "gelu",
        "gelu_tanh",
        Activation("silu"),
        Activation("gelu_tanh", interleaved=True),
        Activation("situ", alpha=4.0),
    ],
    ids=str,
)
def test_the_sums_are_activated_before_they_are_rounded(backend, activation, tokens):
    x, weight = (
        backend.place(integers(2, tokens // 2, 600, dtype=BF16) / 8),
        backend.place(integers(24, 600, dtype=BF16) / 8),
    )
    sums = x.cpu().double() @ weight.cpu().double().T
    assert_near(
        wvsplitk_gemm(x, weight, activation=activation), finished(sums, activation), sums.abs().max() ** 2
    )


@pytest.mark.parametrize("format", ["bf16", "int4"])
@pytest.mark.parametrize("tokens", [1, 70])
def test_the_residual_may_be_the_result(backend, format, tokens):
    (weight, values), x = formats.any_weight(backend, format, 8, 2048), integers(tokens, 2048, dtype=BF16)
    out = backend.place(integers(tokens, 8, dtype=BF16))
    wanted = x.double() @ values.T + out.cpu()
    assert_equal(wvsplitk_gemm(backend.place(x), weight, residual=out, out=out), wanted)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("format", formats.WEIGHTS)
def test_a_decoding_mlp_is_two_launches(format, target):
    x, hidden = (torch.empty(1, size, dtype=BF16, device="meta") for size in (4096, 14336))
    up, down = (formats.meta_weight(format, *shape) for shape in ((28672, 4096), (4096, 14336)))
    assert len(launches(wvsplitk_gemm, x, up, activation=Activation("silu"), target=target)) == 1
    assert len(launches(wvsplitk_gemm, hidden, down, residual=x, target=target)) == 1


@pytest.mark.parametrize("format", ["bf16", "int4"])
@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"activation": "swiglu"}, ValueError, "activation is 'swiglu', but must be None, an Activation or"),
        ({"activation": torch.relu}, TypeError, "activation is"),
        ({"activation": Activation("silu")}, ValueError, "must have an even number"),
        ({"residual": torch.zeros(3, 7)}, ValueError, "residual has shape [3, 7]"),
        ({"residual": torch.zeros(7).int()}, TypeError, "residual is int32"),
    ],
)
def test_a_bad_call_is_refused_with_nothing_written(backend, format, options, error, text):
    out, (weight, _) = backend.blank((2, 7), BF16), formats.any_weight(backend, format, 7, 64)
    options = {name: backend.place(each) if torch.is_tensor(each) else each for name, each in options.items()}
    with pytest.raises(error, match=re.escape(text)):
        wvsplitk_gemm(backend.normal(2, 64), weight, **options, out=out)
    assert out.isnan().all()
