"""The plans' choice of variants. Each is some plan's, so that none is shipped for nothing."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import pytest
import torch
from amdkern import (
    Activation,
    Quantized,
    blockscale_gemm,
    conv2d,
    conv_backward_weight,
    explain,
    gemm,
    grouped_gemm,
    moe_gemm,
    mxfp8_gemm,
    preshuffle,
    wvsplitk_gemm,
)
from support.described import described, described_mx

from buildlib import tables

E4M3, E5M2, FP4 = torch.float8_e4m3fn, torch.float8_e5m2, torch.uint8
BF16, F32 = torch.bfloat16, torch.float32
EXPERIMENTS = {"scaled_e4m3_e4m3_multicast_256x256", "scaled_e4m3_e4m3_registers_256x256"}


def random_calls(rng):
    def side(low, high, unit=1):
        return max(int(2 ** rng.uniform(low, high)) // unit, 1) * unit

    m, n, k = side(0, 14), side(6, 15, 64), side(7, 14, 128)
    yield "dense", (wvsplitk_gemm, described(m, k), described(n, k)), {}

    a, a_scale = described_mx(rng.choice([E4M3, E5M2, FP4, BF16]), m, k)
    b, b_scale = described_mx(rng.choice([E4M3, E5M2, FP4]), n, k)
    yield "scaled", (mxfp8_gemm, a, b, a_scale, b_scale), {}

    fp8 = rng.choice([E4M3, torch.float8_e4m3fnuz])
    a_type = rng.choice([fp8, BF16])
    a, b = described(m, k, dtype=a_type), described(n, k, dtype=fp8)
    a_scale = None if a_type == BF16 else described(m, k // 128, dtype=F32)
    b_scale = described(-(-n // 128), k // 128, dtype=rng.choice([F32, BF16]))
    yield "scaled", (blockscale_gemm, a, b, a_scale, b_scale), {}

    weight = Quantized(torch.empty(n, k, dtype=torch.int8, device="meta"), described(n, dtype=F32), "int8")
    yield "scaled", (wvsplitk_gemm, described(m, k), weight), {}

    format, group = rng.choice([("int4", 32), ("int4", 128), ("int8", 64), ("fp8", 64), ("nvfp4", 16)])
    codes = torch.empty(
        n, k // 2 if "4" in format else k, dtype=E4M3 if format == "fp8" else torch.int8, device="meta"
    )
    in_groups = Quantized(codes, described(n, k // group, dtype=E4M3 if format == "nvfp4" else BF16), format)
    yield "scaled", (wvsplitk_gemm, described(m, k, dtype=rng.choice([BF16, torch.float16])), in_groups), {}
    tokens = torch.empty(m, k, dtype=torch.int8, device="meta")
    yield "scaled", (wvsplitk_gemm, tokens, weight), {"x_scale": described(m, 1, dtype=F32)}

    experts, weights, inner = side(2, 8), rng.choice([BF16, E4M3, FP4]), side(8, 13, 128)
    (w1, w1_scale), (w2, w2_scale) = (
        described_mx(weights, experts, 2 * inner, k),
        described_mx(weights, experts, k, inner),
    )
    routes = [described(m, 2, dtype=dtype) for dtype in (F32, torch.int32)]
    yield "scaled", (moe_gemm, described(m, k), w1, w2, *routes), {"w1_scale": w1_scale, "w2_scale": w2_scale}

    size, channels, taps = side(3, 8, 4), rng.choice([3, side(3, 10, 8), side(6, 10, 64)]), rng.choice([1, 3])
    image, filters = (
        described(side(0, 5), channels, size, size),
        described(side(4, 10, 16), channels, taps, taps),
    )
    yield "conv", (conv2d, image, filters), {}


def unusual_calls():
    for side, columns in product((128, 512, 4096), (64, 128, 4096)):
        a, b = (torch.empty(side, size, dtype=BF16, device="meta") for size in (side, columns))
        yield "dense", (gemm, a.T, b.T.contiguous().T), {}
        yield "dense", (gemm, a.T, b), {}
        yield "dense", (gemm, a.char(), b.char()), {}
        image, gradient = (described(8, size, 32, 32) for size in (side, columns))
        yield "conv", (conv_backward_weight, image, (columns, side, 3, 3), gradient, 1, 1), {}
    for tokens in (64, 65536):
        experts = torch.empty(8, 512, 4096, dtype=BF16, device="meta").mT
        yield "scaled", (grouped_gemm, described(tokens, 512), experts, described(8, dtype=torch.int32)), {}
    for a_type in (E4M3, E5M2):
        a, a_scale = described_mx(a_type, 16384, 512)
        weight = preshuffle(torch.zeros(4096, 256, dtype=FP4), torch.ones(4096, 16, dtype=torch.uint8))
        yield "scaled", (mxfp8_gemm, a, weight, a_scale, None), {}
    yield "dense", (wvsplitk_gemm, described(64, 512), torch.empty(512, 256, dtype=BF16).T), {}
    # With this K, rows of scales are not whole words.
    for (a_type, b_type), tokens in product(product((E4M3, E5M2, FP4), repeat=2), (256, 8192)):
        (a, a_scale), (b, b_scale) = described_mx(a_type, tokens, 2880), described_mx(b_type, 5760, 2880)
        yield "scaled", (mxfp8_gemm, a, b, a_scale, b_scale), {}
        codes = torch.zeros(128, 1440 if b_type == FP4 else 2880, dtype=b_type)
        weight = preshuffle(codes, torch.ones(128, 90, dtype=torch.uint8))
        yield "scaled", (mxfp8_gemm, a, weight, a_scale, None), {}
    weight = preshuffle(torch.zeros(2048, 2048, dtype=E4M3), torch.ones(16, 16))
    for tokens in range(64, 1024, 128):
        a, a_scale = described(tokens, 2048, dtype=E4M3), described(tokens, 16, dtype=F32)
        yield "scaled", (blockscale_gemm, a, weight, a_scale, None), {}
    # A tile with stages would need a pass over these rows, whose last piece is partial.
    x, codes = (
        torch.empty(*shape, 4112, dtype=dtype, device="meta")[..., :4100]
        for shape, dtype in (((4096,), BF16), ((8, 4096), torch.int8))
    )
    weight = Quantized(codes, described(8, 4096, dtype=F32), "int8")
    yield "scaled", (grouped_gemm, x, weight, described(8, dtype=torch.int32)), {}
    halves = described(16, 8192, dtype=torch.float16)
    for b_type in (E4M3, FP4):
        b, b_scale = described_mx(b_type, 28672, 8192)
        yield "scaled", (mxfp8_gemm, halves, b, None, b_scale), {}
    b, b_scale = described(28672, 8192, dtype=E4M3), described(224, 64, dtype=F32)
    yield "scaled", (blockscale_gemm, halves, b, None, b_scale), {}
    a, b = described(16, 512, dtype=E4M3), described(32768, 512, dtype=E4M3)
    yield "scaled", (blockscale_gemm, a, b, described(16, 4, dtype=F32), described(256, 4, dtype=F32)), {}
    for rows, k, tokens in product((256, 4096, 28672, 65536), (512, 4096), (1, 8, 16)):
        for format, group, dtype in (("int4", 128, BF16), ("int4", 32, BF16), ("nvfp4", 16, E4M3)):
            weight = Quantized(
                described(rows, k // 2, dtype=FP4), described(rows, k // group, dtype=dtype), format
            )
            yield "scaled", (wvsplitk_gemm, described(tokens, k), weight), {}
        gated = {"activation": Activation("silu")}
        yield "dense", (wvsplitk_gemm, described(tokens, k), described(rows, k)), gated
    b, b_scale = described_mx(E4M3, 8192, 8192)
    yield "scaled", (mxfp8_gemm, described(4, 8192, dtype=torch.float16), b, None, b_scale), {}
    weight = preshuffle(torch.zeros(4096, 512, dtype=BF16))
    yield "scaled", (wvsplitk_gemm, described(8192, 512), weight), {}


@pytest.fixture(scope="module")
def calls():
    rng = random.Random(0)
    return [*unusual_calls(), *(call for _ in range(600) for call in random_calls(rng))]


@pytest.mark.parametrize("target", tables.targets(), ids=lambda target: target.name)
def test_every_tile_is_some_plans_choice(calls, target):
    chosen = {
        f"{operation}_{variant}"
        for operation, call, options in calls
        for variant in re.findall(r"variant (\w+?\d+x\d+)", explain(*call, **options, target=target.name))
    }
    chosen |= {name.replace("dense_stream", "scaled_stream") for name in chosen}
    built = {
        match[0] for kernel in tables.kernels(target) if (match := re.match(r"\w+?\d+x\d+", kernel.name))
    }
    if target.name == "sm_90a":  # which stages those for its own loops; the tests still run them on silicon
        chosen |= {"dense_transposed_a_128x128", "dense_transposed_both_128x128"}
    assert not (unchosen := built - chosen - EXPERIMENTS), " ".join(sorted(unchosen))


def untiled_calls():
    for tokens, rows in product((1, 2, 4, 8, 16), (256, 151936)):
        yield (wvsplitk_gemm, described(tokens, 4096), described(rows, 4096)), {}
    yield (wvsplitk_gemm, described(1, 4096), torch.empty(4096, 64, dtype=BF16).T), {}
    yield (wvsplitk_gemm, described(1, 4096), torch.empty(64, 8192, dtype=BF16)[:, ::2]), {}
    for layout, taps, groups in product((torch.contiguous_format, torch.channels_last), (3, 9), (32, 64)):
        operands = described(8, 64, 56, 56, layout=layout), described(64, 64 // groups, taps, taps)
        yield (conv2d, *operands), {"groups": groups, "padding": taps // 2}


def test_every_untiled_variant_is_some_plans_choice_on_some_target():
    plans = "\n".join(
        explain(*call, **options, target=target.name)
        for (call, options), target in product(untiled_calls(), tables.targets())
    )
    built = {
        row["name"]
        for operation in ("wvsplitk", "conv")
        for table in (tables.KERNELS / operation).glob("*variants.def")
        for row in tables.read_table(table)
        if not row.get("tiles") and table.name != "pass_variants.def"
    }
    assert set(re.findall(r"variant (\w+)", plans)) >= built > {"lanes_t4", "direct"}


def test_a_remembered_plan_is_the_one_that_a_new_thread_finds():
    questions = []
    for m, n, k, a_type, target, variant, splits in product(
        (48, 300),
        (256, 3072),
        (512, 8192),
        (E4M3, BF16),
        ("gfx90a", "gfx1100", "sm_90a"),
        (None, "widened8_128x128"),
        (None, 2),
    ):
        (a, a_scale), (b, b_scale) = described_mx(a_type, m, k), described_mx(E4M3, n, k)
        options = {"target": target, "variant": variant, "split_k": splits}
        questions.append(partial(explain, mxfp8_gemm, a, b, a_scale, b_scale, **options))

    def afresh(question):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(question).result()

    assert [question() for question in questions * 2] == [afresh(question) for question in questions] * 2
