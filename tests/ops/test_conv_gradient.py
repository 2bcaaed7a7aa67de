"""conv_backward_weight, and the convolutions in float32 and int8, against torch in float64."""

import random
import re

import amdkern
import pytest
import torch
from amdkern import conv2d, conv_backward_data, conv_backward_weight, explain, launches, workspace_size
from support.convolution import convolve, laid_out, reach_of, reference
from support.formats import assert_equal
from support.tensors import assert_near, assert_nothing_else_written, integers, random_strides

from buildlib import tables

BF16, FP32 = torch.bfloat16, torch.float32


def gradients(x, weight, gradient, **geometry):
    """Of x and of the weight."""
    inputs = [each.cpu().double().requires_grad_() for each in (x, weight)]
    padding, padded = geometry.pop("padding", 0), inputs[0]
    if isinstance(padding, tuple) and isinstance(padding[0], tuple):
        padded, padding = (
            torch.nn.functional.pad(padded, [side for sides in padding[::-1] for side in sides]),
            0,
        )
    result = getattr(torch, f"conv{weight.dim() - 2}d")(padded, inputs[1], padding=padding, **geometry)
    return torch.autograd.grad(result, inputs, gradient.cpu().double())


def random_problem(rng, rank):
    """The shapes of the input and the weight, and the geometry."""
    taps, stride, dilation = (tuple(rng.randint(1, most) for _ in range(rank)) for most in (5 - rank, 3, 2))
    sides = [
        (count - 1) * gap + rng.randint(1, (40, 7, 3)[rank - 1])
        for count, gap in zip(taps, dilation, strict=True)
    ]
    groups, channels, filters = rng.choice(
        [(1, 8, 16), (1, 3, 9), (2, 8, 8), (8, 1, 1), (3, 2, 5), (1, 16, 3)]
    )
    padding = tuple((rng.randrange(3), rng.randrange(3)) for _ in range(rank))
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (rng.randint(1, 3), groups * channels, *sides), (groups * filters, channels, *taps), geometry


