"""wvsplitk_gemm with many tokens, which is the tile engine on a GPU and the packed GEMM on the CPU."""

import random
import re

import pytest
import torch
from amdkern import explain, workspace_size, wvsplitk_gemm
from support.tensors import (
    assert_close,
    assert_exact,
    assert_nothing_else_written,
    integers,
    random_strides,
    tile_of,
)

from buildlib import tables

BF16 = torch.bfloat16


def test_every_variant_is_exact_at_the_edges_of_its_tile(backend, dtype, dense_variant):
    """K is from one step to two more than the pipeline holds. Both types run the first two."""
    rows, columns, stages = tile_of(backend, dense_variant)
    variant = f"{dense_variant}_split1" if backend.is_gpu else dense_variant
    cases = [(rows + 33, 3, 5), (33, columns + 8, 64 * max(stages - 1, 1) + 13)]
    if dtype == BF16:
        cases += [
            (34, 8, 64 * max(stages - 1, 2)),
            (33, 8, 64 * stages + 8),
            (rows, columns, 64 * (stages + 2)),
        ]
    if dtype == BF16 and (rows, columns) == (256, 256):  # a trip of its loop takes two steps
        cases += [(rows - 1, 40, 64 * steps - 3) for steps in (1, 2, 3, 5, 7)]
    elif dtype == BF16 and columns == 128 and stages in (2, 3):  # and here a step from each stage
        cases += [(rows - 1, 40, 64 * steps - 3) for steps in (2 * stages, 4 * stages - 1)]
    for tokens, features, k in cases:
        x, weight = (backend.place_aligned(integers(count, k, dtype=dtype)) for count in (tokens, features))
        bias, out = (
            backend.place(integers(features, dtype=dtype)),
            backend.blank((tokens, features), dtype, (features + 8, 1)),
        )
        wvsplitk_gemm(x, weight, bias, out=out, variant=variant)
        assert_exact(out, x, weight, bias)
        assert_nothing_else_written(out)


