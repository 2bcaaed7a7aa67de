"""wvsplitk_gemm's results, against F.linear in float64."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from amdkern import workspace_size, wvsplitk_gemm
from support.foreign import Foreign
from support.tensors import assert_close, assert_exact, assert_nothing_else_written, integers, random_strides

from buildlib import tables

TILES = {
    row["name"]: (int(row["TOKENS"]), int(row["ROWS"]), int(row["CHUNK"]))
    for row in tables.read_table(tables.KERNELS / "wvsplitk" / "variants.def")
}
CPU_TILE = (16, 6, 16)


def edges_of(variant):
    tokens, rows, chunk = TILES.get(variant, CPU_TILE)
    return [
        (1, 1, 7),
        (tokens, rows, chunk),
        (max(tokens - 1, 1), rows - 1, chunk - 8),
        (tokens + 1, 3, chunk + 8),
        (min(tokens, 3), 4 * rows + 1, 24),
        (tokens, 2, 3 * chunk + 13),
    ]


def test_every_variant_is_exact_at_the_edges_of_its_tile(backend, dtype, variant):
    for tokens, rows, k in edges_of(variant):
        x = backend.place_aligned(integers(tokens, k, dtype=dtype))
        weight = backend.place_aligned(integers(rows, k, dtype=dtype))
        bias = backend.place(integers(rows, dtype=dtype))
        out = backend.blank((tokens, rows), torch.float32, (rows + 3, 1))
        assert wvsplitk_gemm(x, weight, bias, out=out, out_dtype=torch.float32, variant=variant) is out
        assert_exact(out, x, weight, bias)
        assert_nothing_else_written(out)


def test_an_infinity_stays_in_its_own_products(backend, dtype, variant):
    """matrix_t8 also multiplies pieces of different K, where these would meet zeros."""
    x, weight = torch.zeros(5, 128, dtype=dtype), torch.zeros(9, 128, dtype=dtype)
    x[:, 3], weight[:, 3], x[:, 72], weight[:, 72] = 1, 2, 3, 4
    x[1, 3] = weight[6, 72] = torch.inf
    wanted = torch.full((5, 9), 14.0)
    wanted[1] = wanted[:, 6] = torch.inf
    result = wvsplitk_gemm(backend.place_aligned(x), backend.place_aligned(weight), variant=variant)
    assert torch.equal(result.cpu().float(), wanted)


@pytest.mark.parametrize("tokens", [1, 2, 3, 4, 5, 8, 9, 16, 17, 35])
def test_any_count_of_tokens(backend, dtype, tokens):
    x, weight = backend.normal(tokens, 200, dtype=dtype), backend.normal(19, 200, dtype=dtype)
    result = wvsplitk_gemm(x, weight)
    assert (result.dtype, result.device, result.is_contiguous()) == (dtype, x.device, True)
    assert_close(result, x, weight)


@pytest.mark.parametrize("seed", range(48))
def test_random_shapes_and_strides(backend, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = rng.choice(backend.dtypes)
    out_dtype = rng.choice([dtype, torch.bfloat16, torch.float16, torch.float32])
    leading = rng.choice(
        [(), (rng.randint(1, 4),), (rng.randint(1, 20),), (rng.randint(1, 3), rng.randint(1, 6)), (2, 1, 3)]
    )
    rows, k = (
        rng.randint(1, 40),
        rng.choice([rng.randint(1, 40), rng.randint(41, 1300), 8 * rng.randint(1, 160)]),
    )
    aligned = rng.random() < 0.6

    def operand(shape, dtype, aligned):
        offset = rng.choice([0, 8]) if aligned else rng.randint(0, 9)
        return backend.place(torch.randn(shape).to(dtype), random_strides(rng, shape, aligned), offset)

    shape = (*leading, rows)
    x, weight = (
        operand((*leading, k), dtype, aligned),
        operand((rows, k), dtype, aligned or rng.random() < 0.3),
    )
    bias_shape = [rng.choice([size, size, 1]) for size in shape[rng.randint(0, len(shape)) :]]
    bias = operand(bias_shape, rng.choice([dtype, out_dtype]), False) if rng.random() < 0.7 else None
    out = backend.blank(shape, out_dtype, random_strides(rng, shape, False), rng.randint(0, 3))
    wvsplitk_gemm(x, weight, bias, out=out, out_dtype=out_dtype)
    assert_close(out, x, weight, bias)
    assert_nothing_else_written(out)


@pytest.mark.parametrize("shape", [(), (1,), (7,), (1, 7), (3, 1), (3, 7), (2, 1, 7), (2, 3, 7)])
def test_bias_broadcasts(backend, shape):
    x, weight, bias = backend.normal(2, 3, 32), backend.normal(7, 32), backend.normal(*shape)
    assert_close(wvsplitk_gemm(x, weight, bias), x, weight, bias)


@pytest.mark.parametrize(
    ("leading", "rows", "k"), [((0,), 4, 8), ((2, 0, 3), 4, 8), ((3,), 0, 8), ((3,), 4, 0), ((7,), 4, 0)]
)
def test_empty_axes(backend, leading, rows, k):
    x = torch.ones(*leading, k, dtype=torch.bfloat16, device=backend.device)
    weight, bias = x.new_ones(rows, k), backend.normal(rows)
    assert_exact(wvsplitk_gemm(x, weight, bias), x, weight, bias)
    assert_exact(wvsplitk_gemm(x, weight), x, weight)


def test_zero_strides(backend):
    x, weight = backend.normal(1, 64).expand(5, 64), backend.normal(9, 1).expand(9, 64)
    assert_close(wvsplitk_gemm(x, weight), x, weight)
    assert_close(wvsplitk_gemm(x, x), x, x)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_negative_strides(backend, axes):
    def flipped(matrix):
        start = sum((matrix.shape[axis] - 1) * matrix.stride(axis) for axis in axes)
        strides = [-stride if axis in axes else stride for axis, stride in enumerate(matrix.stride())]
        return Foreign(matrix, strides=strides, byte_offset=start * matrix.element_size())

    x, weight, out = backend.normal(3, 72), backend.normal(5, 72), backend.blank((3, 5), torch.bfloat16)
    wvsplitk_gemm(flipped(x), flipped(weight), out=flipped(out))
    assert_close(out.flip(axes), x.flip(axes), weight.flip(axes))


def test_lazily_negated_views_keep_their_sign(backend):
    x, weight = backend.normal(2, 16), backend.normal(3, 16)
    assert_close(wvsplitk_gemm(torch._neg_view(x), weight), -x, weight)


def test_infinities_and_nans_reach_only_their_own_outputs(backend, dtype, variant):
    x, weight = integers(3, 43, dtype=dtype).abs() + 1, integers(6, 43, dtype=dtype)
    x[1, 9], weight[2, 39], weight[3, 42], weight[5, 0] = torch.nan, torch.inf, -torch.inf, torch.nan
    x, weight = backend.place_aligned(x), backend.place_aligned(weight)
    assert_exact(wvsplitk_gemm(x, weight, variant=variant), x, weight)


@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float16])
def test_the_result_is_rounded_to_nearest_even(backend, out_dtype):
    # 256 + 1 and 2048 + 1 are ties in bf16 and fp16; 65504 + 16 is the tie at which fp16 overflows.
    sums = [
        (256, 1),
        (256, 3),
        (258, 0.5),
        (-256, -1),
        (2048, 1),
        (2048, 3),
        (65504, 15),
        (65504, 16),
        (2**-14, -(2**-14)),
    ]
    weight = backend.place(torch.tensor(sums, dtype=torch.float16))
    x = backend.place(torch.tensor([[1, 1], [2**-11, 2**-10]], dtype=torch.float16))
    assert_exact(wvsplitk_gemm(x, weight, out_dtype=out_dtype), x, weight)


def test_out_may_be_other_columns_of_an_input_buffer(backend):
    buffer, weight = backend.normal(3, 40), backend.normal(8, 32)
    x = buffer[:, :32].clone()
    assert_close(wvsplitk_gemm(buffer[:, :32], weight, out=buffer[:, 32:]), x, weight)
    assert torch.equal(buffer[:, :32], x)


def test_the_workspace_is_left_alone(backend):
    x, weight, workspace = backend.normal(5, 64), backend.normal(9, 64), backend.blank((16,), torch.float32)
    assert workspace_size(wvsplitk_gemm, x, weight) == 0
    assert_close(wvsplitk_gemm(x, weight, workspace=workspace), x, weight)
    assert workspace.isnan().all()


def test_eight_threads_get_right_results(backend):
    cases = [(backend.normal(tokens, 96), backend.normal(5, 96)) for tokens in (1, 2, 3, 4, 5, 6, 7, 8) * 3]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda case: wvsplitk_gemm(*case), cases))
    for result, case in zip(results, cases, strict=True):
        assert_close(result, *case)


@pytest.mark.parametrize(
    ("tokens", "rows", "k"),
    [
        (1, 2560, 9728),
        (4, 19456, 2560),
        (16, 3840, 2560),
        (13, 20011, 1160),
        (2, 600_001, 16),
        (300, 1000, 520),
    ],
)
def test_model_sized_shapes(backend, dtype, tokens, rows, k):
    if backend.is_simulated:
        pytest.skip("too large to simulate")
    x, weight = backend.normal(tokens, k, dtype=dtype), backend.normal(rows, k, dtype=dtype)
    assert_close(wvsplitk_gemm(x, weight), x, weight)