def placed(backend, rng, values):
    layout = rng.choice(["nchw", "nhwc", None])
    return laid_out(backend, values, layout) if layout else backend.scattered(rng, values)


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry_groups_and_strides(backend, seed):
    rng, dtype = random.Random(seed), (BF16, torch.float16, BF16, FP32, torch.int8)[seed % 5]
    input_shape, shape, geometry = random_problem(rng, seed % 3 + 1)
    x, weight = integers(input_shape, dtype=dtype), torch.zeros(shape)
    gradient = integers(reference(x, weight, **geometry).shape, dtype=dtype)
    out_dtype = rng.choice([torch.int32 if dtype is torch.int8 else dtype, FP32])
    out = backend.blank(shape, out_dtype, random_strides(rng, shape, rng.random() < 0.5))
    call = placed(backend, rng, x), shape, placed(backend, rng, gradient)
    options = {**geometry, "out": out, "out_dtype": out_dtype, "split_k": rng.choice([None, None, 2])}
    with reach_of(rng.choice([None, 1 << 12])):
        scratch = backend.blank([workspace_size(conv_backward_weight, *call, **options) // 2 + 1], BF16)
        assert conv_backward_weight(*call, **options, workspace=scratch) is out
    assert_equal(out, gradients(x, weight, gradient, **geometry)[1])
    assert_nothing_else_written(out)


def test_every_tile_is_exact_at_its_edges(backend, dtype):
    tiles = tables.tiles(tables.target_named(backend.name), "gradient") if backend.is_gpu else {"": {}}
    for name, tile in tiles.items():
        rows, columns = (int(tile.get(side, 16)) for side in ("TILE_M", "TILE_N"))
        for channels, filters, layout, splits in ((rows // 2 + 1, 5, "nchw", 1), (8, columns + 8, "nhwc", 2)):
            x, gradient = (
                integers(2, count, side, dtype=dtype) for count, side in ((channels, 70), (filters, 69))
            )
            result = conv_backward_weight(
                laid_out(backend, x, layout),
                (filters, channels, 2),
                laid_out(backend, gradient, layout),
                variant=f"gradient_{name}_split{splits}" if name else None,
            )
            assert_equal(result, gradients(x, torch.zeros(result.shape), gradient)[1])
            assert result.is_contiguous() == (layout == "nchw")


def test_long_sums_are_kept_in_fp32_and_have_the_same_bits_every_time(backend):
    x, gradient = backend.normal(4, 8, 18, 18), backend.normal(4, 8, 18, 18)
    wanted, bound = (
        gradients(each(x), torch.zeros(8, 8, 3, 3), each(gradient), padding=1)[1]
        for each in (torch.clone, torch.abs)
    )
    with reach_of(1 << 13):
        first, second = (conv_backward_weight(x, (8, 8, 3, 3), gradient, 1, 1) for _ in range(2))
    assert_near(first, wanted, bound)
    assert torch.equal(first, second)


def test_pixels_that_no_window_sees_may_be_anything(backend):
    x, gradient = integers(1, 8, 6, 6, dtype=BF16), integers(1, 8, 2, 2, dtype=BF16)
    wanted = gradients(x, torch.zeros(8, 8, 3, 3), gradient, stride=2)[1]
    x[..., 5], x[..., 5, :] = torch.nan, torch.inf
    assert_equal(conv_backward_weight(backend.place(x), wanted.shape, backend.place(gradient), 2), wanted)


def test_no_batch_an_empty_one_and_same_padding(backend):
    x, gradient = (backend.place(integers(1, 8, 5, 4, dtype=BF16)) for _ in range(2))
    wanted = gradients(x, torch.zeros(8, 8, 3, 3), gradient, padding=1)[1]
    assert_equal(conv_backward_weight(x[0], wanted.shape, gradient[0], padding="same"), wanted)
    assert_equal(conv_backward_weight(x[:0], wanted.shape, gradient[:0], padding=1), wanted * 0)


def test_a_tensor_past_2_gib_runs_in_parts_with_a_bounded_workspace():
    x = torch.empty(2, 256, 2048, 2048, dtype=BF16, device="meta")
    call = conv_backward_weight, x, (256, 256, 3, 3), x, 1, 1
    assert "parts" in explain(*call, target="gfx942")
    assert workspace_size(*call, target="gfx942") < 1 << 29


def test_a_stride_multiplies_no_more_than_its_outputs_need():
    x, gradient = (torch.empty(32, 128, side, side, dtype=BF16, device="meta") for side in (56, 28))
    text = explain(conv_backward_weight, x, (128, 128, 3, 3), gradient, 2, 1, target="gfx942")
    assert int(re.search(r"K=(\d+)", text)[1]) < 1.1 * 32 * 28 * 28, text


@pytest.mark.parametrize("seed", range(24))
def test_forward_in_float32_and_int8(backend, seed):
    rng, dtype = random.Random(seed), (FP32, torch.int8)[seed % 2]
    input_shape, shape, geometry = random_problem(rng, seed % 3 + 1)
    x, weight = (placed(backend, rng, integers(each, dtype=dtype)) for each in (input_shape, shape))
    out_dtype = FP32 if seed % 4 < 3 else torch.int32
    bias, sums = backend.place(integers(shape[0], dtype=out_dtype)), reference(x, weight, **geometry)
    if rng.random() < 0.5:
        geometry |= {"residual": placed(backend, rng, integers(sums.shape, dtype=out_dtype))}
        geometry |= {"activation": "relu" if out_dtype is FP32 else None}
    out = backend.blank(sums.shape, out_dtype, random_strides(rng, sums.shape, rng.random() < 0.5))
    convolve(x, weight, bias, **geometry, out=out, out_dtype=out_dtype)
    assert_equal(out, reference(x, weight, bias, **geometry))
    assert_nothing_else_written(out)


@pytest.mark.parametrize("side", ["128", "64", "dots"])
def test_float32_keeps_its_bits_in_every_kernel(backend, side):
    x = backend.place(torch.randint(1 << 20, (1, 2, 12, 12)).float())
    weight = backend.place(torch.randint(-1, 2, (5, 2, 2, 3)).float())
    result = conv2d(x, weight, padding=1, variant=f"general_{side}" if backend.is_gpu else None)
    assert_equal(result, reference(x, weight, padding=1))


def test_backward_data_in_float32_is_true_float32(backend):
    x, weight = torch.zeros(1, 8, 9, 9), backend.place(torch.randint(-1, 2, (3, 8, 3, 3)).float())
    gradient = backend.place(torch.randint(1 << 20, (1, 3, 5, 5)).float())
    result = conv_backward_data(x.shape, weight, gradient, 2, 1)
    assert_equal(result, gradients(x, weight, gradient, stride=2, padding=1)[0])
    kernels = launches(amdkern.conv_transpose2d, gradient, weight, None, 2, 1, target="gfx942")
    assert [each.kernel[:12] for each in kernels].count("general_fp32") >= 4


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"grad_output": torch.zeros(2, 6, 4, 3).bfloat16()}, ValueError, "but must be [2, 6, 3, 3]"),
        ({"grad_output": torch.zeros(2, 6, 3, 3)}, TypeError, "must be bfloat16 like input"),
        ({"input": torch.zeros(2, 4, 5, 5).double()}, TypeError, "input is float64"),
        ({"weight_shape": (6, 3, 3, 3)}, ValueError, "but must be [K, 4, R, S]"),
        ({"weight_shape": (6, 4, 0, 3)}, ValueError, "weight_shape"),
        ({"weight_shape": (6, 4)}, ValueError, "weight_shape"),
        ({"weight_shape": 6}, TypeError, "weight_shape"),
        ({"stride": 0}, ValueError, "stride has the value 0"),
        ({"groups": 3}, ValueError, "groups"),
        ({"out_dtype": torch.int32}, TypeError, "out_dtype is int32"),
        ({"split_k": 0}, ValueError, "split_k"),
        ({"variant": "none"}, ValueError, "must be one of"),
    ],
)
def test_a_bad_call_is_refused_with_nothing_written(backend, changes, error, text):
    out = backend.blank((6, 4, 3, 3), BF16)
    given = {"input": integers(2, 4, 5, 5, dtype=BF16), "grad_output": integers(2, 6, 3, 3, dtype=BF16)}
    given |= {"weight_shape": out.shape} | changes
    with pytest.raises(error, match=re.escape(text)):
        conv_backward_weight(
            **{name: backend.place(each) if torch.is_tensor(each) else each for name, each in given.items()},
            out=out,
        )
    assert out.isnan().all()