@pytest.mark.parametrize("seed", range(16))
def test_random_shapes_and_strides(backend, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = rng.choice(backend.dtypes)
    out_dtype = rng.choice([dtype, BF16, torch.float16, torch.float32])
    tokens, features = rng.choice([40, rng.randint(33, 90)]), rng.choice([24, rng.randint(1, 70)])
    k = rng.randint(1, 300)
    x, weight = (backend.place_aligned(torch.randn(count, k).to(dtype)) for count in (tokens, features))
    bias_shape = rng.choice([(features,), (features,), (tokens, 1), (tokens, features), ()])
    bias = backend.place(torch.randn(bias_shape).to(rng.choice([dtype, out_dtype])))
    strides = rng.choice([(features, 1), (1, tokens), random_strides(rng, (tokens, features), False)])
    out = backend.blank((tokens, features), out_dtype, strides, rng.choice([0, 0, 1]))
    assert not backend.is_gpu or re.search(
        "variant (tile|stream_unscaled)_", explain(wvsplitk_gemm, x, weight)
    )
    for variant in (None, "tile_64x64") if backend.is_gpu else (None,):
        wvsplitk_gemm(x, weight, bias, out=out.fill_(torch.nan), out_dtype=out_dtype, variant=variant)
        assert_close(out, x, weight, bias)
        assert_nothing_else_written(out)


@pytest.mark.parametrize(("k", "splits"), [(5, 1), (1037, 1), (1037, 3)])
def test_plain_rows_stream_through_every_tile(backend, k, splits):
    """K ends within a piece, and NaNs follow it."""
    if not backend.is_gpu:
        pytest.skip("the CPU has no tiles")
    for name, tile in tables.tiles(tables.target_named(backend.name), "stream16").items():
        tokens, features = int(tile["TILE_M"]) + 1, 11 if k > 5 else int(tile["TILE_N"]) + 3
        x, weight = (backend.place_aligned(integers(count, k, dtype=BF16)) for count in (tokens, features))
        bias, out = (
            backend.place(integers(features, dtype=BF16)),
            backend.blank((tokens, features), BF16, (200, 1)),
        )
        wvsplitk_gemm(x, weight, bias, out=out, variant=f"stream_unscaled_{name}_split{splits}")
        assert_exact(out, x, weight, bias)
        assert_nothing_else_written(out)


@pytest.mark.parametrize("transposed", ["x", "weight"])
def test_operands_that_are_not_stored_along_k(backend, transposed):
    x, weight = (
        backend.normal(24, count).t() if name == transposed else backend.normal(count, 24)
        for name, count in (("x", 40), ("weight", 16))
    )
    assert_close(wvsplitk_gemm(x, weight), x, weight)


def stored_by_k(backend, weight):
    """As [K, N], with NaNs between its rows."""
    return backend.place_aligned(weight.T).T


@pytest.mark.parametrize(("tokens", "features", "k"), [(1, 8, 8), (3, 40, 136), (5, 72, 1032), (16, 552, 24)])
def test_few_tokens_read_a_transposed_weight_where_it_lies(backend, dtype, tokens, features, k):
    x, stored, bias = (
        backend.place(integers(*shape, dtype=dtype))
        for shape in ((tokens, k), (k, features + 8), (features,))
    )
    weight = stored[:, :features].T
    assert not backend.is_gpu or "variant columns" in explain(wvsplitk_gemm, x, weight)
    for variant in (None,) if backend.is_gpu else backend.variants("variant"):
        assert_exact(wvsplitk_gemm(x, weight, bias, variant=variant), x, weight, bias)
    sums = wvsplitk_gemm(x, weight, bias, out_dtype=torch.float32)
    fused = wvsplitk_gemm(x, weight, bias, residual=sums, activation="relu", out_dtype=torch.float32)
    assert torch.equal(fused, (2 * sums).relu())


def test_a_transposed_weight_is_exact_at_the_edges_of_its_tile(backend, dtype):
    for tokens, features, k, splits in [
        (129, 4, 8, 1),
        (33, 132, 72, 1),
        (128, 128, 320, 1),
        (17, 12, 456, 3),
    ]:
        x, weight = (
            backend.place_aligned(integers(tokens, k, dtype=dtype)),
            integers(features, k, dtype=dtype),
        )
        weight, bias = stored_by_k(backend, weight), backend.place(integers(features, dtype=dtype))
        out = backend.blank((tokens, features), dtype, (features + 8, 1))
        assert not backend.is_gpu or "variant transposed_128x128" in explain(wvsplitk_gemm, x, weight)
        variant = f"transposed_128x128_split{splits}" if backend.is_gpu else None
        wvsplitk_gemm(x, weight, bias, out=out, variant=variant)
        assert_exact(out, x, weight, bias)
        assert_nothing_else_written(out)


@pytest.mark.parametrize(("features", "k", "offset"), [(6, 16, 0), (8, 12, 0), (8, 16, 2)])
def test_a_transposed_weight_that_is_no_whole_blocks_takes_another_kernel(backend, features, k, offset):
    x = backend.place_aligned(integers(33, k, dtype=BF16))
    weight = backend.place(integers(features, k, dtype=BF16), (1, 16), offset)
    assert_exact(wvsplitk_gemm(x, weight), x, weight)
    if backend.is_gpu:
        with pytest.raises(ValueError, match=r"needs a weight stored as \[K, N\]"):
            wvsplitk_gemm(x, weight, variant="transposed_128x128")


def test_nans_and_infinities_reach_only_their_own_outputs(backend):
    x, weight = integers(35, 75, dtype=BF16).abs() + 1, integers(6, 75, dtype=BF16)
    x[34, 74], weight[2, 71], weight[5, 0] = torch.nan, torch.inf, torch.nan
    x, weight = backend.place_aligned(x), backend.place_aligned(weight)
    assert_exact(wvsplitk_gemm(x, weight), x, weight)


@pytest.mark.parametrize("out_dtype", [BF16, torch.float16])
def test_pieces_are_rounded_to_nearest_even(backend, out_dtype):
    sums = [(256, 1), (256, 3), (258, 0.5), (-256, -1), (2048, 1), (2048, 3), (65504, 15), (65504, 16)]
    weight = backend.place_aligned(torch.tensor(sums, dtype=torch.float16))
    x = backend.place_aligned(torch.ones(33, 2, dtype=torch.float16))
    assert_exact(wvsplitk_gemm(x, weight, out_dtype=out_dtype), x, weight)


@pytest.mark.parametrize("splits", [2, 16])
def test_split_k_keeps_its_partial_sums_whole_in_a_dirty_workspace(backend, splits):
    weight = torch.zeros(1, 1021, dtype=BF16)
    weight[0, 0], weight[0, 1], weight[0, -1] = 256, 1, -256
    x, weight = backend.place_aligned(torch.ones(33, 1021, dtype=BF16)), backend.place_aligned(weight)
    variant = f"tile_64x64_split{splits}" if backend.is_gpu else None
    workspace = backend.blank((workspace_size(wvsplitk_gemm, x, weight, variant=variant) // 2,), BF16)
    assert (wvsplitk_gemm(x, weight, variant=variant, workspace=workspace) == 1).all()
    meet_in_a_cluster = backend.name == "sm_90a" and splits <= 8
    assert workspace.isnan().all() != (backend.is_gpu and not meet_in_a_cluster)


def test_many_tiles_are_each_computed_once(backend):
    """More rows than one raster group, and a count of tiles that the dies do not share evenly."""
    x, weight = backend.place(integers(2090, 8, dtype=BF16)), backend.place(integers(72, 8, dtype=BF16))
    out = backend.blank((2090, 72), BF16)
    wvsplitk_gemm(x, weight, out=out, variant="tile_64x64" if backend.is_gpu else None)
    assert_exact(out, x, weight)
