"""Plans of the scaled GEMMs and of expert layers, for every target and with no GPU."""

import random
import re

import pytest
import torch
from amdkern import (
    blockscale_gemm,
    conv2d,
    explain,
    launches,
    moe_gemm,
    mxfp8_gemm,
    preshuffle,
    workspace_size,
    wvsplitk_gemm,
)
from support.described import described

from buildlib import tables

each_target = pytest.mark.parametrize("target", tables.targets(), ids=lambda target: target.name)
E4M3 = torch.float8_e4m3fn


def mx(m, n, k):
    codes = [described(rows, k, dtype=E4M3) for rows in (m, n)]
    return mxfp8_gemm, *codes, *(described(rows, k // 32, dtype=torch.uint8) for rows in (m, n))


def blocks(m, n, k):
    codes = [described(rows, k, dtype=E4M3) for rows in (m, n)]
    scales = [described(rows, -(-k // 128), dtype=torch.float32) for rows in (m, -(-n // 128))]
    return blockscale_gemm, *codes, *scales


def layer(tokens, experts, top_k, hidden, intermediate, dtype=torch.bfloat16):
    weights = (
        described(experts, 2 * intermediate, hidden, dtype=dtype),
        described(experts, hidden, intermediate, dtype=dtype),
    )
    routes = [described(tokens, top_k, dtype=kind) for kind in (torch.float32, torch.int32)]
    return moe_gemm, described(tokens, hidden), *weights, *routes


def variant(call, target):
    return re.search(r"variant (\w+)", explain(*call, target=target))[1]


@each_target
@pytest.mark.parametrize("product", [mx, blocks])
def test_few_tokens_stream_the_weight_and_many_do_not(target, product):
    """From the second token on, sm_90a streams it through a persistent tile of 16 rows."""
    streams = [variant(product(m, 8192, 8192), target.name).startswith("stream") for m in (1, 2, 16, 4096)]
    assert streams == [True, target.name != "sm_90a", target.name != "sm_90a", False]


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"])
@pytest.mark.parametrize("product", [mx, blocks])
@pytest.mark.parametrize("tokens", [1, 16, 64])
def test_a_weight_of_few_rows_fills_half_the_chip_or_more(target, product, tokens):
    units = next(
        row["units"] for row in tables.read_table(tables.KERNELS / "targets.def") if row["name"] == target
    )
    gemm = next(launch for launch in launches(*product(tokens, 512, 28672), target=target) if launch.tile)
    assert 2 * gemm.workgroups >= int(units)


@pytest.mark.parametrize(
    ("target", "product", "wanted"),
    [
        ("gfx942", blocks, "stream_fp8_16x"),
        ("gfx950", blocks, "stream_fp8_16x"),
        ("gfx950", mx, "stream_e4m3_e4m3_"),
        ("gfx1201", blocks, "stream_fp8_16x"),
        ("gfx1250", mx, "stream_e4m3_e4m3_"),
    ],
)
def test_a_few_quantised_tokens_take_the_chips_own_instruction(target, product, wanted):
    assert variant(product(8, 8192, 8192), target).startswith(wanted)


@each_target
def test_no_streaming_tile_loads_a_weight_more_than_16_times(target):
    for tokens in (100, 300, 1000, 3000):
        gemm = next(each for each in launches(*mx(tokens, 512, 4096), target=target.name) if each.tile)
        assert "stream" not in gemm.kernel or tokens <= 16 * gemm.tile[0]


def test_sm_90a_needs_no_workspace_for_a_cluster_of_splits_or_a_few_mx_tokens():
    assert workspace_size(*blocks(128, 8192, 8192), split_k=8, target="sm_90a") == 0
    assert workspace_size(*mx(16, 8192, 8192), target="sm_90a") == 0
    assert workspace_size(*mx(128, 8192, 8192), target="sm_90a") >= 128 * 8192 * 2


@each_target
def test_a_chip_uses_its_own_instructions_and_no_experiment(target):
    of_mx, of_blocks = (variant(product(8192, 8192, 8192), target.name) for product in (mx, blocks))
    if target.name in ("gfx950", "gfx1250"):
        assert of_mx == ("e4m3_e4m3_words_256x256" if target.name == "gfx950" else "e4m3_e4m3_256x256")
    else:
        assert of_mx.startswith("widened8")
    assert of_blocks.startswith("fp8" if target.has_fp8 else "promoted")


@pytest.mark.parametrize(
    ("target", "product", "for_few", "for_many"),
    [
        ("gfx950", mx, "stream_e4m3_e4m3_", "e4m3_e4m3_words_256x256"),
        ("gfx942", blocks, "stream_fp8_", "fp8_128x128"),
        ("gfx1250", mx, "stream_e4m3_e4m3_", "e4m3_e4m3_256x256"),
    ],
)
def test_a_preshuffled_weight_skips_lds_unless_that_costs_it_a_larger_tile(
    target, product, for_few, for_many
):
    scale = torch.ones(4096, 16, dtype=torch.uint8) if product is mx else torch.ones(32, 4)
    weight = preshuffle(torch.zeros(4096, 512, dtype=E4M3), scale)
    for tokens, wanted in ((64, for_few), (16384, for_many)):
        function, a, _, a_scale, _ = product(tokens, 4096, 512)
        assert variant((function, a, weight, a_scale, None), target).startswith(wanted)


@pytest.mark.parametrize(
    ("target", "codes", "scales", "wanted"),
    [
        ("gfx942", torch.float8_e4m3fnuz, torch.float32, "fp8_as_is_128x128"),
        ("gfx942", torch.float8_e4m3fnuz, torch.bfloat16, "fp8_128x128"),
        ("gfx942", E4M3, torch.float32, "fp8_128x128"),
        ("gfx950", E4M3, torch.float32, "fp8_as_is_128x128"),
        ("gfx1201", E4M3, torch.float32, "fp8_as_is_128x128"),
        ("gfx1250", E4M3, torch.float32, "fp8_as_is_128x128"),
    ],
)
def test_operands_that_need_no_conversion_take_a_loop_with_none(target, codes, scales, wanted):
    a, b = (described(8192, 4096, dtype=codes) for _ in range(2))
    a_scale, b_scale = described(8192, 32, dtype=torch.float32), described(64, 32, dtype=scales)
    assert variant((blockscale_gemm, a, b, a_scale, b_scale), target) == wanted


def test_gfx942_takes_its_leanest_loop_for_a_preshuffled_ocp_weight():
    weight = preshuffle(
        torch.empty(8192, 4096, dtype=E4M3, device="meta"), torch.empty(64, 32, device="meta")
    )
    a, a_scale = described(8192, 4096, dtype=torch.float8_e4m3fnuz), described(8192, 32, dtype=torch.float32)
    assert variant((blockscale_gemm, a, weight, a_scale, None), "gfx942") == "fp8_as_is_128x128"


def test_gfx942_quantises_an_expert_layers_activations_into_its_own_encoding():
    scale = described(8, dtype=torch.float32)
    options = {"w1_scale": scale, "w2_scale": scale, "quantize_activations": True}
    plan = explain(*layer(4096, 8, 2, 4096, 1024, torch.float8_e4m3fnuz), **options, target="gfx942")
    assert plan.count("variant fp8_as_is") == 2


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_cdna_takes_its_largest_tile_for_large_16_bit_products(target):
    dense = wvsplitk_gemm, described(8192, 4096), described(8192, 4096)
    conv = conv2d, described(4, 512, 128, 128), described(512, 512, 3, 3)
    assert [variant(call, target) for call in (dense, conv)] == ["tile_256x256", "uniform_256x256"]


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"])
def test_an_experts_tile_has_128_rows_at_most(target):
    tiles = [
        launch.tile for launch in launches(*layer(16384, 8, 2, 4096, 14336), target=target) if launch.tile
    ]
    assert {rows for rows, _, _ in tiles} in ({64}, {128}, {64, 128})


@each_target
@pytest.mark.parametrize("product", [mx, blocks])
def test_a_scaled_gemms_workspace_is_under_256_mib(target, product):
    rng = random.Random(0)
    for _ in range(100):
        m, n, k = (int(2 ** rng.uniform(0, high)) for high in (20, 18, 12))
        for split_k in (None, 8):
            assert workspace_size(*product(m, n, 32 * k), split_k=split_k, target=target.name) < 256 << 20


@each_target
def test_an_expert_layers_workspace_is_two_rows_a_route_and_under_2_gib(target):
    rng = random.Random(0)
    for _ in range(100):
        tokens, experts, top_k, hidden, intermediate = (
            int(2 ** rng.uniform(0, high)) for high in (20, 10, 4, 8, 8)
        )
        hidden, intermediate, routes = 128 * hidden, 128 * intermediate, tokens * top_k
        sort_tables = 4 * (experts + 2 * routes) + 512  # with the room to align them
        bound = min(2 * routes * (hidden + intermediate) + sort_tables, 2**31 - 1)
        shape = tokens, experts, top_k, hidden, intermediate
        assert workspace_size(*layer(*shape), target=target.name) <= bound
        scale = described(experts, dtype=torch.float32)
        options = {"w1_scale": scale, "w2_scale": scale, "quantize_activations": True}
        # With no fp8 instruction the codes fill the rows as bf16, and so their scales lie apart.
        scales = 0 if target.has_fp8 else 4 * routes * max(hidden, intermediate) // 128
        size = workspace_size(*layer(*shape, E4M3), **options, target=target.name)
        assert size <= min(bound + scales, 2**31 - 1)


def test_an_expert_layers_workspace_grows_with_the_tokens_and_then_stops():
    small, large, long = (layer(tokens, 128, 8, 2048, 768) for tokens in (4096, 40960, 10**6))
    assert workspace_size(*large, target="gfx942") == pytest.approx(
        10 * workspace_size(*small, target="gfx942"), rel=1e-4
    )
    assert "tokens at a time" in explain(*long, target="gfx942")


@each_target
def test_a_few_tokens_stream_their_experts_with_no_sort(target):
    assert re.search(
        r": not sorted, .*stream.* and then one launch for the rest",
        explain(*layer(1, 128, 8, 2048, 768), target=target.name),
    )
    assert ": sorted, variant unscaled_" in explain(*layer(16384, 128, 8, 2048, 768), target=target.name)
