"""Seeded random convolutions of every kind, whole and cut into parts."""

import random
import re

import pytest
import torch
from support.convolution import (
    ACTIVATIONS,
    assert_conv_close,
    assert_conv_exact,
    convolve,
    laid_out,
    operands,
    plan_of,
    reach_of,
    reference,
)
from support.tensors import assert_nothing_else_written, random_strides

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)


def random_geometry(rng, rank):
    taps, stride, dilation = ([rng.randint(1, most) for _ in range(rank)] for most in (3, 3, 2))
    padding = tuple((rng.randint(0, 2), rng.randint(0, 2)) for _ in range(rank))
    least = [max((t - 1) * d + 1 - sum(p), 1) for t, d, p in zip(taps, dilation, padding, strict=True)]
    sizes = [size + rng.randint(0, (40, 4, 2)[rank - 1]) for size in least]
    sizes[-1] += rng.choice([0, -sizes[-1] % 8])
    if rng.random() < 0.3:  # as most layers have it
        taps[-1], padding, dilation = 3, (*padding[:-1], (1, 1)), [1] * rank
        stride, sizes[-1] = [rng.randint(1, 2)] * rank, 16
    return sizes, taps, {"stride": stride, "padding": padding, "dilation": dilation}


def random_layout(rng, shape, order):
    """Strides and an offset: any order with any gaps, or aligned runs along the last axis in `order`."""
    strides = random_strides(rng, [shape[axis] for axis in order or range(len(shape))], aligned=bool(order))
    return (
        ([strides[order.index(axis)] for axis in range(len(shape))], 16)
        if order
        else (strides, rng.randint(0, 9))
    )


@pytest.mark.parametrize("reach", [None, 4096], ids=["whole", "4 KiB"])
@pytest.mark.parametrize("seed", range(36))
def test_random_ranks_shapes_strides_and_tails(backend, seed, reach):
    seed += reach or 0
    rng, rank = random.Random(seed), seed % 3 + 1
    torch.manual_seed(seed)
    dtype = rng.choice(backend.dtypes)
    out_dtype = rng.choice([dtype, dtype, torch.bfloat16, torch.float16, torch.float32])
    groups, channels, filters = rng.choice(
        [
            (
                rng.choice([1, 1, 2]),
                rng.choice([rng.randint(5, 20), 8, 16, 64]),
                rng.choice([rng.randint(1, 20), 8]),
            ),
            (rng.choice([1, 2]), rng.randint(1, 4), rng.choice([rng.randint(1, 20), 8])),
            (rng.choice([3, 8, 16]), 1, rng.choice([1, 1, 1, 2])),
        ]
    )
    sizes, taps, options = random_geometry(rng, rank)
    options["groups"] = groups
    orders = [None, (0, *range(2, rank + 2), 1), tuple(range(rank + 2))]
    usual = rng.choice(orders)

    def layout_for(shape):
        return random_layout(rng, shape, rng.choice([usual] * 6 + orders))

    def operand(shape, dtype):
        return backend.place(torch.randn(shape).to(dtype), *layout_for(shape))

    dtypes = rng.choice([(dtype, dtype)] * 8 + [(rng.choice(FP8), rng.choice(FP8)), (dtype, rng.choice(FP8))])
    x = operand((rng.randint(1, 2), groups * channels, *sizes), dtypes[0])
    weight = operand((groups * filters, channels, *taps), dtypes[1])
    if x.dtype in FP8:
        options["input_scale"] = backend.place(torch.rand(1))
    if weight.dtype in FP8:
        options["weight_scale"] = backend.place(torch.rand(rng.choice([1, len(weight)])))
    bias = backend.place(torch.randn(len(weight)).to(rng.choice([dtype, out_dtype])), (rng.randint(1, 2),))
    bias = rng.choice([bias, bias, None])
    shape = reference(x, weight, **options).shape
    options["activation"] = rng.choice([None] * 4 + [*ACTIVATIONS])
    if rng.random() < 0.3:
        options["residual"] = operand(shape, rng.choice([dtype, out_dtype]))
    out = backend.blank(shape, out_dtype, *layout_for(shape))
    with reach_of(reach):
        assert convolve(x, weight, bias, **options, out=out, out_dtype=out_dtype) is out
    assert_conv_close(out, x, weight, bias, **options)
    assert_nothing_else_written(out)


