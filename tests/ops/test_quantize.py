"""quantize_mx, dequantize_mx and quantize_block, against their definitions in float64."""

import random

import pytest
import torch
import torch.nn.functional as F
from amdkern import dequantize_mx, quantize_block, quantize_mx
from support.foreign import ROCM, Foreign
from support.tensors import random_strides

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)
# A format's type, its largest value, and the bits of its mantissa.
FORMATS = {
    "mxfp8": (torch.float8_e4m3fn, 448, 3),
    "mxfp8_e5m2": (torch.float8_e5m2, 57344, 2),
    "mxfp4": (torch.uint8, 6, 1),
}
FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
FLOAT_TYPES = (torch.bfloat16, torch.float16, torch.float32)
each_format = pytest.mark.parametrize("format", FORMATS)
each_rounding = pytest.mark.parametrize("rounding", ["floor", "rceil", "even"])


def bytes_of(tensor):
    return tensor.cpu().view(torch.uint8)


def decoded(data):
    if data.dtype != torch.uint8:
        return data.cpu().double()
    return FP4[torch.stack([data.cpu() & 15, data.cpu() >> 4], -1).flatten(-2).long()]


def nearest_codes(values, dtype):
    """By search among the format's values, with ties to the even code."""
    table = FP4[:8] if dtype == torch.uint8 else torch.arange(128, dtype=torch.uint8).view(dtype).double()
    table = table[table.isfinite()]
    ties, magnitudes = (table[:-1] + table[1:]) / 2, values.abs().contiguous()
    below, above = (torch.bucketize(magnitudes, ties, right=right) for right in (False, True))
    codes = torch.where(below % 2 == 0, below, above).to(torch.uint8)
    if dtype != torch.uint8:
        return codes | values.signbit().to(torch.uint8) << 7
    codes |= values.signbit().to(torch.uint8) << 3
    return codes[..., 0::2] | codes[..., 1::2] << 4


