"""What the shape of a weight's scales means, and Quantized, which says so where the shape cannot."""

import re

import pytest
import torch
from amdkern import (
    Activation,
    Quantized,
    blockscale_gemm,
    conv2d,
    dequantize_mx,
    explain,
    grouped_gemm,
    moe_gemm,
    mxfp8_gemm,
    preshuffle,
    quantize_block,
    wvsplitk_gemm,
)
from amdkern.nn import QuantLinear
from support import moe
from support.scaled import assert_exact, fp8, mx, put


def ones_layer(backend, intermediate, **weights):
    """With relu2, an output is the sum over I of gate^2 * up."""
    w2, w2_scale = quantize_block(backend.place(torch.ones(1, 128, intermediate).bfloat16()), (128, 128))
    routes = put(backend, torch.ones(1, 1)), put(backend, torch.zeros(1, 1, dtype=torch.int32))
    x = backend.place(torch.ones(1, 128).bfloat16())
    return moe_gemm(x, weights.pop("w1"), w2, *routes, w2_scale=w2_scale, **weights).unique().tolist()


def stepped_w1(backend, intermediate):
    w1 = torch.where(torch.arange(2 * intermediate) < 128, 1 / 8, 1 / 128)[None, :, None].expand(1, -1, 128)
    return quantize_block(backend.place(w1.bfloat16()), (128, 128))


def test_blocks_that_fit_both_layouts_are_refused_until_a_quantized_says_which(backend):
    data, scale = stepped_w1(backend, 96)
    for w1, w1_scale in ((data, scale), (preshuffle(data, scale), None)):
        with pytest.raises(ValueError, match=re.escape('Quantized(data, scale, "fp8", parts=(96, 96))')):
            ones_layer(backend, 96, w1=w1, w1_scale=w1_scale)
    assert ones_layer(backend, 96, w1=Quantized(data, scale, "fp8")) == [9216]
    assert ones_layer(backend, 96, w1=Quantized(data, scale, "fp8", block=(128, 128), parts=[192])) == [9216]
    assert ones_layer(backend, 96, w1=preshuffle(Quantized(data, scale, "fp8", parts=(96, 96)))) == [1536]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("intermediate", [96, 100, 144, 192])
def test_both_layouts_of_gates_and_ups(backend, intermediate, restarts):
    case = moe.layer(backend, 2, 2, 1, 32, intermediate, "blocks", restarts=restarts)
    if intermediate % 128 <= 64:  # the scales' shape tells
        case.assert_exact(case(w1=case.w1.codes, w1_scale=case.w1.scale))
    else:
        case.assert_exact(case())
    assert intermediate % 16 or "gather" not in explain(moe_gemm, **case.arguments())


def test_every_block_scaled_kernel_takes_blocks_that_run_on_into_the_ups(backend, scaled_variant):
    variant = scaled_variant
    if variant.is_mx or variant.b in moe.scaled.PLAIN or variant.rows > 128:  # no expert takes a wider tile
        return
    format = "blocks_fnuz" if "fnuz" in variant.b else "blocks"
    sizes = [(2, 32, 208)] if backend.is_simulated else [(2, 32, 208), (300, 416, 352), (40, 256, 1376)]
    for tokens, hidden, intermediate in sizes:
        quantizes = "fp8" in variant.name
        case = moe.layer(
            backend,
            tokens,
            2,
            1,
            hidden,
            intermediate,
            format,
            restarts=False,
            quantize_activations=quantizes,
        )
        for shuffled in {True, variant.shuffled}:
            result = case(shuffled, variant=variant.name)
            case.assert_close(result, 2**-5) if quantizes else case.assert_exact(result)


def test_a_quantized_stands_for_a_weight_and_its_scale(backend):
    x, blocks, codes = (
        mx(backend, (2, 160), "bf16"),
        fp8(backend, (130, 160), block=(128, 128)),
        mx(backend, (9, 160), "e2m1"),
    )
    described = Quantized(blocks.codes, blocks.scale, "fp8", block=(128, 128), parts=(128, 2))
    assert (described.data, described.scale, described.parts) == (blocks.codes, blocks.scale, (128, 2))
    assert_exact(wvsplitk_gemm(x.codes, described), x, blocks)
    assert_exact(blockscale_gemm(x.codes, preshuffle(described), None, None), x, blocks)
    assert_exact(wvsplitk_gemm(x.codes, Quantized(codes.codes, codes.scale, "mxfp4", parts=(4, 5))), x, codes)
    experts = Quantized(codes.codes[None], codes.scale[None], "mxfp4", block=(1, 32))
    assert_exact(grouped_gemm(x.codes, experts, put(backend, torch.tensor([2]))), x, codes)


