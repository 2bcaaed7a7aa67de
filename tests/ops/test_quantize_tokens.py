"""quantize_tokens, against torch's own division and rounding."""

import random

import pytest
import torch
from amdkern import quantize_tokens, wvsplitk_gemm
from support.scaled import Operand, assert_exact, fp8
from support.tensors import random_strides

E4M3, FNUZ, INT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8
each_type = pytest.mark.parametrize("out_dtype", [E4M3, FNUZ, INT8], ids=str)


def assert_quantized(x, out_dtype, static=None):
    data, scale = quantize_tokens(x, static, out_dtype=out_dtype)
    assert (data.dtype, data.shape, scale.dtype, scale.shape) == (
        out_dtype,
        x.shape,
        torch.float32,
        (*x.shape[:-1], 1),
    )
    values = x.cpu().float()
    wanted = (values.abs().amax(-1, keepdim=True) / (127 if out_dtype is INT8 else 448)).clamp(min=2.0**-126)
    if static is not None:
        wanted.fill_(static.item())
    ratio = values / wanted
    codes = ratio.round().clamp(-128, 127) if out_dtype is INT8 else ratio.clamp(-448, 448).to(E4M3).float()
    gain = 2 if out_dtype is FNUZ else 1
    assert torch.equal(scale.cpu(), wanted * gain)
    assert torch.equal(data.cpu().float() * gain, codes)


@each_type
@pytest.mark.parametrize("shape", [(1,), (67, 33), (2, 3, 128), (5, 129), (3, 4100), (2, 8192), (2, 16400)])
def test_rows_of_every_length(backend, shape, out_dtype):
    """The largest value is in the last run of one token, and another token is all zeros."""
    x = (torch.randn(shape) * 2.0 ** torch.randint(-20, 20, (*shape[:-1], 1))).bfloat16()
    x.view(-1, shape[-1])[0] = 0
    x.view(-1)[-1] = -(2.0**25)
    assert_quantized(backend.place(x), out_dtype)


@each_type
@pytest.mark.parametrize("scale_type", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_static_scale_rounds_ties_to_even_and_saturates(backend, out_dtype, scale_type):
    x = torch.cat([torch.arange(-1000, 1000) / 8, torch.tensor([torch.inf, -torch.inf, -0.0, -1e-9])]).view(
        2, -1
    )
    for value in (0.25, 0.3):
        assert_quantized(backend.place(x), out_dtype, backend.place(torch.tensor(value, dtype=scale_type)))


@each_type
@pytest.mark.parametrize("is_static", [False, True])
def test_a_nan_spoils_only_its_own_token(backend, out_dtype, is_static):
    x = torch.ones(3, 200, dtype=torch.float16)
    x[1, 199] = torch.nan
    static = backend.place(torch.tensor([0.5])) if is_static else None
    data, scale = quantize_tokens(backend.place(x), static, out_dtype=out_dtype)
    values = data.cpu().float() * scale.cpu()
    assert values[1].isnan().all()
    torch.testing.assert_close(values[::2], torch.ones(2, 200))


@each_type
def test_an_infinity_never_becomes_a_number_under_its_own_scale(backend, out_dtype):
    data, scale = quantize_tokens(backend.place(torch.tensor([[1, torch.inf]])), out_dtype=out_dtype)
    assert (data.cpu().float() * scale.cpu()).isnan().all()


@pytest.mark.parametrize("seed", range(8))
def test_any_strides(backend, seed):
    rng = random.Random(seed)
    shape = (*rng.choice([(7,), (2, 3), (2, 2, 1, 2, 3)]), rng.randint(1, 300))
    x = torch.randn(shape).to(rng.choice([torch.bfloat16, torch.float16, torch.float32]))
    static = rng.choice([None, backend.place(torch.full((1, 1), 0.01))])
    placed = backend.place(x, random_strides(rng, shape, rng.random() < 0.5), rng.choice([0, 1]))
    assert_quantized(placed, rng.choice([E4M3, FNUZ, INT8]), static)


@pytest.mark.parametrize("out_dtype", [None, FNUZ], ids=str)
def test_a_gemm_takes_the_results_as_they_are(backend, out_dtype):
    x = torch.randint(-4, 5, (5, 160)).bfloat16()
    x[:, 0] = 448 / 64
    data, scale = quantize_tokens(backend.place(x), out_dtype=out_dtype)
    weight = fp8(backend, (24, 160), block=(1, None))
    result = wvsplitk_gemm(
        data, weight.codes, x_scale=scale, weight_scale=weight.scale, out_dtype=torch.float32
    )
    assert_exact(result, Operand(data, scale, x.double()), weight)


def test_no_tokens(backend):
    data, scale = quantize_tokens(torch.empty(0, 3, 8, device=backend.device))
    assert (data.shape, scale.shape) == ((0, 3, 8), (0, 3, 1))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: quantize_tokens(x.double()), TypeError, "x is float64"),
        (lambda x: quantize_tokens(x[:, :0]), ValueError, "with K at least 1"),
        (lambda x: quantize_tokens(x[0, 0]), ValueError, r"x has shape \[\]"),
        (
            lambda x: quantize_tokens(x, x[:, 0]),
            ValueError,
            r"scale has shape \[2\], but must hold one value",
        ),
        (lambda x: quantize_tokens(x, x[0, 0].int()), TypeError, "scale is int32"),
        (lambda x: quantize_tokens(x, 0.5), TypeError, "scale"),
        (lambda x: quantize_tokens(x, out_dtype=torch.uint8), TypeError, "must be int8, float8_e4m3fn or"),
    ],
)
def test_bad_calls(backend, call, kind, message):
    with pytest.raises(kind, match=message):
        call(backend.normal(2, 64))
