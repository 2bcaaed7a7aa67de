"""gemm and contract, against torch in float64."""

import random
import re

import numpy as np
import pytest
import torch
from amdkern import contract, explain, gemm, launches, workspace_size
from support.convolution import ACTIVATIONS
from support.formats import assert_equal
from support.scaled import FP8
from support.tensors import assert_near, assert_nothing_else_written, integers, random_strides

from buildlib import tables

BF16, FP16, FP32, FP64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
TYPES = BF16, FP16, FP32, FP64, torch.int8


def exact(tensor):
    return tensor.detach().cpu().double()


def result_type(dtype):
    return torch.int32 if dtype is torch.int8 else dtype


def stored(backend, values, is_transposed):
    """Its lines start at whole pieces, and have NaNs between them."""
    lines = values.mT if is_transposed else values
    strides = [1, lines.shape[-1] // 16 * 16 + 16]
    for size in lines.shape[-2:0:-1]:
        strides.append(strides[-1] * size)
    placed = backend.place(lines, strides[::-1])
    return placed.mT if is_transposed else placed


def pair(backend, layout, dtype, m, n, k, batch=()):
    a, b = integers(*batch, m, k, dtype=dtype), integers(*batch, k, n, dtype=dtype)
    return stored(backend, a, layout[0] == "t"), stored(backend, b, layout[1] == "t")


def assert_product(backend, a, b, **options):
    wanted = exact(a) @ exact(b)
    out = backend.blank(
        wanted.shape, result_type(a.dtype), random_strides(random.Random(1), wanted.shape, True)
    )
    assert gemm(a, b, out=out, **options) is out
    assert_equal(out, wanted)
    assert_nothing_else_written(out)


@pytest.mark.parametrize(("layout", "name"), [("nn", ""), ("tt", "_a"), ("tn", "_both")])
def test_a_transposed_operand_is_loaded_where_it_lies(backend, dtype, layout, name):
    variant = f"transposed{name}_128x128"
    for m, n, k, splits in [(132, 8, 8, 1), (68, 132, 72, 1), (72, 12, 456 + 3 * (layout == "tn"), 3)]:
        a, b = pair(backend, layout, dtype, m, n, k)
        assert_product(backend, a, b, variant=f"{variant}_split{splits}" if backend.is_gpu else None)
    kernels = (
        [each.kernel for each in launches(gemm, a, b, split_k=1, target="gfx942")] if dtype != FP32 else []
    )
    assert all(variant in each for each in kernels)


def test_int8_is_exact_in_every_tile_and_past_the_integers_of_fp32(backend):
    tiles = tables.tiles(tables.target_named(backend.name), "bytes") if backend.is_gpu else {"": {}}
    for name, tile in tiles.items():
        variant, rows = f"int8_{name}" if name else None, int(tile.get("TILE_M", 16))
        assert_product(backend, *pair(backend, "nt", torch.int8, rows + 1, 9, 134), variant=variant)
    a, b = (torch.randint(-128, -125, shape).char() for shape in ((9, 1302), (1302, 9)))
    assert_product(backend, backend.place(a), backend.place(b))


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_the_general_kernels_are_exact_at_their_edges(backend, type):
    sides = (128, 64, "dots")[type in (FP64, torch.int8) :]
    for side, layout in zip(sides, ("nt", "tn", "nn"), strict=False):
        edge = 5 if side == "dots" else side + 3
        for m, n, k, splits in [(edge, 7, 37, 1), (6, edge, 70, 3)]:
            variant = f"general_{side}" if backend.is_gpu else None
            assert_product(backend, *pair(backend, layout, type, m, n, k), variant=variant, split_k=splits)


@pytest.mark.parametrize(("type", "bit"), [(FP32, 2.0**-20), (FP64, 2.0**-48)], ids=str)
def test_wide_types_keep_all_their_bits(backend, type, bit):
    a, b = (
        backend.place(torch.full(shape, value, dtype=type))
        for shape, value in (((20, 4), 1 + bit), ((4, 20), 1))
    )
    assert_product(backend, a, b)
    assert_product(backend, b.T, a.T)


def terms_for(backend, rng, shape, dtype, names):
    """Each broadcasts to the shape in its own way."""
    found = {}
    for name in names:
        own = [rng.choice([size, size, 1]) for size in shape[rng.randint(0, len(shape)) :]]
        own = rng.choice([own, shape[-1:] if name == "bias" else shape])
        type = rng.choice([dtype, FP32]) if dtype.itemsize == 2 else dtype
        found[name] = backend.scattered(rng, integers(own, dtype=type))
    return found


def finished(sums, bias=0, residual=0, multiplier=1, alpha=1, beta=1, activation=None):
    bias, residual, multiplier = (exact(torch.as_tensor(each)) for each in (bias, residual, multiplier))
    return ACTIVATIONS[activation](alpha * sums + bias + beta * residual) * multiplier


@pytest.mark.parametrize("seed", range(80))
def test_any_shapes_strides_and_terms(backend, seed):
    rng, dtype = random.Random(seed), (BF16, FP16, *TYPES)[seed % 7]
    m, n, k = (rng.choice([1, 8, 16, 24, 72, rng.randint(1, 70)]) for _ in range(3))
    batch = [rng.randint(1, 3) for _ in range(rng.choice([0, 0, 1, 2, 3]))]
    of_a, of_b = ([rng.choice([size, size, 1]) for size in batch[rng.randrange(2) :]] for _ in range(2))
    shapes = [(k,) if rng.random() < 0.1 else shape for shape in ((*of_a, m, k), (*of_b, k, n))]
    a, b = (
        stored(backend, values, rng.random() < 0.5)
        if values.dim() > 1 and seed % 3
        else backend.scattered(rng, values)
        for values in (integers(*shape, dtype=dtype) for shape in shapes)
    )
    sums, out_dtype = exact(a) @ exact(b), result_type(dtype)
    if dtype is not FP64:
        out_dtype = rng.choice([out_dtype, out_dtype, FP32, FP16])
    names = ("bias", "residual", "multiplier")[: 2 + out_dtype.is_floating_point]
    options = terms_for(backend, rng, sums.shape, out_dtype, [each for each in names if rng.random() < 0.5])
    if out_dtype.is_floating_point and rng.random() < 0.6:
        options |= {
            "alpha": rng.choice([1, -0.5]),
            "beta": rng.choice([1, 2]),
            "activation": rng.choice([None, "relu"]),
        }
    out = backend.blank(sums.shape, out_dtype, random_strides(rng, sums.shape, rng.random() < 0.6))
    call = {**options, "out": out, "out_dtype": out_dtype, "split_k": rng.choice([None, None, 2])}
    gemm(a, b, **call, workspace=backend.blank([workspace_size(gemm, a, b, **call) // 2 + 1], FP16))
    assert_equal(out, finished(sums, **options))
    assert_nothing_else_written(out)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
def test_the_whole_epilogue_is_one_launch_and_rounds_once(backend, dtype, activation):
    shapes = (2, 72, 40), (24, 40), (24,), (2, 72, 24), (2, 72, 24)
    a, b, bias, residual, multiplier = (backend.normal(*shape, dtype=dtype) for shape in shapes)
    options = {
        "residual": residual,
        "multiplier": multiplier,
        "alpha": 0.3,
        "beta": -1.7,
        "activation": activation,
    }
    bound = exact(a).abs() @ exact(b).abs().T * exact(multiplier).abs() + 8 * exact(multiplier).abs()
    wanted = finished(exact(a) @ exact(b).T, bias, **options)
    assert len(launches(gemm, a, b.T, bias, **options, target="gfx942")) == 1
    assert_near(gemm(a, b.T, bias, **options), wanted, bound)
    assert_near(gemm(a, b.T, bias, **options, out=residual), wanted, bound)


@pytest.mark.parametrize("kind", FP8)
def test_fp8_on_either_side(backend, kind):
    for types in ((FP8[kind], FP16), (BF16, FP8[kind]), (FP8[kind], FP8["e4m3"]), (FP32, FP8[kind])):
        a, b = (
            backend.place(integers(*shape, dtype=type))
            for shape, type in zip(((9, 21), (21, 17)), types, strict=True)
        )
        result = gemm(a, b)
        assert result.dtype is next((each for each in types if each.itemsize > 1), BF16)
        assert_equal(result, exact(a) @ exact(b))


def test_a_beta_of_zero_reads_no_residual_and_an_empty_sum_is_zero(backend, dtype):
    a, b = pair(backend, "nt", dtype, 9, 16, 8)
    assert_product(backend, a, b, residual=backend.blank((9, 16), dtype), beta=0)
    bias = backend.normal(16, dtype=dtype)
    assert_equal(gemm(a[:, :0], b[:0], bias), exact(bias).expand(9, 16))
    assert gemm(a[:0], b).shape == (0, 16)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_nans_reach_only_their_own_outputs(backend, layout):
    for dtype in (BF16, FP32):
        a, b = pair(backend, layout, dtype, 72, 12, 24, (2,))
        a[1, 71, 23], b[0, 0, 11] = torch.nan, torch.nan
        assert_product(backend, a, b)


def random_equation(rng):
    sizes = {letter: rng.choice([1, 2, 3, 4, 8]) for letter in rng.sample("abcdeFGH", rng.randint(1, 6))}
    a, b = (rng.sample(list(sizes), rng.randint(len(sizes) // 2, len(sizes))) for _ in range(2))
    a += rng.sample(a, min(len(a), rng.random() < 0.2))  # a diagonal
    result = rng.sample(sorted({*a, *b}), rng.randint(0, len({*a, *b})))
    shapes = [sizes[each] for each in a], [rng.choice([sizes[each]] * 7 + [1]) for each in b]
    if rng.random() < 0.25:
        for letters, shape, axes in ((a, shapes[0], [2, 1]), (b, shapes[1], [3]), (result, [], [])):
            at = rng.randint(0, len(letters))
            letters.insert(at, "...")
            shape[at:at] = axes
    return f"{''.join(a)}, {''.join(b)}" + f" -> {''.join(result)}" * (rng.random() < 0.8), shapes


@pytest.mark.parametrize("seed", range(80))
def test_any_einsum_of_two_operands(backend, seed):
    rng, dtype = random.Random(seed), (BF16, *TYPES)[seed % 6]
    equation, shapes = random_equation(rng)
    a, b = (backend.scattered(rng, integers(shape, dtype=dtype)) for shape in shapes)
    sums, out_dtype = torch.einsum(equation, exact(a), exact(b)), result_type(dtype)
    options = terms_for(backend, rng, sums.shape, out_dtype, ["residual"] * rng.randrange(2))
    options |= {"alpha": 2, "beta": -1} if seed % 4 == 0 and out_dtype.is_floating_point else {}
    out = backend.blank(sums.shape, out_dtype, random_strides(rng, sums.shape, rng.random() < 0.5))
    contract(equation, a, b, out=out, **options)
    assert_equal(out, finished(sums, **options))
    assert_nothing_else_written(out)


@pytest.mark.parametrize(
    ("equation", "count"),
    [("abkl,klcd->abcd", 1), ("klab,cdkl->abcd", 1), ("bhqd,bhkd->bhqk", 1), ("akbl,lckd->abcd", 3)],
)
def test_a_contraction_is_one_gemm(backend, equation, count):
    a, b = (
        backend.place(integers(2, 8, 8, 16, dtype=BF16)[:, :, :, :8].repeat(4, 1, 1, 1)) for _ in range(2)
    )
    assert_equal(contract(equation, a, b), torch.einsum(equation, exact(a), exact(b)))
    large = torch.empty(64, 64, 64, 64, dtype=BF16, device="meta")
    kernels = [each.kernel for each in launches(contract, equation, large, large, target="gfx942")]
    assert (len(kernels), sum(each.startswith("dense") for each in kernels)) == (count, 1)


def test_numpy_with_negative_strides():
    a, b = (np.arange(60.0).reshape(shape) for shape in ((3, 4, 5), (5, 12)))
    np.testing.assert_array_equal(gemm(a[::-1, :, ::-1], b[:, ::-2]), a[::-1, :, ::-1] @ b[:, ::-2])
    assert contract("i,i", b[0], b[1]) == b[0] @ b[1]


def test_a_huge_product_is_cut_to_what_a_launch_takes():
    a, b = (torch.empty(shape, dtype=BF16, device="meta") for shape in ((3, 1 << 16, 64), (3, 64, 1 << 16)))
    assert len(launches(gemm, a, b, target="gfx942")) > 8
    assert "B=3 M=65536 N=65536 K=64" in explain(gemm, a, b, target="gfx942")
    assert workspace_size(gemm, a, b, target="gfx942") == 0


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"a": ()}, ValueError, "a has shape [], but must have an axis"),
        ({"b": (5, 6)}, ValueError, "b has shape [5, 6], but must be [4] or [..., 4, N]"),
        ({"b": (3, 4, 6)}, ValueError, "must broadcast"),
        ({"b": FP16}, TypeError, "b is float16, but must be bfloat16 like a"),
        ({"a": torch.int32}, TypeError, "a is int32"),
        ({"bias": (5,)}, ValueError, "bias has shape [5]"),
        ({"residual": (2, 2, 3, 6)}, ValueError, "residual has shape [2, 2, 3, 6]"),
        ({"multiplier": (3,)}, ValueError, "multiplier has shape [3]"),
        ({"activation": "swish"}, ValueError, "activation is 'swish'"),
        ({"alpha": "2"}, TypeError, "alpha"),
        ({"split_k": 33}, ValueError, "split_k"),
        ({"out_dtype": FP32}, TypeError, "out is bfloat16"),
        ({"variant": "none"}, ValueError, "must be one of"),
        ({"a": torch.int8, "b": torch.int8, "alpha": 2}, TypeError, "an int32 result takes only"),
        ({"a": FP64, "b": FP64, "activation": "gelu"}, ValueError, "in float64 must be 'relu'"),
        ({"equation": "bik,kj->bix"}, ValueError, "x must appear in an operand"),
        ({"equation": "bik,kj->bii"}, ValueError, "only once in the result"),
        ({"equation": "bik->bi"}, ValueError, "must have two operands"),
        ({"equation": "bik,kj,j->bi"}, ValueError, "must have two operands"),
        ({"equation": "ik,kj->ij"}, ValueError, "gives it 2 axes"),
        ({"equation": "bik,jk->bij"}, ValueError, "their axes k must be equal, or 1"),
        ({"equation": "bkk,kj->bj"}, ValueError, "calls k must be equal"),
        ({"equation": "b1k,kj->bj"}, ValueError, "at byte 1 must have a letter"),
        ({"equation": "bik,kj->bij\0"}, ValueError, "must be a plain name"),
        ({"equation": None}, TypeError, "equation is None"),
    ],
)
def test_a_bad_call_is_refused_with_nothing_written(backend, changes, error, text):
    shapes, out = {"a": (2, 3, 4), "b": (4, 6)}, backend.blank((2, 3, 6), BF16)

    def made(name, each):
        if name in shapes and isinstance(each, torch.dtype):
            return backend.place(integers(shapes[name], dtype=each))
        return backend.place(integers(each, dtype=BF16)) if isinstance(each, tuple) else each

    with pytest.raises(error, match=re.escape(text)):
        (contract if "equation" in changes else gemm)(
            **{name: made(name, each) for name, each in (shapes | changes).items()}, out=out
        )
    assert out.isnan().all()


def test_out_may_not_overlap_an_operand(backend):
    a, b = backend.normal(8, 8), backend.normal(8, 8)
    for options in ({"out": a}, {"out": b.T}, {"out": (other := backend.normal(8, 8)), "residual": other.T}):
        with pytest.raises(ValueError, match="overlap"):
            gemm(a, b, **options)
