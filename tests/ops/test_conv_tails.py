"""What a convolution does to its sums, and its fp8 operands."""

import pytest
import torch
from amdkern import conv1d, conv2d
from support.convolution import (
    ACTIVATIONS,
    LAYOUTS,
    assert_conv_close,
    assert_conv_exact,
    laid_out,
    operands,
    reference,
)
from support.tensors import integers

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
each_layout = pytest.mark.parametrize("layout", LAYOUTS)

# Every place where sums end: the input's shape, the weight's, and a GPU's variant.
ENDS = {
    "pieces": ((1, 8, 17, 8), (72, 8, 1, 1), "mixed_128x128_split1"),
    "elements": ((2, 8, 3, 3), (11, 8, 1, 1), "uniform_64x64_split1"),
    "pieces of splits": ((1, 64, 2, 4), (16, 64, 1, 3), "uniform_64x64_split3"),
    "elements of splits": ((1, 64, 3, 3), (5, 64, 1, 3), "uniform_64x64_split2"),
    "shallow": ((2, 40, 9, 8), (21, 40, 1, 1), None),
    "first layer": ((1, 3, 9, 8), (16, 3, 1, 3), None),
    "depthwise": ((1, 8, 5, 8), (8, 1, 3, 3), None),
    "direct": ((1, 8, 3, 3), (5, 8, 1, 3), "direct"),
}
each_end = pytest.mark.parametrize("end", ENDS)


def call_for(backend, end, layout):
    input_shape, weight_shape, variant = ENDS[end]
    x, weight, bias = operands(backend, layout, input_shape, weight_shape)
    options = {"padding": "same", "groups": input_shape[1] // weight_shape[1]}
    options["residual"] = laid_out(
        backend, 9 * integers(*reference(x, weight, **options).shape, dtype=BF16), layout
    )
    return x, weight, bias, options, variant if backend.is_gpu else None


@each_layout
@each_end
def test_the_order_is_bias_residual_activation_and_out_may_be_the_residual(backend, end, layout):
    x, weight, bias, options, variant = call_for(backend, end, layout)
    out, options["residual"] = options["residual"], options["residual"].clone()
    conv2d(x, weight, bias, **options | {"residual": out}, activation="relu", out=out, variant=variant)
    assert_conv_exact(out, x, weight, bias, **options, activation="relu")


@each_layout
@each_end
def test_scales_come_before_the_bias(backend, end, layout):
    x, weight, bias, options, variant = call_for(backend, end, layout)
    x, weight = (laid_out(backend, each.cpu().to(E4M3), layout) for each in (x, weight))
    options["input_scale"] = backend.place(torch.tensor([0.5]))
    options["weight_scale"] = backend.place(torch.arange(1.0, len(weight) + 1).view(-1, 1, 1, 1) / 4)
    result = conv2d(x, weight, bias, **options, variant=variant)
    assert result.dtype == BF16
    assert_conv_exact(result, x, weight, bias, **options)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("length", [96, 99])
def test_an_activation_over_its_whole_range(backend, activation, length):
    values = torch.cat([torch.linspace(-12, 12, length - 4), torch.tensor([-1e4, 1e4, -3e38, 3e38])])
    x = backend.place(values.to(BF16).view(1, 1, -1).repeat(1, 8, 1))
    weight = backend.place(torch.eye(8, dtype=BF16)[:, :, None])
    assert_conv_close(
        conv1d(x, weight, activation=activation, out_dtype="float32"), x, weight, activation=activation
    )
    assert conv1d(x.fill_(torch.nan), weight, activation=activation).isnan().all()


@each_layout
@pytest.mark.parametrize("dtype_of_residual", [BF16, torch.float32])
def test_a_residual_of_another_layout_or_type(backend, layout, dtype_of_residual):
    x, weight, bias = operands(backend, "nhwc", (2, 8, 2, 8), (16, 8, 1, 1))
    whole = laid_out(backend, integers(2, 16, 2, 8, dtype=dtype_of_residual), layout)
    for residual in (whole, whole[:, :, :1, :1].expand_as(whole)):
        result = conv2d(x, weight, bias, residual=residual, out_dtype=torch.float32)
        assert_conv_exact(result, x, weight, bias, residual=residual)


@pytest.mark.parametrize("format", [E4M3, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz])
@pytest.mark.parametrize("kernel", [None, "direct"])
def test_every_fp8_byte_is_widened_exactly(backend, dtype, format, kernel):
    codes = backend.place(torch.arange(256, dtype=torch.uint8).view(format))
    one, scale = backend.place(torch.ones(1, 1, 1, dtype=dtype)), backend.place(torch.ones(1))
    options = {"out_dtype": torch.float32, "variant": kernel if backend.is_gpu else None}
    for result in (
        conv1d(codes.view(1, 1, -1), one, input_scale=scale, **options),
        conv1d(one, codes.view(-1, 1, 1), weight_scale=scale.to(dtype), **options),
    ):
        torch.testing.assert_close(
            result.flatten().cpu(), codes.cpu().float(), rtol=0, atol=0, equal_nan=True
        )
