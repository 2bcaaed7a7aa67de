"""Convolutions with kernels of their own: depthwise layers, first layers, and the direct kernel."""

import pytest
import torch
from support.convolution import LAYOUTS, assert_conv_exact, convolve, laid_out, operands, plan_of

each_layout = pytest.mark.parametrize("layout", LAYOUTS)
CHANNELS, PIXELS, DIRECT, FIRST = "depthwise_channels", "depthwise_pixels", "direct", "first_layer"
LINES = "depthwise_lines"

# The input's shape, the weight's, the other arguments, and a GPU's kernel for NCHW and for channels-last.
CASES = {
    "3x3": ((2, 16, 6, 16), (16, 1, 3, 3), {"padding": 1}, PIXELS, CHANNELS),
    "3x3, stride 2": ((1, 8, 7, 32), (8, 1, 3, 3), {"padding": 1, "stride": 2}, PIXELS, CHANNELS),
    "stride 2, past a line's end": (
        (1, 8, 2, 8),
        (8, 1, 3, 3),
        {"padding": ((1, 1), (1, 8)), "stride": 2},
        PIXELS,
        CHANNELS,
    ),
    "4x3": ((1, 8, 5, 8), (8, 1, 4, 3), {"padding": (3, 1)}, PIXELS, CHANNELS),
    "7x7": ((1, 8, 5, 9), (8, 1, 7, 7), {"padding": 3}, LINES, CHANNELS),
    "5x5, stride 2": ((1, 24, 7, 7), (24, 1, 5, 5), {"padding": 2, "stride": 2}, LINES, CHANNELS),
    "9x9": ((1, 8, 3, 4), (8, 1, 9, 9), {"padding": 4}, LINES, CHANNELS),
    "14x14": ((2, 8, 14, 14), (8, 1, 3, 3), {"padding": 1}, LINES, CHANNELS),
    "odd 3-D": (
        (1, 8, 3, 5, 19),
        (8, 1, 2, 2, 4),
        {"stride": (1, 3, 2), "dilation": (1, 2, 1)},
        LINES,
        CHANNELS,
    ),
    "odd channels": ((1, 3, 5, 8), (3, 1, 3, 3), {"padding": 1}, PIXELS, DIRECT),
    "dilated": ((1, 8, 6, 8), (8, 1, 3, 3), {"padding": 2, "dilation": 2}, DIRECT, DIRECT),
    "causal 1-D": ((2, 8, 300), (8, 1, 4), {"padding": ((3, 0),)}, LINES, CHANNELS),
    "3-D": ((2, 8, 3, 5, 8), (8, 1, 2, 3, 3), {"padding": 1, "dilation": (2, 1, 1)}, PIXELS, CHANNELS),
    "many channels": ((1, 264, 2, 2), (264, 1, 2, 2), {"padding": 1}, LINES, CHANNELS),
    "two filters a channel": ((1, 8, 4, 8), (16, 1, 3, 3), {"padding": 1}, DIRECT, DIRECT),
    "groups of 4": ((1, 8, 4, 5), (8, 4, 3, 3), {"padding": 1}, DIRECT, DIRECT),
    "ResNet's first": ((2, 3, 18, 16), (64, 3, 7, 7), {"padding": 3, "stride": 2}, FIRST, FIRST),
    "latents": ((1, 4, 5, 7), (67, 4, 3, 3), {"padding": 1}, FIRST, FIRST),
    "patches": ((1, 3, 8, 12), (8, 3, 4, 4), {"stride": 4}, FIRST, FIRST),
    "sound": ((1, 1, 700), (8, 1, 10), {"stride": 5}, FIRST, FIRST),
    "video": ((1, 3, 3, 5, 5), (8, 3, 3, 7, 7), {"padding": (1, 3, 3)}, FIRST, FIRST),
    "all the bits of a mask": ((1, 2, 3, 4), (3, 2, 15, 15), {"padding": 7}, FIRST, FIRST),
    "more than those": ((1, 2, 3, 4), (3, 2, 15, 16), {"padding": 7}, "mixed", "mixed"),
    "groups of 3": ((1, 6, 4, 4), (16, 3, 2, 2), {}, FIRST, FIRST),
}


def case_of(backend, case, layout, dtype=torch.bfloat16):
    input_shape, weight_shape, options, *kernels = CASES[case]
    x, weight, bias = operands(backend, layout, input_shape, weight_shape, dtype)
    options = {**options, "groups": input_shape[1] // weight_shape[1]}
    assert not backend.is_gpu or f"variant {kernels[layout == 'nhwc']}" in plan_of(x, weight, **options)
    return x, weight, bias, options


@each_layout
@pytest.mark.parametrize("case", CASES)
def test_named_case(backend, case, layout):
    x, weight, bias, options = case_of(backend, case, layout)
    assert_conv_exact(convolve(x, weight, bias, **options), x, weight, bias, **options)


@each_layout
@pytest.mark.parametrize("case", ["4x3", "3x3, stride 2", "5x5, stride 2", "latents"])
def test_a_nan_reaches_only_the_windows_that_see_it(backend, dtype, case, layout):
    x, weight, bias, options = case_of(backend, case, layout, dtype)
    x[0, :, 3, 4] = x[0, 0, 0, 0] = x[0, 1, -1, -1] = torch.nan
    assert_conv_exact(convolve(x, weight, bias, **options), x, weight, bias, **options)


@pytest.mark.parametrize(("layout", "other"), [("nchw", "nhwc"), ("nhwc", "nchw")])
def test_a_depthwise_result_in_the_other_layout(backend, layout, other):
    x, weight, bias, options = case_of(backend, "3x3", layout)
    out = laid_out(backend, torch.full(x.shape, torch.nan, dtype=x.dtype), other)
    assert_conv_exact(convolve(x, weight, bias, **options, out=out), x, weight, bias, **options)


def test_a_kernel_that_cannot_take_a_call_is_refused(backend):
    if not backend.is_gpu:
        pytest.skip("the CPU's variants take every call")
    x, weight, bias = operands(backend, "nchw", (1, 64, 3, 3), (8, 64, 3, 3))
    assert_conv_exact(convolve(x, weight, bias, variant=DIRECT), x, weight, bias)
    for variant in (CHANNELS, PIXELS, LINES, "first_layer_128x64"):
        with pytest.raises(ValueError, match=f"^variant is '{variant}', but that kernel cannot take"):
            convolve(x, weight, variant=variant)
