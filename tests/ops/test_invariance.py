"""With set_batch_invariant, a row has the same bits in any batch. Sums here are far from exact."""

import os

import amdkern
import pytest
import torch
from amdkern import Activation, conv2d, gemm, grouped_gemm, moe_gemm, wvsplitk_gemm
from support import formats
from support.convolution import laid_out
from support.tensors import assert_close

BF16, FP32 = torch.bfloat16, torch.float32
TOKENS, BATCHES = 1000, (1, 2, 17, 64, 300)


@pytest.fixture
def invariant():
    amdkern.set_batch_invariant(True)
    yield
    amdkern.set_batch_invariant(False)


def batches_that_differ(backend, call, total=TOKENS, batches=BATCHES):
    """`call` takes the indices of rows. They are dealt at random into batches of each size."""
    whole, differing = call(torch.arange(total, device=backend.device)), set()
    assert whole.isfinite().all()
    assert whole.any()
    for size in batches:
        # A simulated GPU takes a whole tile's time for one row, and so by default runs only some batches.
        count = 2 if backend.is_simulated and not os.environ.get("EVERY_BATCH") else None
        for rows in torch.randperm(total).to(backend.device).split(size)[:count]:
            if not torch.equal(call(rows), whole[rows]):
                differing.add(size)
    return differing


def linear_of(backend, format, k=1024, **options):
    (weight, _), x = formats.any_weight(backend, format, 16, k, exact=False), backend.normal(TOKENS, k)
    bias = backend.normal(16, dtype=FP32)
    return lambda rows: wvsplitk_gemm(x[rows], weight, bias, out_dtype=FP32, **options)


@pytest.mark.parametrize("format", formats.WEIGHTS)
def test_linear_layers(backend, invariant, format):
    k = 1024 if format in ("bf16", "int4") or not backend.is_simulated else 256
    assert not batches_that_differ(backend, linear_of(backend, format, k))


def streams(op, *args, **options):
    return any("stream" in launch.kernel for launch in amdkern.launches(op, *args, **options))


# Odd and even counts of steps, a partial one, and splits that are alike or not.
@pytest.mark.parametrize("k", [136, 192, 512, 648, 1160, 2048, 2304, 2312, 8192])
def test_few_tokens_stream_and_keep_the_tiles_order(backend, invariant, dtype, k):
    x, weight, bias = (backend.normal(*shape, dtype=dtype) for shape in ((65, k), (40, k), (40,)))
    if backend.name not in ("cpu", "sm_90a") and k > 256:  # gfx950's tile takes shorter rows at any batch
        assert streams(wvsplitk_gemm, x[:1], weight) and not streams(wvsplitk_gemm, x, weight)
    whole = wvsplitk_gemm(x, weight, bias, out_dtype=FP32)
    assert_close(whole, x, weight, bias)
    for tokens in (1, 8, 16, 32, 64):
        assert torch.equal(wvsplitk_gemm(x[:tokens], weight, bias, out_dtype=FP32), whole[:tokens])


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh", "relu2"])
@pytest.mark.parametrize("k", [192, 648])
def test_each_kernels_epilogue_rounds_alike(backend, invariant, dtype, activation, k):
    x, weight, bias, residual = (
        backend.normal(*shape, dtype=dtype) / 4 for shape in ((65, k), (64, k), (64,), (65, 64))
    )
    for out_dtype in (FP32, dtype):
        options = {"activation": activation, "out_dtype": out_dtype}
        few, whole = (wvsplitk_gemm(x[:n], weight, bias, residual=residual[:n], **options) for n in (32, 65))
        assert torch.equal(few, whole[:32])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_experts_stream_and_keep_the_tiles_order(backend, invariant, dtype, is_shuffled):
    w1, w2 = backend.normal(4, 144, 256, dtype=dtype) / 8, backend.normal(4, 256, 72, dtype=dtype)
    w1, w2 = (amdkern.preshuffle(each) if is_shuffled else each for each in (w1, w2))
    x, weights = backend.normal(600, 256, dtype=dtype), torch.rand(600, 2, device=backend.device)
    ids = torch.randint(4, (600, 2), device=backend.device)
    whole = moe_gemm(x, w1, w2, weights, ids)
    for tokens in (1, 3, 20, 50):
        assert torch.equal(moe_gemm(x[:tokens], w1, w2, weights[:tokens], ids[:tokens]), whole[:tokens])


def test_a_transposed_weight(backend, invariant):
    x, stored = backend.normal(TOKENS, 136), backend.normal(136, 16)
    assert not batches_that_differ(backend, lambda rows: wvsplitk_gemm(x[rows], stored.T, out_dtype=FP32))


def test_a_gated_layer(backend, invariant):
    assert not batches_that_differ(backend, linear_of(backend, "bf16", 128, activation=Activation("silu")))


def test_without_the_mode_rows_do_depend_on_their_batch(backend):
    assert not amdkern.is_batch_invariant()
    assert batches_that_differ(backend, linear_of(backend, "bf16"))


