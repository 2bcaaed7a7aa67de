"""The kernel for one token and a small int4 weight."""

from dataclasses import replace

import amdkern
import pytest
import torch
from amdkern import Quantized, explain, wvsplitk_gemm
from support.formats import aligned, assert_equal, meta_weight, packed, tokens_of, weight_of
from support.scaled import put
from support.tensors import HALF_TYPES, assert_near, assert_nothing_else_written, integers

F32 = torch.float32
each_type = pytest.mark.parametrize("x_type", HALF_TYPES, ids=str)


def multiplied(backend, *operands, **options):
    assert not backend.is_gpu or "small_int4" in explain(wvsplitk_gemm, *operands)
    return wvsplitk_gemm(*operands, out_dtype=F32, **options)


@each_type
@pytest.mark.parametrize(
    ("n", "k", "group", "has_zero"),
    [
        (1, 32, 32, True),
        (19, 544, 32, False),
        (35, 1152, 64, True),
        (16, 1024, 128, True),
        (3, 10784, None, True),
    ],
)
def test_it_is_exact_at_the_edges_of_its_rows_and_of_k(backend, x_type, n, k, group, has_zero):
    x, _, token = tokens_of(backend, x_type, 1, k)
    for scale_type in HALF_TYPES:
        weight, values = weight_of(
            backend, "int4", n, k, block=(1, group), scale_type=scale_type, has_zero=has_zero, says_block=True
        )
        bias, out = backend.place(integers(n, dtype=F32)), backend.blank((1, n), F32, (2 * n + 8, 2))
        assert_equal(multiplied(backend, x, weight, bias, out=out), token @ values.T + bias.cpu())
        assert_nothing_else_written(out)


def test_scales_and_zero_points_may_lie_across_the_rows(backend):
    x, _, token = tokens_of(backend, torch.bfloat16, 1, 1280)
    weight, values = weight_of(backend, "int4", 21, 1280, parts=(5, 16), scale_type=torch.float16)
    across = {name: put(backend, getattr(weight, name).cpu(), (1, 23), 1) for name in ("scale", "zero")}
    assert_equal(multiplied(backend, x, replace(weight, **across)), token @ values.T)


@each_type
def test_a_large_mean_and_outliers_cost_no_accuracy(backend, x_type):
    weight, values = weight_of(backend, "int4", 16, 512, scale_type=x_type, exact=False)
    for x in torch.randn(1, 512) + 200, torch.randn(1, 512) * torch.where(torch.rand(512) < 0.02, 1000, 1):
        token = x.to(x_type).double()
        result = multiplied(backend, aligned(backend, x.to(x_type)), weight)
        assert_near(result, token @ values.T, token.abs() @ values.abs().T)


@each_type
def test_extreme_tokens_give_what_they_should(backend, x_type):
    limits, codes = torch.finfo(x_type), torch.tensor([[15], [0], [8]]).expand(3, 128)
    huge = (torch.inf, 1), (torch.nan, 1), (limits.max, 2**-10), (limits.tiny * limits.eps, 2**15)
    for value, scale in huge:
        scales = put(backend, torch.full((3, 1), scale, dtype=x_type))
        x = torch.zeros(1, 128, dtype=x_type)
        x[0, 32:64] = value
        result = multiplied(
            backend, aligned(backend, x), Quantized(aligned(backend, packed(codes)), scales, "int4")
        )
        assert_equal(result, x.double() @ ((codes - 8.0).double() * scale).T)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1250"])
def test_larger_weights_and_more_tokens_stream(target):
    def kernel(tokens, n):
        x, weight = (
            torch.empty(tokens, 2048, dtype=torch.bfloat16, device="meta"),
            meta_weight("int4", n, 2048),
        )
        weight = replace(weight, scale=weight.scale.bfloat16())
        return amdkern.launches(wvsplitk_gemm, x, weight, target=target)[0].kernel

    assert "small" in kernel(1, 1024)
    assert all("stream" in each for each in (kernel(2, 1024), kernel(1, 1 << 17)))