# The input's shape, the weight's, the other arguments, and a reach that cuts them.
CUTS = {
    "along a line": ((1, 8, 301), (8, 8, 5), {"padding": ((6, 1),), "dilation": 2}, 2048),
    "along a line, with a stride": ((2, 8, 256), (5, 8, 3), {"padding": 1, "stride": 3}, 2048),
    "batch, groups and lines": ((3, 12, 13, 11), (10, 6, 3, 3), {"padding": 1, "groups": 2}, 2048),
    "lines and pixels": ((1, 8, 9, 43), (8, 8, 3, 2), {"padding": (2, 3), "stride": (1, 2)}, 2048),
    "every axis": (
        (2, 8, 5, 5, 19),
        (3, 8, 2, 2, 2),
        {"padding": ((1, 0), (0, 1), (0, 0)), "stride": 2},
        1800,
    ),
    "parts that see only padding": ((1, 8, 2, 16), (4, 8, 1, 1), {"padding": (7, 0)}, 1024),
    "filters": ((1, 12, 3, 3), (20, 12, 3, 3), {"padding": 1}, 2048),
    "a first layer": ((3, 3, 15, 7), (8, 3, 3, 3), {"padding": 1, "stride": 2}, 1700),
    "depthwise": ((2, 16, 40, 8), (16, 1, 3, 3), {"padding": 1, "groups": 16}, 10000),
}


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("cut", CUTS)
def test_each_part_has_its_own_halo_padding_and_tail(backend, cut, layout):
    input_shape, weight_shape, options, reach = CUTS[cut]
    x, weight, bias = operands(backend, layout, input_shape, weight_shape)
    shape = reference(x, weight, **options).shape
    options = {**options, "residual": laid_out(backend, torch.randint(-9, 9, shape).bfloat16(), layout)}
    with reach_of(reach):
        plan = plan_of(x, weight, **options)
        assert not backend.is_gpu or (re.search(r"in \d+ parts", plan) and "direct" not in plan)
        result = convolve(x, weight, bias, **options)
    assert_conv_exact(result, x, weight, bias, **options)


def test_the_cpu_runs_in_parts_only_under_a_lowered_reach():
    x, weight = torch.empty(1, 8, 4096).half(), torch.empty(8, 8, 3).half()
    assert "parts" not in plan_of(x, weight, target="cpu")
    with reach_of(1 << 17):
        assert "parts" not in plan_of(x, weight, target="cpu")
    with reach_of(4096):
        assert "parts" in plan_of(x.mT.contiguous().mT, weight, target="cpu")


@pytest.mark.parametrize("channels", [5, 12])
def test_groups_whose_channels_are_padded_to_whole_pieces(backend, channels):
    x, weight, bias = operands(backend, "nhwc", (1, 3 * channels, 4, 5), (24, channels, 3, 3))
    assert_conv_exact(convolve(x, weight, bias, groups=3), x, weight, bias, groups=3)


def test_a_3d_output_whose_axes_do_not_merge(backend):
    x, weight, bias = operands(backend, "nchw", (2, 8, 2, 2, 8), (8, 8, 1, 1, 1))
    out = backend.blank((2, 8, 3, 3, 16), torch.bfloat16)[:, :, :2, :2, :8]
    assert_conv_exact(convolve(x, weight, bias, out=out), x, weight, bias)
    assert_nothing_else_written(out)


def test_a_window_wider_than_any_buffer(backend):
    x, weight, bias = operands(backend, "nhwc", (1, 8, 4, 4), (8, 8, 3, 3))
    result = convolve(x, weight, bias, padding=2**30, dilation=2**30)
    assert_conv_exact(result, x, weight[:, :, 1:2, 1:2], bias)