@pytest.mark.parametrize("kind", ["mxfp8", "blocks", "int8"])
def test_quantised_tokens(backend, invariant, kind):
    x, weight = backend.normal(TOKENS, 256), backend.normal(32, 256)

    def call(rows):
        if kind == "mxfp8":
            (a, a_scale), (b, b_scale) = amdkern.quantize_mx(x[rows]), amdkern.quantize_mx(weight)
            return amdkern.mxfp8_gemm(a, b, a_scale, b_scale, out_dtype=FP32)
        if kind == "blocks":
            a, a_scale = amdkern.quantize_block(x[rows], (1, 128))
            b, b_scale = amdkern.quantize_block(weight, (128, 128))
            return amdkern.blockscale_gemm(a, b, a_scale, b_scale, out_dtype=FP32)
        a, scale = amdkern.quantize_tokens(x[rows], out_dtype=torch.int8)
        return wvsplitk_gemm(a, amdkern.quantize(weight, "int8"), x_scale=scale, out_dtype=FP32)

    assert not batches_that_differ(backend, call)


@pytest.mark.parametrize("type", [BF16, FP32], ids=str)
def test_gemm(backend, invariant, type):
    a, b = backend.normal(TOKENS, 136, dtype=type), backend.normal(136, 8, dtype=type)
    assert not batches_that_differ(backend, lambda rows: gemm(a[rows], b, alpha=0.3, out_dtype=FP32))


def test_a_rare_value_in_another_row_changes_nothing(backend, invariant):
    """Infinities and the codes that FNUZ lacks send a tile to a slower loop."""
    (a, a_scale), (b, b_scale) = (
        amdkern.quantize_block(backend.normal(*shape), block)
        for shape, block in (((20, 256), (1, 128)), ((16, 256), (128, 128)))
    )
    before = amdkern.blockscale_gemm(a, b, a_scale, b_scale, out_dtype=FP32)
    a.view(torch.uint8)[19, 5:7] = torch.tensor([0x80, 0x7F], dtype=torch.uint8)
    after = amdkern.blockscale_gemm(a, b, a_scale, b_scale, out_dtype=FP32)
    assert torch.equal(after[:19], before[:19])
    assert after[19].isnan().all()


@pytest.mark.parametrize("format", ["bf16", "int4", "mxfp4"])
def test_expert_layers_whatever_the_routing_of_the_others(backend, invariant, format):
    w1, w2 = (
        formats.any_weight(backend, format, 3, *shape, exact=False)[0] for shape in ((64, 64), (64, 32))
    )
    x, weights = backend.normal(TOKENS, 64, dtype=BF16) / 8, torch.rand(TOKENS, 2, device=backend.device)
    ids = torch.randint(3, (TOKENS, 2), device=backend.device)
    assert not batches_that_differ(backend, lambda rows: moe_gemm(x[rows], w1, w2, weights[rows], ids[rows]))


def test_grouped_gemm_whatever_the_other_groups(backend, invariant):
    x, weight = backend.normal(TOKENS, 200), backend.normal(3, 8, 200)
    groups = torch.randint(3, (TOKENS,), device=backend.device)

    def call(rows):
        order = groups[rows].argsort(stable=True)
        ends = groups[rows].bincount(minlength=3).cumsum(0).int()
        return grouped_gemm(x[rows[order]], weight, ends)[order.argsort()]

    assert not batches_that_differ(backend, call)


@pytest.mark.parametrize(
    ("layout", "channels", "taps", "groups", "type"),
    [
        ("nhwc", 64, 3, 1, BF16),
        ("nchw", 24, 2, 1, BF16),
        ("nchw", 64, 1, 1, BF16),
        ("nchw", 8, 3, 8, BF16),
        ("nhwc", 8, 2, 1, FP32),
    ],
)
def test_convolution_over_its_batch(backend, invariant, layout, channels, taps, groups, type):
    total = 100 if backend.is_simulated and not os.environ.get("EVERY_BATCH") else TOKENS
    x = torch.randn(total, channels, 2 if taps == 1 else 3, 4, device=backend.device).to(type)
    weight = laid_out(backend, torch.randn(8, channels // groups, taps, taps).to(type), layout)

    def call(rows):
        return conv2d(laid_out(backend, x[rows], layout), weight, groups=groups, out_dtype=FP32)

    assert not batches_that_differ(backend, call, total, [each for each in BATCHES if each < total])


@torch.no_grad()
def test_layers_serve_every_size_and_stay_accurate(backend, invariant):
    layer = amdkern.nn.Linear(72, 8, device=backend.device, dtype=BF16)
    x = backend.normal(300, 72)
    assert_close(layer(x), x, layer.weight, layer.bias)
    assert torch.equal(amdkern.linear(x[7], layer.weight, layer.bias), layer(x)[7])
    assert layer.calls == {amdkern.nn.SERVED: 2}


def test_only_a_bool_sets_the_mode():
    with pytest.raises(TypeError, match="enabled is '0', but must be True or False"):
        amdkern.set_batch_invariant("0")


@torch.no_grad()
def test_quantised_layers_and_tokens_in_runs(backend, invariant):
    linear = torch.nn.Linear(128, 8, device=backend.device, dtype=BF16)
    layer = amdkern.nn.QuantLinear.from_linear(linear, "fp8_block", quantize_activations=True)
    x = backend.normal(4, 30, 128)
    for call in (layer, amdkern.nn.replace(linear)):
        assert torch.equal(call(x[1:3, 5:8]), call(x)[1:3, 5:8])
        assert list(call.calls) == [amdkern.nn.SERVED]
