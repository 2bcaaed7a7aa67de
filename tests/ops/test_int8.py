"""int8 weights with a scale for each channel, against float64 on the dequantised weight."""

import re

import pytest
import torch
import torch.nn.functional as F
from amdkern import (
    Quantized,
    blockscale_gemm,
    explain,
    grouped_gemm,
    moe_gemm,
    mxfp8_gemm,
    preshuffle,
    wvsplitk_gemm,
)
from support.tensors import HALF_TYPES, assert_nothing_else_written, integers

from buildlib import tables

BF16, F32, E4M3 = torch.bfloat16, torch.float32, torch.float8_e4m3fn


def placed(backend, values):
    """Rows are 16-byte aligned, and have 127s between them."""
    *outer, k = values.shape
    shape = (*outer, k // 16 * 16 + 16)
    storage = backend.storage(torch.Size(shape).numel(), values.dtype).fill_(127)
    return storage.view(shape)[..., :k].copy_(values)


def weights(backend, *shape, most=128):
    """A Quantized whose channels have different powers of two for scales, and its values."""
    codes = torch.randint(-most, most, shape, dtype=torch.int8)
    scale = 2.0 ** torch.randint(-9, -2, shape[:-1])
    return Quantized(placed(backend, codes), backend.place(scale), "int8"), codes.double() * scale[..., None]


def kernels_of(backend):
    """Each one's variant, tokens and rows."""
    if not backend.is_gpu:
        return [(variant, tokens, 12) for variant in backend.variants("variant") for tokens in (2, 40)]
    target = next(target for target in tables.targets() if target.name == backend.name)
    own = [kernel for kernel in tables.kernels(target) if kernel.constants.get("B_FORMAT") == "INT8"]
    assert {kernel.source.stem for kernel in own} == {"stream", "gemm"}
    shapes = [
        (kernel.name.removeprefix("scaled_"), *map(int, re.findall(r"(\d+)x(\d+)", kernel.name)[0]))
        for kernel in own
    ]
    return [*shapes, ("gather", 16, 64)]


def assert_equal(result, wanted):
    torch.testing.assert_close(result.cpu(), wanted.to(result.dtype), rtol=0, atol=0)


def test_every_code_decodes_exactly(backend):
    codes = torch.arange(-128, 128).to(torch.int8).view(16, 16)
    weight = Quantized(placed(backend, codes), backend.place(torch.ones(16)), "int8")
    x = backend.place(torch.eye(16, dtype=BF16))
    for variant, _, _ in kernels_of(backend):
        assert_equal(wvsplitk_gemm(x, weight, out_dtype=F32, variant=variant), codes.T)


@pytest.mark.parametrize("x_type", HALF_TYPES, ids=str)
def test_every_kernel_is_exact_at_the_edges_of_its_tile(backend, x_type):
    for variant, tokens, rows in kernels_of(backend):
        for m, n, k in [(tokens + 1, 3, 75), (2, rows + 5, 336)]:
            x, bias = (
                backend.place_aligned(integers(m, k, dtype=x_type)),
                backend.place(integers(n, dtype=F32)),
            )
            (weight, values), out = weights(backend, n, k), backend.blank((m, n), F32, (n + 8, 1))
            wvsplitk_gemm(x, weight, bias, out=out, out_dtype=F32, variant=variant)
            assert_equal(out, x.cpu().double() @ values.T + bias.cpu())
            assert_nothing_else_written(out)


@pytest.mark.parametrize("tokens", [3, 40])
@pytest.mark.parametrize("form", ["by channel", "column", "by tensor", "preshuffled", "transposed"])
def test_each_form_of_weight_and_scale(backend, tokens, form):
    x, codes = (
        backend.place(torch.randn(tokens, 96).half()),
        torch.randint(-128, 128, (20, 96), dtype=torch.int8),
    )
    scale = torch.rand({"by tensor": (1,), "column": (20, 1)}.get(form, (20,))).to(BF16) / 64
    data = placed(backend, codes.T).T if form == "transposed" else placed(backend, codes)
    weight = Quantized(data, backend.place(scale), "int8")
    if form == "preshuffled":
        weight = preshuffle(weight)
    if backend.is_gpu:
        wanted = "gather" if form == "transposed" else "stream_int8" if tokens <= 16 else "(stream_)?int8"
        assert re.search(f"variant {wanted}", explain(wvsplitk_gemm, x, weight))
    values = codes.double() * scale.view(-1, 1)
    error = wvsplitk_gemm(x, weight, out_dtype=F32).cpu() - x.cpu().double() @ values.T
    assert (error.abs() <= 2**-20 * (x.cpu().double().abs() @ values.abs().T)).all()


@pytest.mark.parametrize("tokens", [2, 70])
def test_experts(backend, tokens):
    x = backend.place(integers(tokens, 32, dtype=BF16))
    (w1, first), (w2, second) = weights(backend, 2, 48, 32, most=3), weights(backend, 2, 32, 24, most=3)
    ends = torch.tensor([tokens // 2, tokens], dtype=torch.int32)
    experts = (torch.arange(tokens) >= tokens // 2).long()
    hidden = torch.einsum("tk,tnk->tn", x.cpu().double(), first[experts])
    assert_equal(grouped_gemm(x, w1, ends.to(backend.device)), hidden)

    result = moe_gemm(x, w1, w2, backend.place(torch.ones(tokens, 1)), experts[:, None].to(backend.device))
    activated = (F.silu(hidden[:, :24]) * hidden[:, 24:]).to(BF16).double()
    error = result.cpu() - torch.einsum("tk,tnk->tn", activated, second[experts])
    assert (error.abs() <= 2**-7 * torch.einsum("tk,tnk->tn", activated.abs(), second[experts].abs())).all()


def test_what_int8_does_not_take_is_refused(backend):
    x, (weight, _) = backend.normal(2, 256), weights(backend, 4, 256)
    codes, scale = weight.data, weight.scale
    mx_scale = backend.storage(32, torch.uint8).fill_(127).view(4, 8)
    one = backend.place(torch.ones(1))
    experts, _ = weights(backend, 1, 256, 256)
    routes = backend.place(torch.ones(2, 1)), torch.zeros(2, 1, dtype=torch.int32, device=backend.device)
    for call, kind, message in [
        (
            lambda: wvsplitk_gemm(x, Quantized(codes.view(torch.uint8), scale, "int8")),
            TypeError,
            "not how int8 is stored",
        ),
        (lambda: wvsplitk_gemm(x, Quantized(codes, scale, "fp8")), TypeError, "must be a float8 type"),
        (
            lambda: wvsplitk_gemm(x, Quantized(codes, mx_scale, "int8")),
            ValueError,
            r"must be \[4\] for each row",
        ),
        (
            lambda: wvsplitk_gemm(x, Quantized(codes, scale, "int8", block=(1, 32))),
            ValueError,
            "must have a row or the whole",
        ),
        (
            lambda: wvsplitk_gemm(x, Quantized(codes, backend.place(torch.ones(1, 2)), "int8")),
            ValueError,
            "for each row",
        ),
        (
            lambda: mxfp8_gemm(x, Quantized(codes[:, :128], mx_scale, "int8"), None, None),
            ValueError,
            "has no MX scales",
        ),
        (
            lambda: blockscale_gemm(x.to(E4M3), weight, one, None),
            TypeError,
            "activations that are not quantised",
        ),
        (
            lambda: moe_gemm(
                x, experts, experts, *routes, activation="relu2_no_mul", quantize_activations=True
            ),
            TypeError,
            "not quantised",
        ),
    ]:
        with pytest.raises(kind, match=message):
            call()