def assert_quantized(x, format, rounding):
    dtype, largest, mantissa = FORMATS[format]
    data, scale = quantize_mx(x, format, rounding=rounding)
    assert (data.dtype, scale.dtype, data.device, scale.device) == (dtype, torch.uint8, x.device, x.device)
    blocks = x.cpu().double().unflatten(-1, (x.shape[-1] // 32, 32))
    fraction, exponent = blocks.abs().amax(-1).clamp(min=2.0**-200).frexp()
    top_fraction, top_exponent = torch.tensor(float(largest)).frexp()
    carry = {
        "floor": False,
        "rceil": fraction > top_fraction,
        "even": fraction >= 1 - 2.0 ** -(mantissa + 2),
    }[rounding]
    exponent = (exponent - top_exponent + carry).clamp(min=-127)
    assert torch.equal(scale.cpu().int(), exponent + 127)
    assert torch.equal(
        bytes_of(data), nearest_codes((blocks * 2.0 ** -exponent.double()[..., None]).flatten(-2), dtype)
    )


def of_many_sizes(shape, dtype):
    sizes = 2.0 ** torch.randint(-12, 12, (*shape[:-1], -(-shape[-1] // 32))).repeat_interleave(32, -1)
    return (torch.randn(shape) * sizes[..., : shape[-1]]).to(dtype)


@each_format
@each_rounding
def test_scales_and_codes_over_the_whole_range_of_bf16(backend, format, rounding):
    finite = torch.arange(0, 0x7F80, 7, dtype=torch.int16).view(torch.bfloat16)
    signs = torch.randint(2, finite.shape) * 2 - 1
    assert_quantized(backend.place((finite * signs)[len(finite) % 32 :].view(-1, 32)), format, rounding)


@each_format
def test_every_value_and_tie_of_a_format_rounds_to_even(backend, format):
    dtype, largest, _ = FORMATS[format]
    table = decoded(torch.arange(256, dtype=torch.uint8).view(dtype))
    table = table[table.isfinite()].unique().float()
    ties = (table[:-1] + table[1:]) / 2
    values = torch.cat([table, ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)])
    blocks = F.pad(F.pad(values, (0, -len(values) % 31)).view(-1, 31), (1, 0), value=largest)
    assert_quantized(backend.place(blocks), format, "floor")


@pytest.mark.parametrize(
    ("rounding", "wanted"),
    [("floor", [127, 127, 127]), ("rceil", [127, 128, 128]), ("even", [127, 127, 128])],
)
def test_where_the_roundings_part(backend, rounding, wanted):
    x = backend.place(torch.tensor([448, 480, 500], dtype=torch.bfloat16).repeat_interleave(32))
    assert quantize_mx(x, rounding=rounding)[1].tolist() == wanted


@each_format
@each_rounding
def test_zeros_nans_and_infinities(backend, format, rounding):
    x = torch.ones(4, 32, dtype=torch.bfloat16)
    x[0], x[1, 31], x[2, 0] = 0, torch.nan, -torch.inf
    data, scale = quantize_mx(backend.place(x), format, rounding=rounding)
    assert scale.flatten().tolist()[:2] == [0, 255]
    back = dequantize_mx(data, scale).cpu()
    assert back[1].isnan().all()
    assert back[2, 0] == -torch.inf
    assert torch.equal(back[::3], x[::3])


@pytest.mark.parametrize("out_dtype", FLOAT_TYPES)
@pytest.mark.parametrize("stored", [*FP8_TYPES, torch.uint8, torch.float4_e2m1fn_x2])
def test_every_byte_of_every_format_decodes(backend, stored, out_dtype):
    is_fp8, scales = (
        stored in FP8_TYPES,
        torch.tensor([0, 1, 9, 110, 127, 128, 246, 254, 255], dtype=torch.uint8),
    )
    data = torch.arange(256, dtype=torch.uint8).repeat(len(scales), 1)
    scale = scales[:, None].repeat(1, 8 if is_fp8 else 16)
    wanted = (
        decoded(data.view(stored if is_fp8 else torch.uint8))
        * scales.view(torch.float8_e8m0fnu).double()[:, None]
    )
    scale = scale.to(backend.device).view(torch.uint8 if is_fp8 else torch.float8_e8m0fnu)
    result = dequantize_mx(data.to(backend.device).view(stored), scale, out_dtype=out_dtype)
    torch.testing.assert_close(result.cpu(), wanted.to(out_dtype), rtol=0, atol=0, equal_nan=True)


def assert_block_quantized(x, height):
    data, scale = quantize_block(x, (height, 128))
    values = torch.atleast_2d(x.cpu().float())
    rows, k = values.shape[-2:]
    padded = (
        F.pad(values, (0, -k % 128, 0, -rows % height)).unflatten(-1, (-1, 128)).unflatten(-3, (-1, height))
    )
    wanted = (padded.abs().amax((-3, -1)) / 448).clamp(min=2.0**-126)
    assert (data.dtype, data.shape, scale.dim()) == (torch.float8_e4m3fn, x.shape, x.dim())
    assert torch.equal(torch.atleast_2d(scale.cpu()), wanted)
    spread = wanted.repeat_interleave(height, -2).repeat_interleave(128, -1)[..., :rows, :k]
    assert torch.equal(
        torch.atleast_2d(bytes_of(data)), nearest_codes((values / spread).double(), data.dtype)
    )


@pytest.mark.parametrize("height", [1, 128])
@pytest.mark.parametrize("shape", [(128, 128), (2, 130, 144), (3, 133), (1, 1)])
def test_blocks_whole_and_partial(backend, shape, height):
    x = of_many_sizes(shape, torch.bfloat16)
    x[..., -1, 128:] = 0
    assert_block_quantized(backend.place(x), height)


@pytest.mark.parametrize("height", [1, 2])
def test_a_nan_spoils_only_its_own_block(backend, height):
    x = torch.ones(4, 256, dtype=torch.float16)
    x[2, 255] = torch.nan
    data, scale = quantize_block(backend.place(x), (height, 128))
    assert scale.isnan().nonzero().tolist() == [[2 // height, 1]]
    assert int(data.cpu().float().isnan().sum()) == 128 * height


@pytest.mark.parametrize("height", [1, 128])
def test_blocks_in_fnuz_have_the_very_values_of_ocps(backend, height):
    x = of_many_sizes((130, 272), torch.float32)
    x[0, :3], x[1, 128], x[129, 256:] = torch.tensor([-0.0, -1e-30, 1e3]), torch.nan, -0.0
    pairs = [
        quantize_block(backend.place(x), (height, 128), out_dtype=dtype)
        for dtype in (torch.float8_e4m3fn, torch.float8_e4m3fnuz)
    ]
    assert pairs[1][0].dtype is torch.float8_e4m3fnuz
    ocp, fnuz = (
        data.cpu().double()
        * scale.cpu().double().repeat_interleave(height, 0).repeat_interleave(128, 1)[:130, :272]
        for data, scale in pairs
    )
    torch.testing.assert_close(fnuz, ocp, rtol=0, atol=0, equal_nan=True)
    assert int(fnuz.isnan().sum()) == 128 * height


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_and_strides(backend, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    leading = rng.choice([(), (rng.randint(1, 9),), (2, 3), (2, 2, 1, 2, 3)])
    aligned = rng.random() < 0.5

    def scattered(values):
        strides = random_strides(rng, values.shape, aligned)
        if values.dtype in FLOAT_TYPES:
            return backend.place(values, strides, 0 if aligned else rng.randint(0, 3))
        extent = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, strides, strict=True))
        return (
            backend.storage(extent, torch.uint8)
            .as_strided(values.shape, strides)
            .copy_(bytes_of(values))
            .view(values.dtype)
        )

    x = scattered(of_many_sizes((*leading, 32 * rng.randint(1, 5)), rng.choice(FLOAT_TYPES)))
    format = rng.choice(list(FORMATS))
    assert_quantized(x, format, rng.choice(["floor", "rceil", "even"]))
    data, scale = quantize_mx(x, format)
    wanted = decoded(data) * 2.0 ** (scale.cpu().double() - 127).repeat_interleave(32, -1)
    assert torch.equal(dequantize_mx(scattered(data), scattered(scale)).cpu(), wanted.bfloat16())
    assert_block_quantized(x[..., rng.choice([0, 8, 5]) :], rng.choice([1, 2]) if leading else 1)


@pytest.mark.parametrize("shape", [(0, 64), (3, 0), (2, 0, 128)])
def test_empty_axes(backend, shape):
    x = torch.empty(shape, dtype=torch.bfloat16, device=backend.device)
    assert dequantize_mx(*quantize_mx(x, "mxfp4")).shape == shape
    assert quantize_block(x, (128, 128))[1].shape == (*shape[:-2], -(-shape[-2] // 128), -(-shape[-1] // 128))


def test_offsets_past_32_bits(backend):
    x = backend.storage(2**31 + 128, torch.bfloat16).as_strided((2, 128), (2**31, 1))
    assert_quantized(x.copy_(torch.randn(2, 128)), "mxfp8", "rceil")
    assert_block_quantized(x, 2)


def test_a_model_sized_weight(backend):
    if backend.is_simulated:
        pytest.skip("too large to simulate")
    x = backend.place(of_many_sizes((2880, 2880), torch.bfloat16))
    assert_quantized(x, "mxfp4", "even")
    assert_block_quantized(x, 128)


# A call, given x [2, 64] and its data and scale; the exception; and the start of its text.
BAD_CALLS = [
    (lambda x, **_: quantize_mx(x.double()), TypeError, "x is float64, but must be bfloat16"),
    (lambda x, **_: quantize_mx(x, 8), TypeError, "format is 8, but must be a str"),
    (lambda x, **_: quantize_mx(x, "fp8"), ValueError, "format is 'fp8', but must be mxfp8"),
    (lambda x, **_: quantize_mx(x, rounding=None), ValueError, "rounding is 'None', but must be floor"),
    (lambda x, **_: quantize_mx(x[:, :48]), ValueError, r"x has shape \[2, 48\], .* a multiple of 32"),
    (lambda x, **_: quantize_mx(x[0, 0]), ValueError, r"x has shape \[\]"),
    (lambda x, **_: quantize_mx(x[:1].expand(2**30, 64)), ValueError, r"x has shape .* at most 2\^30"),
    (lambda x, **_: quantize_block(x, (1, 64)), ValueError, r"block is \(1, 64\), but must be \(rows, 128\)"),
    (lambda x, **_: quantize_block(x, out_dtype=torch.float8_e5m2), TypeError, "out_dtype is .*float8_e5m2"),
    (lambda x, **_: quantize_block(x, (0, 128)), ValueError, r"block is \(0, 128\)"),
    (lambda x, **_: quantize_block(x, (1.0, 128)), TypeError, "block is .* but must be two ints"),
    (
        lambda x, **_: quantize_block(x[0], (128, 128)),
        ValueError,
        r"x has shape \[64\], but must be \[..., rows, K\]",
    ),
    (lambda x, scale, **_: dequantize_mx(x, scale), TypeError, "data is bfloat16, but must be a float8 type"),
    (
        lambda data, scale, **_: dequantize_mx(data[:, :40], scale),
        ValueError,
        "data .* whole blocks of 32 bytes",
    ),
    (
        lambda data, scale, **_: dequantize_mx(data, scale.float()),
        TypeError,
        r"scale is float32, but must be uint8 or float8_e8m0fnu, of shape \[2, 2\]",
    ),
    (
        lambda data, scale, **_: dequantize_mx(data, scale.flatten()),
        ValueError,
        r"scale has shape \[4\], but must be \[2, 2\]",
    ),
    (
        lambda data, scale, **_: dequantize_mx(data.view(torch.uint8), scale),
        ValueError,
        r"scale has shape \[2, 2\], but must be \[2, 4\]",
    ),
    (lambda data, scale, **_: dequantize_mx(data, scale, out_dtype="int8"), TypeError, "out_dtype is int8"),
    (
        lambda data, scale, **_: dequantize_mx(data, Foreign(scale, device=(ROCM, 7))),
        ValueError,
        "scale is on device hip:7",
    ),
]


@pytest.mark.parametrize(("call", "exception", "text"), BAD_CALLS, ids=[text for *_, text in BAD_CALLS])
def test_bad_call(backend, call, exception, text):
    x = backend.normal(2, 64)
    data, scale = x.to(torch.float8_e4m3fn), x[:, :2].to(torch.uint8)
    with pytest.raises(exception, match=f"^{text}"):
        call(x=x, data=data, scale=scale)
