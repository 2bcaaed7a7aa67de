"""quantize and dequantize."""

import random
import re

import amdkern
import pytest
import torch
from amdkern import Quantized, dequantize, quantize, quantize_block, quantize_mx, wvsplitk_gemm
from support.formats import E4M3, spread
from support.scaled import FP4_VALUES, put
from support.tensors import assert_near, random_strides

F32 = torch.float32
BLOCKS = [
    *(("int4", block) for block in (None, (1, 32), (1, 64), (1, 4096))),
    *(("int8", block) for block in (None, (1, 64), (4096, 4096))),
    *(("fp8", block) for block in (None, (1, 32), (32, 32), (64, 128), (1, 4096), (4096, 4096))),
]
each_type = pytest.mark.parametrize("weight_type", [torch.bfloat16, torch.float16, F32], ids=str)


def uneven(*shape):
    """Rows and runs of columns differ in size and in mean."""
    return (torch.randn(shape) + torch.randn(*shape[:-1], 1)) * 4.0 ** torch.randint(-3, 2, (*shape[:-1], 1))


def scales_of(weight, rows, k):
    block = [side if side < 4096 else None for side in weight.block or (1, 4096)]
    return spread(weight.scale.cpu().double(), block, (rows,), k)


@pytest.mark.parametrize(("format", "block"), BLOCKS, ids=str)
@each_type
def test_every_element_gets_its_nearest_code(backend, format, block, weight_type):
    plain = uneven(2, 131, 166).to(weight_type)
    weight = quantize(backend.place(plain), format, block=block)
    assert weight.scale.dtype is (weight_type if format == "int4" else F32)
    assert (weight.zero is not None, weight.global_scale, weight.format) == (format == "int4", None, format)
    values, scale = dequantize(weight, out_dtype=F32).cpu(), scales_of(weight, 131, 166)
    if format == "fp8":
        assert torch.equal(weight.data.cpu().float(), (plain.float() / scale.float()).to(E4M3).float())
        assert weight.data.cpu().float().abs().max() == 448
    else:
        assert ((values - plain.double()).abs() <= scale * (0.5 + 2**-15)).all()
    if format == "int4":  # no scale is larger than its group's range and one rounding need
        size = min(weight.block[1], 166)
        first = plain[..., :size].double()
        needed = (first.amax(-1).clamp(min=0) - first.amin(-1).clamp(max=0)) / 15
        assert (scale[..., 0] <= needed * (1 + 2**-7)).all()
    if format == "int8":
        assert weight.data.abs().max() == 127


@each_type
def test_nvfp4_has_the_nearest_scales_and_codes(backend, weight_type):
    plain = uneven(2, 131, 48).to(weight_type)
    plain[0, 0, :16], plain[1, 2, 16:32] = 0, 1e-7
    weight = quantize(backend.place(plain), "nvfp4")
    whole = plain.float().abs().amax((1, 2))[:, None] / (448 * 6)
    assert torch.equal(weight.global_scale.cpu(), whole)
    scale = (plain.float().unflatten(-1, (-1, 16)).abs().amax(-1) / 6 / whole[..., None]).to(E4M3).float()
    assert torch.equal(weight.scale.cpu().float(), scale)
    candidates = FP4_VALUES * (scale.double() * whole[..., None]).repeat_interleave(16, -1)[..., None]
    error = (dequantize(weight, out_dtype=F32).cpu() - plain.double()).abs()
    assert (error <= (candidates - plain[..., None]).abs().amin(-1) + 2**-20 * plain.double().abs()).all()


@pytest.mark.parametrize("format", ["int4", "int8", "fp8", "nvfp4", "mxfp8", "mxfp4"])
def test_any_strides_give_the_same_bytes_and_a_gemm_takes_them(backend, format):
    plain, x = uneven(21, 96).half(), backend.normal(3, 96)
    weight = quantize(backend.place(plain), format)
    other = quantize(backend.place(plain, random_strides(random.Random(1), plain.shape, False), 1), format)
    for name in ("data", "scale"):
        assert torch.equal(*(getattr(each, name).view(torch.uint8) for each in (weight, other)))
    values = dequantize(weight, out_dtype=F32).cpu().double()
    assert (values - plain).norm() < (0.15 if "4" in format else 0.04) * plain.double().norm()
    assert_near(
        wvsplitk_gemm(x, weight), x.cpu().double() @ values.T, x.cpu().double().abs() @ values.abs().T
    )
    assert torch.equal(dequantize(weight).cpu(), values.bfloat16())


