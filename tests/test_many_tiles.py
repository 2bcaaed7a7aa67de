"""More tiles than a GPU holds at once, so that a persistent workgroup's pipeline runs on into the next."""

import re

import pytest
import torch
from amdkern import conv2d, wvsplitk_gemm
from support import scaled
from support.convolution import assert_conv_exact, operands
from support.moe import layer
from support.scaled import mx_of
from support.tensors import assert_exact, integers, tile_of

BF16 = torch.bfloat16
DOWN, ACROSS = 23, 19  # tiles


@pytest.fixture(autouse=True)
def _on_silicon(backend):
    if backend.device == "cpu":
        pytest.skip("needs a GPU")


@pytest.mark.parametrize("k", [40, 296])
def test_dense(backend, dense_variant, k):
    rows, columns, _ = tile_of(backend, dense_variant)
    x, weight = (
        backend.place(integers(count, k, dtype=BF16)) for count in (DOWN * rows - 9, ACROSS * columns - 8)
    )
    assert_exact(wvsplitk_gemm(x, weight, variant=f"{dense_variant}_split1"), x, weight)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_convolution(backend, conv_variant, layout):
    rows, columns, _ = tile_of(backend, conv_variant)
    x, weight, bias = operands(backend, layout, (3, 64, 71, rows), (columns + 8, 64, 3, 1), BF16)
    result = conv2d(x, weight, bias, padding=(1, 0), variant=f"{conv_variant}_split1")
    assert_conv_exact(result, x, weight, bias, padding=(1, 0))


def test_scaled(backend, scaled_variant):
    variant = scaled_variant
    a, b = variant.operands(
        backend, DOWN * variant.tokens - 9, ACROSS * variant.rows - 8, 384 - variant.k_unit
    )
    scaled.assert_exact(variant(a, b, out_dtype=torch.float32), a, b)


@pytest.mark.parametrize("a_kind", ["e4m3", "fp16"])
def test_a_tile_that_is_computed_again_leaves_the_next_alone(backend, scaled_variant, a_kind):
    variant = scaled_variant
    if not variant.name.startswith("widened"):
        pytest.skip("this kernel never falls back")
    a = scaled.mx(backend, (DOWN * variant.tokens, 160), a_kind)
    b = scaled.mx(backend, (ACROSS * variant.rows, 160), variant.b)
    scale = b.scale.cpu()
    scale[:: 3 * variant.rows + 1, 2] = 255
    b = mx_of(backend, b.codes.cpu(), scale)
    scaled.assert_exact(variant(a, b, out_dtype=torch.float32), a, b)


def test_experts_of_unequal_sizes_and_a_short_k(backend, scaled_variant):
    """The second GEMM takes its tiles in runs, and finds the counter as the first has left it."""
    variant = scaled_variant
    if not re.match("unscaled|promoted", variant.name) or variant.b == "fp16":
        pytest.skip("other kernels deal their tiles as these do")
    case = layer(backend, 300, 112, 2, 4128, 32, "plain" if variant.b == "bf16" else "blocks")
    case.ids[:, 0] = 5
    case.assert_exact(case(variant=variant.name))
