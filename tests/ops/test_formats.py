"""int4, int8, NVFP4 and fp8 in groups, against float64 on the dequantised weight."""

import random
import re
from dataclasses import replace

import amdkern
import pytest
import torch
import torch.nn.functional as F
from amdkern import (
    Activation,
    Quantized,
    dequantize,
    explain,
    grouped_gemm,
    moe_gemm,
    preshuffle,
    wvsplitk_gemm,
)
from support.formats import E4M3, aligned, any_weight, assert_equal, packed, spread, tokens_of, weight_of
from support.scaled import FP4_VALUES, FP8, put
from support.tensors import HALF_TYPES, assert_near, assert_nothing_else_written, integers, random_strides

BF16, FP16, F32 = torch.bfloat16, torch.float16, torch.float32
KINDS = {
    "int4": {"format": "int4", "block": (1, 128), "scale_type": FP16},
    "int4, symmetric 32": {"format": "int4", "has_zero": False},
    "int4 by row": {"format": "int4", "block": (1, None)},
    "int8 by row": {"format": "int8", "block": (1, None), "most": 9},
    "int8, 64": {"format": "int8", "block": (1, 64), "most": 9},
    "fp8, 32 x 32": {"format": "fp8", "block": (32, 32), "scale_type": torch.uint8},
    "nvfp4": {"format": "nvfp4"},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def made(backend, kind, *shape, **options):
    options = KINDS[kind] | options
    return weight_of(backend, options.pop("format"), *shape, **options)


def test_every_kernel_is_exact_at_the_edges_of_its_tile_and_of_k(backend, format_kernel):
    kernel = format_kernel
    unit, step = kernel.k_unit, kernel.step
    sizes = [
        (kernel.tokens + 1, 3, 203),
        (2, kernel.rows + 5, 160),
        (1, 35, max(2 * step + 32, 416)),
        (min(kernel.tokens, 19), 17, max(step, 256)),
    ]
    for index, (m, n, k) in enumerate(sizes * (1 if backend.is_simulated else 3)):
        k = max(k // unit, 1) * unit
        x, x_scale, tokens = tokens_of(backend, kernel.x_types[index % len(kernel.x_types)], m, k)
        weight, values = kernel.weight(backend, index + kernel.rows // 32 + kernel.tokens, n, k)
        bias, out = backend.place(integers(n, dtype=F32)), backend.blank((m, n), F32, (n + 8, 1))
        suffix = "_split1" if "x" in kernel.variant[-5:] and backend.is_gpu else ""
        wvsplitk_gemm(
            x, weight, bias, x_scale=x_scale, out=out, out_dtype=F32, variant=kernel.variant + suffix
        )
        assert_equal(out, tokens @ values.T + bias.cpu())
        assert_nothing_else_written(out)


def test_every_kernel_takes_preshuffled_weights_and_splits_of_k(backend, format_kernel):
    kernel = format_kernel
    x, x_scale, tokens = tokens_of(backend, kernel.x_types[0], min(kernel.tokens, 3), 416)
    weight, values = kernel.weight(backend, 0, 40, 416)
    suffix = "_split2" if "x" in kernel.variant[-5:] and backend.is_gpu else ""
    result = wvsplitk_gemm(
        x, preshuffle(weight), x_scale=x_scale, variant=kernel.variant + suffix, out_dtype=BF16
    )
    assert_equal(result, tokens @ values.T)


def test_every_kernel_takes_gated_experts(backend, format_kernel):
    kernel, quantizes = format_kernel, torch.int8 in format_kernel.x_types
    dtype, tokens, hidden, inner = BF16 if quantizes else kernel.x_types[-1], 3, 160, 160
    (w1, first), (w2, second) = (
        kernel.weight(backend, index, 2, *shape, most=9, parts=parts)
        for index, shape, parts in ((1, (2 * inner, hidden), (inner, inner)), (2, (hidden, inner), None))
    )
    x, ids = integers(tokens, hidden, dtype=dtype) / 64, torch.tensor([[1], [0], [1]])
    result = moe_gemm(
        backend.place(x),
        w1,
        w2,
        backend.place(torch.ones(tokens, 1)),
        put(backend, ids),
        variant=kernel.variant,
        quantize_activations=quantizes,
    )

    def rounded(rows):
        rows = rows.to(dtype).float()
        scale = rows.abs().amax(-1, keepdim=True) / 127
        return ((rows / scale).round().double() * scale if quantizes else rows).double()

    gates, ups = torch.einsum("tk,tnk->tn", rounded(x), first[ids[:, 0]]).chunk(2, -1)
    activated = rounded(F.silu(gates) * ups)
    error = result.cpu() - torch.einsum("tk,tnk->tn", activated, second[ids[:, 0]])
    assert (error.abs() <= 2**-7 * torch.einsum("tk,tnk->tn", activated.abs(), second[ids[:, 0]].abs())).all()


def every_code(backend, kernel):
    """Each row has every code of 4 bits, or an eighth of those of 8, under scales with full mantissas."""
    group = kernel.groups[0] or 32
    columns, scale = torch.arange(32), torch.rand(16, 1) + 1
    if kernel.format == "int4":
        codes, zero = (columns + torch.arange(16)[:, None]) % 16, torch.arange(16, dtype=torch.uint8)[:, None]
        zero[3] = 255
        weight = Quantized(
            aligned(backend, packed(codes)), put(backend, scale), "int4", zero=put(backend, zero)
        )
        return weight, (codes - zero) * scale.double()
    codes = (
        (columns + 32 * torch.arange(16)[:, None])
        .to(torch.uint8)
        .view(torch.int8 if kernel.format == "int8" else E4M3)
    )
    if kernel.format == "fp8":
        codes.view(torch.uint8)[codes.float().isnan()] = 0
    block = (1, group) if kernel.groups[0] else None
    if block:  # two groups, or its shape would say that the scale is a row's
        codes, scale = torch.cat([codes.view(torch.int8)] * 2, 1).view(codes.dtype), scale.repeat(1, 2)
    weight = Quantized(aligned(backend, codes), put(backend, scale), kernel.format, block=block)
    return weight, codes.double() * scale[:, :1]


def every_nvfp4(backend):
    """Every code under every scale but the NaNs, which come last."""
    scale = torch.arange(256, dtype=torch.uint8)
    scale = torch.cat([scale[1:127], scale[1:3], scale[128:255], scale[:1], scale[127:128], scale[1:2]]).view(
        -1, 2
    )
    codes = (torch.arange(32) + torch.arange(len(scale))[:, None]) % 16
    values = FP4_VALUES[codes] * scale.view(E4M3).double().repeat_interleave(16, 1)
    return Quantized(aligned(backend, packed(codes)), put(backend, scale), "nvfp4"), values


def test_every_code_decodes_exactly(backend, format_kernel):
    kernel = format_kernel
    weight, values = every_nvfp4(backend) if kernel.format == "nvfp4" else every_code(backend, kernel)
    k = values.shape[1]
    x = torch.eye(k)[: 32 if kernel.tokens > 1 else 3].to(kernel.x_types[-1])
    for tokens in x.split(2) if not backend.is_gpu and kernel.tokens == 1 else [x]:
        one = put(backend, torch.ones(1)) if x.itemsize == 1 else None
        result = wvsplitk_gemm(
            aligned(backend, tokens), weight, x_scale=one, out_dtype=F32, variant=kernel.variant
        )
        assert_equal(result, tokens.double() @ values.T)
    assert_equal(dequantize(weight, out_dtype=F32), values)


def test_int4_stays_accurate_under_a_large_mean_and_under_outliers(backend, format_kernel):
    kernel = format_kernel
    if kernel.format != "int4":
        return
    k, dtype = 512, kernel.x_types[-1]
    weight, values = kernel.weight(backend, 0, 16, k, exact=False)
    x = torch.randn(2, k) + 200
    x[1] = torch.randn(k) * torch.where(torch.rand(k) < 0.02, 1000, 1)
    x = x.to(dtype)
    result = wvsplitk_gemm(aligned(backend, x), weight, out_dtype=F32, variant=kernel.variant)
    # The zero point comes off a group's sum, so an outlier's rounding does not vanish with its own weight.
    magnitudes = [x[0].double().abs() @ values.abs().T, x[1].double().abs().sum() * values.abs().mean(1)]
    assert_near(result, x.double() @ values.T, torch.stack(magnitudes))


def test_infinite_and_huge_tokens_give_what_they_should(backend, format_kernel):
    kernel = format_kernel
    if kernel.format != "int4":
        return
    dtype = kernel.x_types[0]
    codes = torch.tensor([[9], [7], [8]]).expand(3, 128)
    weight = Quantized(aligned(backend, packed(codes)), put(backend, torch.ones(3, 1)), "int4")
    for special in (torch.inf, torch.finfo(dtype).max, torch.nan):
        x = torch.zeros(2, 128, dtype=dtype)
        x[0, 5], x[1] = special, 1
        assert_equal(
            wvsplitk_gemm(aligned(backend, x), weight, out_dtype=F32, variant=kernel.variant),
            x.double() @ (codes - 8.0).double().T,
        )


def test_int8_by_int8_is_summed_exactly(backend, format_kernel):
    """A float would lose the ones beside 2^25."""
    kernel = format_kernel
    if torch.int8 not in kernel.x_types:
        return
    codes, x = torch.ones(2, 4096 + 128, dtype=torch.int8), torch.ones(1, 4096 + 128, dtype=torch.int8)
    codes[:, :2048], codes[:, -2048:], x[:, :2048], x[:, -2048:] = -128, -128, -128, 127
    codes[1, 2048:2176:32], codes[0, 2048] = 3, 2
    one = put(backend, torch.ones(1))
    result = wvsplitk_gemm(
        aligned(backend, x),
        Quantized(aligned(backend, codes), one, "int8"),
        x_scale=one,
        out_dtype=F32,
        variant=kernel.variant,
    )
    assert_equal(result, x.long() @ codes.long().T)


@pytest.mark.parametrize("seed", range(12))
def test_any_strides_and_any_parts(backend, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    format = ("int4", "int8", "fp8", "nvfp4")[seed % 4]
    parts = tuple(rng.choice([1, 7, 32, 45, 130]) for _ in range(rng.randint(1, 4)))
    m, n, k = rng.choice([1, 3, 20, 70]), sum(parts), rng.choice([16, 48, 128, 272])
    blocks = (
        [(1, 32), (1, 64), (1, 128), (1, None)]
        + [(None, None)] * (format != "int4")
        + [(64, 32), (128, 128)] * 3 * (format == "fp8")
    )
    weight, values = weight_of(
        backend,
        format,
        n,
        k,
        block=rng.choice(blocks),
        parts=parts,
        exact=False,
        says_block=True,
        fp8=rng.choice(list(FP8)),
    )
    strided = {
        name: put(backend, tensor.cpu(), random_strides(rng, tensor.shape, False), rng.choice([0, 1]))
        for name in ("data", "scale", "zero", "global_scale")[seed // 4 % 2 :]
        if (tensor := getattr(weight, name)) is not None
    }
    x = torch.randn(m, k).to(rng.choice(HALF_TYPES))
    x = backend.place(x, random_strides(rng, x.shape, seed < 8))
    for each in (weight, replace(weight, **strided), preshuffle(replace(weight, **strided))):
        assert_near(
            wvsplitk_gemm(x, each, out_dtype=F32),
            x.cpu().double() @ values.T,
            x.cpu().double().abs() @ values.abs().T,
        )
        torch.testing.assert_close(dequantize(each, out_dtype=F32).cpu(), values.float(), rtol=2**-23, atol=0)


@each_kind
@pytest.mark.parametrize("k", [1024 + 160, 2048])
def test_long_rows_are_dequantised_in_any_layout(backend, kind, k):
    """A thread steps along a row by strides that the host works out."""
    weight, values = made(backend, kind, 2, 19, k)
    across = {
        name: tensor.mT.contiguous().mT
        for name in ("scale", "zero")
        if (tensor := getattr(weight, name)) is not None
    }
    off_words = put(backend, weight.data.cpu(), weight.data.contiguous().stride(), 1)
    layouts = weight, preshuffle(weight), replace(weight, **across), replace(weight, data=off_words)
    for each, dtype in zip(layouts, (BF16, F32, FP16, F32), strict=True):
        assert torch.equal(dequantize(each, out_dtype=dtype).cpu(), values.to(dtype))


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4"])
def test_long_rows_of_mx_are_dequantised_in_any_layout(backend, format):
    weight, values = any_weight(backend, format, 19, 37 * 32, exact=False)
    for each in (weight, preshuffle(weight)):
        assert torch.equal(dequantize(each, out_dtype=F32).cpu().double(), values)


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("x_type", [BF16, E4M3], ids=str)
@pytest.mark.parametrize("block", [(None, None), (128, 128), (32, 64), (1, 128)], ids=str)
def test_fp8_that_was_quantised_in_parts(backend, tokens, x_type, block):
    weight, values = weight_of(backend, "fp8", 200, 256, block=block, parts=(130, 6, 64))
    x, x_scale, of_x = tokens_of(backend, x_type, tokens, 256)
    if x_scale is not None and tokens > 1:
        x_scale = put(backend, 2.0 ** torch.randint(-2, 2, (tokens, 2)))
        of_x = x.cpu().double() * x_scale.cpu().repeat_interleave(128, 1)
    if block == (None, None):
        weight = replace(weight, scale=weight.scale[:, 0])
    assert_equal(wvsplitk_gemm(x, weight, x_scale=x_scale, out_dtype=F32), of_x @ values.T)
    assert "gather" not in explain(wvsplitk_gemm, x, weight, x_scale=x_scale)


@each_kind
@pytest.mark.parametrize("tokens", [2, 70])
def test_the_plan_takes_a_fast_kernel_and_no_workspace_for_the_weight(backend, kind, tokens):
    (x, _, of_x), (weight, values) = tokens_of(backend, FP16, tokens, 256), made(backend, kind, 96, 256)
    assert_equal(amdkern.linear(x, weight), of_x @ values.T)
    assert not re.search("gather|expand|torch", explain(amdkern.linear, x, weight))
    assert amdkern.workspace_size(wvsplitk_gemm, x, weight) <= 2 * 4 * tokens * 96 + 512


@each_kind
@pytest.mark.parametrize("tokens", [2, 70])
def test_grouped_and_interleaved_experts(backend, kind, tokens):
    x, _, of_x = tokens_of(backend, BF16, tokens, 160)
    weight, values = made(backend, kind, 3, 64, 160)
    experts = torch.randint(3, (tokens,)).sort().values
    ends = put(backend, experts.bincount(minlength=3).cumsum(0))
    hidden = torch.einsum("tk,tnk->tn", of_x, values[experts])
    for each in (weight, preshuffle(weight)):
        assert_equal(grouped_gemm(x, each, ends), hidden)
    assert_equal(dequantize(weight, out_dtype=F32), values)

    w2 = backend.place(torch.eye(160, 32, dtype=BF16).expand(3, -1, -1).contiguous())
    routes = backend.place(torch.ones(tokens, 1)), put(backend, experts[:, None])
    result = moe_gemm(x, weight, w2, *routes, activation=Activation("relu2", interleaved=True))
    wanted = hidden[:, 0::2].relu() ** 2 * hidden[:, 1::2]
    torch.testing.assert_close(result[:, :32].cpu().double(), wanted, rtol=2**-8, atol=0)


@pytest.mark.parametrize("format", ["int4", "nvfp4", "mxfp4"])
def test_nibbles_may_come_in_any_type_of_integer(backend, format):
    x, _, of_x = tokens_of(backend, BF16, 2, 64)
    weight = amdkern.quantize(backend.normal(20, 64), format)
    wanted, values = wvsplitk_gemm(x, weight), dequantize(weight)
    words = weight.data.view(torch.int32)
    for data in (weight.data.view(torch.int8), words, words.T.contiguous().T):
        for each in (replace(weight, data=data), preshuffle(replace(weight, data=data))):
            torch.testing.assert_close(wvsplitk_gemm(x, each), wanted)
            assert torch.equal(dequantize(each), values)
    assert_near(
        wanted,
        of_x @ dequantize(weight, out_dtype=F32).cpu().double().T,
        of_x.abs() @ values.cpu().double().abs().T,
    )


@each_kind
def test_empty_products(backend, kind):
    weight, _ = made(backend, kind, 8, 0, block=(1, 32))
    bias = backend.place(integers(8, dtype=BF16))
    if kind != "fp8, 32 x 32":
        assert torch.equal(wvsplitk_gemm(backend.normal(2, 0), weight, bias), bias.expand(2, 8))
        assert dequantize(weight).shape == (8, 0)
    assert wvsplitk_gemm(backend.normal(0, 64), made(backend, kind, 8, 64)[0]).shape == (0, 8)


@each_kind
def test_gradients_reach_the_tokens_and_the_scales(backend, kind):
    x, _, of_x = tokens_of(backend, BF16, 2, 160)
    weight, values = made(backend, kind, 40, 160, parts=(7, 33))
    for each in (weight, preshuffle(weight)):
        for call in (wvsplitk_gemm, amdkern.linear):
            watched = x.clone().requires_grad_()
            call(watched, each).sum().backward()
            assert_equal(watched.grad, values.sum(0).expand(2, -1))
    if kind == "int8 by row":
        scale = weight.scale.clone().requires_grad_()
        wvsplitk_gemm(x, replace(weight, scale=scale), out_dtype=F32).sum().backward()
        assert_equal(scale.grad[:, 0], weight.data.cpu().double() @ of_x.sum(0))


def test_a_shape_that_fits_two_meanings_is_refused(backend):
    x, _, of_x = tokens_of(backend, BF16, 1, 128)
    blocks, values = weight_of(backend, "fp8", 4, 128, block=(32, 32))
    with pytest.raises(ValueError, match=re.escape('"fp8", block=(1, K)), or with block=(128, 32)')):
        wvsplitk_gemm(x, blocks)
    assert_equal(wvsplitk_gemm(x, replace(blocks, block=(32, 32))), of_x @ values.T)
    by_row = blocks.data.cpu().double() * spread(blocks.scale.cpu().T, (1, None), (4,), 128)
    assert_equal(wvsplitk_gemm(x, replace(blocks, block=(1, 128 * 2))), of_x @ by_row.T)


@pytest.mark.parametrize(
    ("kind", "change", "error", "text"),
    [
        (
            "int4",
            lambda w: {"block": (1, 48)},
            ValueError,
            "int4 must have (1, 32), (1, 64), (1, 128) or a row",
        ),
        (
            "int4",
            lambda w: {"block": (1, 32)},
            ValueError,
            "has shape [8, 2], but must be [8, 8] for blocks of 1 x 32",
        ),
        (
            "int4",
            lambda w: {"scale": w.scale.T, "zero": None},
            ValueError,
            "must be [8, 2] for blocks of 1 x 128, [8, 4]",
        ),
        (
            "int4",
            lambda w: {"scale": w.zero},
            TypeError,
            "is uint8, but must be float32, bfloat16 or float16",
        ),
        ("int4", lambda w: {"scale": None}, TypeError, "is None, but must be float32"),
        (
            "int4",
            lambda w: {"zero": w.zero[:, :1]},
            ValueError,
            "weight.zero has shape [8, 1], but must be [8, 2] like",
        ),
        ("int4", lambda w: {"zero": w.scale}, TypeError, "weight.zero is float16, but must be uint8"),
        ("int4", lambda w: {"zero": 8}, TypeError, "weight.zero"),
        (
            "int4",
            lambda w: {"data": w.data.view(torch.int16)},
            TypeError,
            "is int16, which is not how int4 is stored",
        ),
        (
            "int4",
            lambda w: {"data": w.data.view(FP16)},
            TypeError,
            "is float16, which is not how int4 is stored",
        ),
        ("int4", lambda w: {"global_scale": w.scale}, ValueError, "only nvfp4 takes one"),
        ("int4", lambda w: {"parts": (1,) * 33}, ValueError, "32 ints at most"),
        ("int8, 64", lambda w: {"zero": w.data}, ValueError, "only int4 takes zero points"),
        ("int8, 64", lambda w: {"block": (32, 64)}, ValueError, "(1, 128), a row or the whole matrix"),
        ("int8, 64", lambda w: {"data": w.data.view(torch.uint8)}, TypeError, "not how int8 is stored"),
        (
            "nvfp4",
            lambda w: {"scale": w.scale.float()},
            TypeError,
            "must be float8_e4m3fn or its bytes, of shape [8, 16]",
        ),
        ("nvfp4", lambda w: {"scale": w.scale[:, :8]}, ValueError, "must be [8, 16] for blocks of 1 x 16"),
        ("nvfp4", lambda w: {"data": w.data[:, :4]}, ValueError, "nvfp4 must have a multiple of 16"),
        (
            "nvfp4",
            lambda w: {"global_scale": w.global_scale.repeat(3)},
            ValueError,
            "one for each of the parts=",
        ),
        ("nvfp4", lambda w: {"global_scale": w.data}, TypeError, "weight.global_scale is uint8"),
    ],
)
def test_a_bad_weight_is_refused_with_nothing_written(backend, kind, change, error, text):
    weight, out = made(backend, kind, 8, 256)[0], backend.blank((1, 8), BF16)
    weight = replace(weight, **change(weight))
    for call in (
        lambda: wvsplitk_gemm(backend.normal(1, 256), weight, out=out),
        lambda: dequantize(weight),
        lambda: preshuffle(weight),
    ):
        with pytest.raises(error, match=re.escape(text)):
            call()
    assert out.isnan().all()


@pytest.mark.parametrize(
    ("kind", "x_type", "text"),
    [
        ("int4", torch.int8, "is int4, which takes only activations that are not quantised"),
        ("nvfp4", E4M3, "is nvfp4, which takes only"),
        ("int8, 64", torch.int8, "is int8 in groups, which takes only"),
        ("int8 by row", E4M3, "must be int8 like the weight"),
        ("int8 by row", torch.uint8, "must be int8 like the weight"),
        ("fp8, 32 x 32", torch.int8, "must be a float8 type"),
    ],
)
def test_tokens_of_the_wrong_kind_are_refused(backend, kind, x_type, text):
    x, x_scale, _ = tokens_of(backend, x_type, 2, 128)
    with pytest.raises(TypeError, match=text):
        wvsplitk_gemm(x, made(backend, kind, 40, 128)[0], x_scale=x_scale)


def test_what_else_int8_tokens_need(backend):
    (x, x_scale, _), (weight, _) = (
        tokens_of(backend, torch.int8, 2, 256),
        made(backend, "int8 by row", 8, 256),
    )
    with pytest.raises(
        TypeError, match=re.escape("x_scale is None, but must be float32 of shape [2, 1] for each token")
    ):
        wvsplitk_gemm(x, weight)
    with pytest.raises(ValueError, match=re.escape("x_scale has shape [2, 2]")):
        wvsplitk_gemm(x, weight, x_scale=x_scale.repeat(1, 2))
    routes = backend.place(torch.ones(2, 1)), put(backend, torch.zeros(2, 1, dtype=torch.int32))
    for kind, mode, text in (
        ("int8 by row", "fp8", "must be True or False"),
        ("int4", True, "not quantised"),
    ):
        experts = made(backend, kind, 1, 128, 128)[0]
        with pytest.raises(TypeError, match=text):
            moe_gemm(
                backend.normal(2, 128),
                experts,
                experts,
                *routes,
                activation="relu2_no_mul",
                quantize_activations=mode,
            )


def test_out_may_not_overlap_the_zero_points(backend):
    weight = made(backend, "int4", 8, 256)[0]
    zero = backend.storage(16, torch.uint8).view(8, 2)
    with pytest.raises(ValueError, match=r"overlaps weight\.zero"):
        wvsplitk_gemm(backend.normal(1, 256), replace(weight, zero=zero), out=zero.view(BF16).view(1, 8))