def test_the_older_quantisers_give_the_same_bytes(backend):
    plain = backend.place(uneven(130, 160))
    for weight, wanted in (
        (quantize(plain, "fp8"), quantize_block(plain, (128, 128))),
        (quantize(plain, "mxfp4"), quantize_mx(plain, "mxfp4")),
    ):
        for own, other in zip((weight.data, weight.scale), wanted, strict=True):
            assert torch.equal(own.view(torch.uint8), other.view(torch.uint8))


@each_type
def test_int4_keeps_what_it_can_hold_exactly(backend, weight_type):
    largest, steps = 2.0 ** (12 if weight_type is torch.float16 else 124), torch.arange(32.0) % 16
    plain = torch.stack(
        [steps - 8, steps / 4, -steps, steps * 0, (steps - 3) * 2**-24, (steps - 8) * largest]
    )
    weight = quantize(backend.place(plain.to(weight_type)), "int4", block=(1, 32))
    assert torch.equal(dequantize(weight, out_dtype=F32).cpu(), plain)
    assert weight.zero.flatten().tolist() == [8, 0, 15, 0, 3, 8]


@pytest.mark.parametrize("format", ["int4", "int8", "fp8", "nvfp4"])
@pytest.mark.parametrize("special", [torch.nan, torch.inf])
def test_a_weight_that_is_not_finite_stays_so(backend, format, special):
    plain = torch.ones(2, 32)
    plain[1, 3] = special
    assert not dequantize(quantize(backend.place(plain), format))[1, 3].isfinite()


@pytest.mark.parametrize(
    ("shape", "format", "block", "text"),
    [
        ((4, 64), "int3", None, "format is 'int3'"),
        (
            (4, 64),
            "int4",
            (1, 48),
            "block is (1, 48), but int4 must have (1, 32), (1, 64), (1, 128) or a row",
        ),
        ((4, 64), "int4", (4, 64), "but int4 must have"),
        ((40, 64), "int8", (32, 32), "but int8 must have"),
        ((4, 64), "nvfp4", (1, 32), "but nvfp4 must have (1, 16)"),
        ((4, 64), "mxfp4", (1, 16), "but mxfp4 must have (1, 32)"),
        ((4, 63), "int4", None, "K must be a multiple of 2"),
        ((4, 40), "nvfp4", None, "K must be a multiple of 16"),
        ((64,), "int8", None, "must be [N, K] or [E, N, K]"),
        ((0, 64), "int8", None, "not empty"),
    ],
)
def test_what_cannot_be_quantised_is_refused(backend, shape, format, block, text):
    with pytest.raises(ValueError, match=re.escape(text)):
        quantize(backend.normal(*shape), format, block=block)


def test_arguments_of_the_wrong_kind_are_refused(backend):
    codes = put(backend, torch.zeros(4, 32, dtype=torch.int8))
    with pytest.raises(TypeError, match="weight is int8, but must be bfloat16"):
        quantize(codes, "int4")
    with pytest.raises(TypeError, match="must be a Quantized or a Preshuffled"):
        dequantize(codes)
    with pytest.raises(TypeError, match="out_dtype is int8"):
        dequantize(Quantized(codes, backend.normal(4), "int8"), out_dtype=torch.int8)


def test_numpy_holds_the_integer_formats(backend):
    if backend.device != "cpu":
        return
    plain = uneven(8, 128).half().numpy()
    for format in ("int4", "int8"):
        weight = quantize(plain, format)
        values = dequantize(weight)
        assert (type(values), values.dtype.name) == (type(plain), "float32")
        assert (
            abs(amdkern.linear(plain, weight) - plain @ values.T).max() < 2**-9 * abs(plain @ values.T).max()
        )
