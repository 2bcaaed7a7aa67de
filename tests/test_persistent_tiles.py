"""What only sm_90a's tiles do: TMA, pieces of scales and clusters. No lane model has them."""

import pytest
import torch
from amdkern import conv2d, explain, moe_gemm, mxfp8_gemm, wvsplitk_gemm
from support import scaled
from support.convolution import assert_conv_exact, operands
from support.moe import layer
from support.scaled import Operand, encoded, mx, mx_of, put
from support.tensors import assert_exact, assert_nothing_else_written, integers, tile_of

BF16, F32 = torch.bfloat16, torch.float32


@pytest.fixture(autouse=True)
def _on_hopper(backend):
    if backend.name != "sm_90a":
        pytest.skip("needs sm_90a")


def _only(variant, *prefixes):
    if not variant.name.startswith(prefixes):
        pytest.skip("not this kernel's way")


TILES = ("widened", "promoted", "fp8")


@pytest.mark.parametrize("splits", [2, 3, 5, 8])
def test_each_split_stores_its_share_of_the_rows(backend, dense_variant, splits):
    rows, columns, _ = tile_of(backend, dense_variant)
    weight, bias = (backend.place(integers(columns + 8, *k, dtype=BF16)) for k in ([64 * splits], []))
    for tokens in (1, rows + 17, 2 * rows - 8):
        x = backend.place(integers(tokens, 64 * splits, dtype=BF16))
        for dtype, strides in ((BF16, (columns + 16, 1)), (BF16, (1, 2 * rows + 32)), (F32, None)):
            out = backend.blank((tokens, columns + 8), dtype, strides)
            wvsplitk_gemm(x, weight, bias, out=out, out_dtype=dtype, variant=f"{dense_variant}_split{splits}")
            assert_exact(out, x, weight, bias)
            assert_nothing_else_written(out)


@pytest.mark.parametrize("splits", [1, 3, 8])
def test_scaled_results_in_16_bits(backend, scaled_variant, splits):
    variant = scaled_variant
    _only(variant, *TILES)
    tokens, rows = 2 * variant.tokens - 5, variant.rows + 72
    a, b = variant.operands(backend, tokens, rows, 1024 - variant.k_unit)
    for dtype, bias in ((BF16, None), (torch.float16, backend.place(integers(rows, dtype=F32)))):
        out = backend.blank((tokens, rows), dtype, (rows + 8, 1))
        variant(a, b, bias, out=out, out_dtype=dtype, split_k=splits)
        scaled.assert_exact(out, a, b, bias)
        assert_nothing_else_written(out)


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("splits", [1, 3])
def test_a_mark_in_one_step_reaches_every_split(backend, scaled_variant, side, splits):
    variant = scaled_variant
    _only(variant, "widened")
    a, b = variant.operands(backend, variant.tokens, variant.rows, 1152)
    for block in (0, 17, 35):
        plain = a if side == "a" else b
        scale = plain.scale.cpu()
        scale[-3], scale[1, block] = 12, 255
        marked = mx_of(backend, plain.codes.cpu(), scale)
        pair = (marked, b) if side == "a" else (a, marked)
        scaled.assert_exact(variant(*pair, out_dtype=F32, split_k=splits), *pair)


@pytest.mark.parametrize(
    ("strides", "offset"),
    [((48, 1), 0), ((48, 1), 4), ((44, 1), 0), ((41, 1), 1), ((1, 272), 0), ((96, 2), 0)],
)
def test_scales_come_in_pieces_words_or_bytes(backend, scaled_variant, strides, offset):
    variant = scaled_variant
    _only(variant, *TILES)
    a, b = variant.operands(backend, variant.tokens + 3, variant.rows + 3, 1184)
    for each in (a, b):
        each.scale = put(backend, each.scale.cpu(), strides, offset)
    for splits in (1, 2):
        scaled.assert_exact(variant(a, b, out_dtype=F32, split_k=splits), a, b)