@pytest.mark.parametrize(
    ("told", "error", "text"),
    [
        ({"format": "int3"}, ValueError, "format is 'int3'"),
        ({"format": "mxfp4"}, TypeError, "is float8_e4m3fn, which is not how mxfp4 is stored"),
        ({"format": "mxfp8"}, TypeError, "must be uint8 or float8_e8m0fnu"),
        ({"block": 128}, TypeError, "block is 128"),
        ({"block": (128, 0)}, ValueError, "two positive ints"),
        ({"block": (96, 128)}, ValueError, "has block=(96, 128), but fp8 must have 1, 32, 64 or 128 rows"),
        (
            {"block": (1, 128)},
            ValueError,
            "has shape [2, 1], but must be [192, 1] for blocks of 1 x 128, [192] for each row",
        ),
        ({"parts": ()}, ValueError, "parts is ()"),
        ({"parts": (2**63,)}, ValueError, "parts is"),
        ({"parts": (96, 95)}, ValueError, "has parts of 191 rows in all, but its data has 192"),
        (
            {"parts": (64, 64, 64)},
            ValueError,
            "has shape [2, 1], but must be [3, 1] for blocks of 128 x 128",
        ),
    ],
)
def test_a_description_that_does_not_hold_is_refused(backend, told, error, text):
    weight = fp8(backend, (192, 128), block=(128, 128))
    with pytest.raises(error, match=re.escape(text)):
        wvsplitk_gemm(
            backend.normal(1, 128), Quantized(weight.codes, weight.scale, **{"format": "fp8", **told})
        )


def test_parts_are_runs_of_rows_even_where_gates_are_interleaved(backend):
    data, scale = stepped_w1(backend, 96)
    w1, activation = Quantized(data, scale, "fp8", parts=(96, 96)), Activation("relu2", interleaved=True)
    assert ones_layer(backend, 96, w1=w1, activation=activation) == [
        torch.tensor(48 * 16**3 + 48.0).bfloat16().item()
    ]
    with pytest.raises(TypeError, match="a quantized weight holds its own"):
        ones_layer(backend, 96, w1=w1, w1_scale=scale)


def test_scales_for_each_row_may_lie_in_one_row(backend):
    x, weight = mx(backend, (2, 32), "bf16"), fp8(backend, (8, 32), block=(1, None))
    scale, ends = weight.scale.T, put(backend, torch.tensor([2]))
    for result in (
        wvsplitk_gemm(x.codes, weight.codes, weight_scale=scale),
        blockscale_gemm(x.codes, preshuffle(weight.codes, scale), None, None),
        grouped_gemm(x.codes, weight.codes[None], ends, weight_scale=scale[None]),
        conv2d(x.codes[..., None, None], weight.codes[..., None, None], weight_scale=scale)[..., 0, 0],
        QuantLinear(weight.codes, scale)(x.codes),
        QuantLinear(weight.codes, scale)(x.codes.clone().requires_grad_()).detach(),
    ):
        assert_exact(result, x, weight)


def test_a_row_of_scales_that_also_fits_blocks(backend):
    x, rows, blocks = (
        mx(backend, (2, 256), "bf16"),
        fp8(backend, (2, 256), block=(1, None)),
        fp8(backend, (2, 256), block=(128, 128)),
    )
    assert_exact(blockscale_gemm(x.codes, blocks.codes, None, blocks.scale), x, blocks)
    with pytest.raises(ValueError, match="fits both a scale for each row and one for each block"):
        wvsplitk_gemm(x.codes, rows.codes, weight_scale=rows.scale.T)
    with pytest.raises(ValueError, match="fits both"):
        blockscale_gemm(x.codes, Quantized(rows.codes, rows.scale.T, "fp8"), None, None)
    assert_exact(wvsplitk_gemm(x.codes, Quantized(rows.codes, rows.scale.T, "fp8", block=(1, 256))), x, rows)


def test_packed_fp4_may_be_typed_int8(backend):
    x, weight = mx(backend, (2, 64), "e2m1"), mx(backend, (8, 64), "e2m1")
    a, b = x.codes.view(torch.int8), weight.codes.view(torch.int8)
    assert_exact(mxfp8_gemm(a, preshuffle(b, weight.scale), x.scale, None), x, weight)
    assert_exact(QuantLinear(b, weight.scale)(dequantize_mx(a, x.scale)), x, weight)
    case = moe.layer(backend, 2, format="e2m1")
    case.assert_exact(case(w1=case.w1.codes.view(torch.int8), w2=case.w2.codes.view(torch.int8)))
    with pytest.raises(TypeError, match="w1 is int16, but must be a float8 type"):
        case(w1=case.w1.codes.view(torch.int16))
