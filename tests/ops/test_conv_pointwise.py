"""1x1 convolutions of NCHW images, whose kernel turns the input over as it loads it."""

import os

import pytest
import torch
from support.convolution import assert_conv_exact, convolve, operands, plan_of, reach_of
from support.tensors import assert_nothing_else_written, integers

# The input's shape, the weight's, the other arguments, and whether the kernel takes them.
CASES = {
    "one piece": ((1, 8, 2, 2), (3, 8, 1, 1), {}, True),
    "tiles that span images": ((3, 72, 6, 10), (70, 72, 1, 1), {}, True),
    "three steps": ((1, 192, 10, 14), (8, 192, 1, 1), {}, True),
    "groups": ((2, 48, 2, 6), (12, 16, 1, 1), {}, True),
    "1-D": ((2, 16, 132), (8, 16, 1), {"activation": "relu"}, True),
    "3-D, strided down": ((1, 8, 3, 5, 4), (8, 8, 1, 1, 1), {"stride": (2, 3, 1)}, True),
    "odd pixels": ((2, 16, 7, 7), (20, 16, 1, 1), {}, False),
    "odd channels": ((1, 12, 4, 4), (8, 12, 1, 1), {}, False),
    "strided across": ((2, 16, 7, 16), (8, 16, 1, 1), {"stride": 2}, False),
    "padded after": ((1, 8, 4, 4), (8, 8, 1, 1), {"padding": ((0, 1), (0, 4))}, False),
    "strided into the padding": (
        (1, 8, 4, 4),
        (8, 8, 1, 1),
        {"padding": ((0, 3), (0, 0)), "stride": (2, 1)},
        False,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_named_case(backend, case):
    input_shape, weight_shape, options, is_taken = CASES[case]
    x, weight, bias = operands(backend, "nchw", input_shape, weight_shape)
    options = {**options, "groups": input_shape[1] // weight_shape[1]}
    assert ("variant pointwise" in plan_of(x, weight, **options)) == (backend.is_gpu and is_taken)
    assert_conv_exact(convolve(x, weight, bias, **options), x, weight, bias, **options)


@pytest.mark.parametrize(
    ("input_shape", "filters", "groups"),
    [((1, 8, 1, 8), 1, 1), ((3, 128, 6, 8), 70, 1), ((1, 40, 17, 8), 261, 1), ((2, 48, 2, 4), 36, 3)],
)
@pytest.mark.parametrize("out_dtype", [None, torch.float32])
def test_few_channels_at_the_edges_of_their_tile(backend, dtype, input_shape, filters, groups, out_dtype):
    x = backend.place(integers(*input_shape, dtype=dtype))
    weight = backend.place(integers(filters, input_shape[1] // groups, 1, 1, dtype=dtype))
    bias, pixels = backend.place(integers(filters, dtype=dtype)), input_shape[2] * input_shape[3]
    shape, strides = (
        (len(x), filters, *input_shape[2:]),
        ((filters + 1) * (pixels + 8), pixels + 8, input_shape[3], 1),
    )
    options = {
        "groups": groups,
        "out": backend.blank(shape, out_dtype or dtype, strides),
        "out_dtype": out_dtype,
    }
    may_decline = out_dtype or not backend.is_gpu or "STANDIN_MAX_GRID" in os.environ
    assert may_decline or "variant pointwise_shallow" in plan_of(x, weight, **options)
    assert_conv_exact(convolve(x, weight, bias, **options), x, weight, bias, groups=groups)
    assert_nothing_else_written(options["out"])


@pytest.mark.parametrize("kernel", ["pointwise_128x64_split1", "pointwise_128x128_split2"])
def test_a_crop_with_nans_around_it(backend, dtype, kernel):
    x = backend.place(integers(2, 264, 3, 4, dtype=dtype), (264 * 40, 36, 12, 1), offset=4)
    weight, out = (
        backend.place(integers(9, 264, 1, 1, dtype=dtype)),
        backend.blank((2, 9, 3, 4), dtype, (200, 21, 5, 1)),
    )
    x[1, 200, 2, 1] = torch.nan
    assert_conv_exact(convolve(x, weight, out=out, variant=kernel if backend.is_gpu else None), x, weight)
    assert_nothing_else_written(out)


def test_runs_that_are_not_aligned_are_packed(backend):
    x, weight = (
        backend.place(integers(1, 8, 4, 4, dtype=torch.float16), offset=2),
        backend.place(integers(8, 8, 1, 1, dtype=torch.float16)),
    )
    assert "pointwise" not in plan_of(x, weight)
    assert_conv_exact(convolve(x, weight), x, weight)


def test_a_batch_past_the_reach_goes_in_parts(backend):
    x, weight, bias = operands(backend, "nchw", (11, 16, 2, 6), (8, 16, 1, 1))
    with reach_of(2048):
        assert not backend.is_gpu or all(word in plan_of(x, weight) for word in ("pointwise", "parts"))
        assert_conv_exact(convolve(x, weight, bias), x, weight, bias)