@pytest.mark.parametrize("scale", [17, 18, 128, 129, 134, 135, 238, 239])
def test_one_scale_at_the_edge_of_the_ordinary(backend, scaled_variant, scale):
    """Each row has it in another block, and zeros elsewhere."""
    variant = scaled_variant
    _only(variant, "widened")
    own = torch.eye(8, dtype=torch.bool)
    values = torch.randint(-4, 5, (8, 256)).double() * own.repeat_interleave(32, 1)
    b = mx_of(backend, encoded(values, variant.b), torch.where(own, scale, 120).to(torch.uint8))
    a = mx(backend, (9, 256), "bf16")
    scaled.assert_exact(variant(a, b, out_dtype=F32), a, b)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2", "e2m1"])
def test_a_loader_widens_a_few_tokens(backend, scaled_variant, kind):
    variant = scaled_variant
    _only(variant, *(f"widened{bits}_{tile}" for bits in (8, 4) for tile in ("16x", "32x", "64x128")))
    for tokens, k in ((1, 32), (8, 512), (9, 672), (17, 128), (35, 1120), (64, 384), (117, 288)):
        a, b = mx(backend, (tokens, k), kind), mx(backend, (variant.rows + 1, k), variant.b)
        plan = explain(mxfp8_gemm, a.codes, b.codes, a.scale, b.scale, variant=variant.name)
        assert "after dequantising" not in plan
        scaled.assert_exact(variant(a, b, out_dtype=F32), a, b)


@pytest.mark.parametrize("splits", [1, 2])
def test_a_mark_in_any_strip_of_tokens_is_seen(backend, scaled_variant, splits):
    variant = scaled_variant
    _only(variant, "widened")
    a, b = variant.operands(backend, variant.tokens, variant.rows, 384)
    for token in range(5, variant.tokens, 16):
        codes = a.codes.cpu()
        codes.view(torch.uint8)[token, 300] = 0x7F  # a NaN, which quick dequantising takes for 480
        marked = mx_of(backend, codes, a.scale.cpu())
        scaled.assert_exact(variant(marked, b, out_dtype=F32, split_k=splits), marked, b)


@pytest.mark.parametrize("stride", [0, 8])
def test_boxes_of_rows_that_overlap(backend, dense_variant, stride):
    x, weight = (
        backend.place(integers(rows * stride + 203, dtype=BF16)).as_strided((rows, 203), (stride, 1))
        for rows in (300, 136)
    )
    assert_exact(wvsplitk_gemm(x, weight, variant=dense_variant), x, weight)


def test_the_largest_fp8_tile_takes_broadcast_rows_and_scales_for_each_channel(backend):
    a, b = scaled.fp8(backend, (1, 640), block=(1, None)), scaled.fp8(backend, (200, 640), block=(1, None))
    a = Operand(*(part.expand(300, -1) for part in (a.codes, a.scale, a.values)))
    scaled.assert_exact(scaled.call(wvsplitk_gemm, a, b, variant="fp8_256x128_split1"), a, b)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_boxes_of_outputs_stop_at_each_image_and_group(backend, conv_variant, layout, activation):
    x, weight, bias = operands(backend, layout, (3, 128, 9, 24), (144, 64, 3, 3))
    options = {"padding": 1, "groups": 2, "activation": activation}
    result = conv2d(x, weight, bias, variant=f"{conv_variant}_split1", **options)
    assert_conv_exact(result, x, weight, bias, **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"padding": (size, 1)} for size in (15, 16, 17)),
        *({"padding": (1, size), "dilation": (1, size)} for size in (15, 16)),
        *({"dilation": size} for size in (7, 8, 9)),
        *({"stride": (size, 3), "padding": (0, 2)} for size in (8, 9)),
    ],
    ids=str,
)
def test_windows_at_the_limits_of_the_copy_engine(backend, options):
    x, weight, bias = operands(backend, "nhwc", (2, 64, 21, 34), (8, 64, 3, 3))
    result = conv2d(x, weight, bias, variant="uniform_64x64_split1", **options)
    assert_conv_exact(result, x, weight, bias, **options)


def test_threads_copy_a_weight_that_has_no_boxes_up_to_its_last_byte(backend):
    """Its gates are no whole octets, and its rows no whole pieces."""
    case = layer(backend, 40, 2, 2, 136, 12, "blocks")
    case.w1.codes = put(backend, case.w1.codes.cpu(), (24 * 144, 144, 1))
    assert "sorted, variant promoted" in explain(moe_gemm, **case.arguments())
    case.assert_exact(case())
