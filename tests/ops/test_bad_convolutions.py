"""A bad convolution names its argument and writes nothing. test_bad_calls.py has the shared checks."""

import pytest
import torch
from amdkern import conv1d, conv2d, conv3d, explain, workspace_size
from support.foreign import READ_ONLY, ROCM, Foreign

FP8 = torch.float8_e4m3fn

# What to change in a good call, given its arguments; the exception; and the start of its text.
BAD_CALLS = [
    (lambda input, **_: {"input": input.double()}, TypeError, "input is float64, but must be bfloat16"),
    (
        lambda weight, **_: {"weight": weight.half()},
        TypeError,
        "weight is float16, but must be bfloat16 like input",
    ),
    (lambda bias, **_: {"bias": bias.float()}, TypeError, "bias is float32, but must have the type of input"),
    (lambda **_: {"out_dtype": "float32"}, TypeError, "out is bfloat16, but the result is float32"),
    (lambda **_: {"stride": 1.0}, TypeError, "stride is 1.0, but must be an int, or two"),
    (lambda **_: {"stride": True}, TypeError, "stride is True"),
    (lambda **_: {"dilation": ((1, 1), (1, 1))}, TypeError, "dilation is .* but must be an int"),
    (lambda **_: {"padding": None}, TypeError, "padding is None, but must be an int, two ints"),
    (lambda **_: {"groups": "1"}, TypeError, "groups is '1', but must be an int"),
    (
        lambda input, **_: {"input": input[0, 0]},
        ValueError,
        r"input has shape \[4, 4\], but must be \[N, C, H, W\]",
    ),
    (
        lambda input, **_: {"input": input[:, :, :0]},
        ValueError,
        "input has shape .* only its batch may be empty",
    ),
    (lambda weight, **_: {"weight": weight[0]}, ValueError, r"weight has shape \[6, 3, 3\]"),
    (lambda weight, **_: {"weight": weight[:, :, :0]}, ValueError, "weight has shape .* with none of them 0"),
    (
        lambda weight, **_: {"weight": weight[:, :5]},
        ValueError,
        r"weight has shape .* must be \[K, 6, R, S\]",
    ),
    (lambda bias, **_: {"bias": bias[:1]}, ValueError, r"bias has shape \[1\], but must be \[6\]"),
    (lambda **_: {"groups": 4}, ValueError, "groups is 4, but must divide input's 6 channels"),
    (lambda **_: {"groups": 2}, ValueError, r"weight has shape .* must be \[K, 3, R, S\]"),
    (lambda **_: {"groups": 0}, ValueError, "groups has the value 0, but must be from 1"),
    (lambda **_: {"stride": (1, 0)}, ValueError, "stride has the value 0"),
    (lambda **_: {"stride": (1, 1, 1)}, ValueError, r"stride is \(1, 1, 1\)"),
    (lambda **_: {"stride": 2**31}, ValueError, "stride has the value 2147483648"),
    (lambda **_: {"dilation": 2**70}, ValueError, "dilation is .* less than 2"),
    (lambda **_: {"dilation": -1}, ValueError, "dilation has the value -1"),
    (lambda **_: {"padding": ((1, 1), (3, -1))}, ValueError, "padding has the value -1, but must be from 0"),
    (lambda **_: {"padding": "full"}, ValueError, "padding is 'full'"),
    (
        lambda **_: {"padding": "same", "stride": 2},
        ValueError,
        "stride has the value 2, but must be 1 with padding='same'",
    ),
    (
        lambda **_: {"dilation": (1, 3)},
        ValueError,
        "input's width is 6 with its padding, but must be at least the 7",
    ),
    (lambda **_: {"padding": 2**31 - 1, "out": None}, ValueError, "the result .* more than can be addressed"),
    (
        lambda weight, **_: {"weight": weight[:, :, :1].expand(6, 6, 2**40, 3), "dilation": 2**30},
        ValueError,
        "weight's height, with its dilation, is more than can be addressed",
    ),
    (
        lambda out, **_: {"out": out[:, :, 1:]},
        ValueError,
        r"out has shape \[2, 6, 3, 4\], but the result has",
    ),
    (lambda input, **_: {"out": input}, ValueError, "out overlaps input"),
    (lambda bias, **_: {"bias": Foreign(bias, device=(ROCM, 7))}, ValueError, "bias is on device hip:7"),
    (
        lambda **_: {"variant": "uniform_64x64_split0"},
        ValueError,
        "variant is 'uniform_64x64_split0', but .* must be one of",
    ),
    (lambda **_: {"variant": "mixed_64x64"}, ValueError, "variant is 'mixed_64x64'"),
    (lambda **_: {"activation": "tanh"}, ValueError, "activation is 'tanh', but must be 'relu', 'silu'"),
    (lambda **_: {"activation": torch.relu}, TypeError, "activation is .* but must be a str or None"),
    (
        lambda input, **_: {"residual": input[:1]},
        ValueError,
        r"residual has shape .* the result's, \[2, 6, 4, 4\]",
    ),
    (
        lambda input, **_: {"residual": input.half()},
        TypeError,
        "residual is float16, but must have the type of",
    ),
    (lambda out, **_: {"residual": out.transpose(2, 3)}, ValueError, "out overlaps residual"),
    (lambda bias, **_: {"weight_scale": bias.float()}, TypeError, "weight_scale was given, but must be None"),
    (
        lambda input, **_: {"input": input.to(FP8)},
        TypeError,
        "input_scale is None, but for an fp8 input must be",
    ),
    (
        lambda weight, **_: {"weight": weight.to(FP8)},
        TypeError,
        "weight_scale is None, but for an fp8 weight",
    ),
    (
        lambda input, bias, **_: {"input": input.to(FP8), "input_scale": bias.float()},
        ValueError,
        r"input_scale has shape \[6\], but must hold one value",
    ),
    (
        lambda weight, bias, **_: {"weight": weight.to(FP8), "weight_scale": bias.view(2, 3, 1, 1)},
        ValueError,
        r"weight_scale has shape \[2, 3, 1, 1\], but must hold one value, or be \[6\]",
    ),
]


@pytest.fixture
def good(backend):
    shapes = {"input": (2, 6, 4, 4), "weight": (6, 6, 3, 3), "bias": (6,), "out": (2, 6, 4, 4)}
    return {name: backend.normal(*shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(("change", "exception", "text"), BAD_CALLS, ids=[text for *_, text in BAD_CALLS])
def test_bad_call(good, change, exception, text):
    before = {name: tensor.clone() for name, tensor in good.items()}
    arguments = {**good, "padding": 1, **change(**good)}
    with pytest.raises(exception, match=f"^{text}"):
        conv2d(**arguments)
    with pytest.raises(exception, match=f"^{text}"):
        explain(conv2d, **arguments)
    assert all(torch.equal(good[name], tensor) for name, tensor in before.items())


@pytest.mark.parametrize(
    ("operation", "input_shape", "weight_shape", "options", "text"),
    [
        (conv1d, (1, 2, 3, 3), (2, 2, 1), {}, r"input has shape .* must be \[N, C, L\] or \[C, L\]"),
        (
            conv1d,
            (1, 2, 3),
            (2, 2, 4),
            {},
            "input's length is 3 with its padding, but must be at least the 4",
        ),
        (
            conv1d,
            (1, 2, 3),
            (2, 2, 1),
            {"padding": (1, 2)},
            r"padding is \(1, 2\), but .* \(\(left, right\),\)",
        ),
        (
            conv3d,
            (1, 2, 3, 3, 3),
            (2, 2, 1, 1),
            {},
            r"weight has shape .* must be \[K, C / groups, T, R, S\]",
        ),
        (conv3d, (1, 2, 1, 3, 3), (2, 2, 2, 1, 1), {}, "input's depth is 1 with its padding"),
        (conv3d, (1, 2, 1, 1, 1), (2, 2, 1, 1, 1), {"stride": (1, 1)}, "stride is .* an int, or three"),
        (
            conv3d,
            (1, 2, 1, 1, 1),
            (2, 2, 1, 1, 1),
            {"padding": 2**21},
            "the result .* more than can be addressed",
        ),
    ],
)
def test_bad_call_of_another_rank(backend, operation, input_shape, weight_shape, options, text):
    with pytest.raises(ValueError, match=f"^{text}"):
        operation(backend.normal(*input_shape), backend.normal(*weight_shape), **options)


def test_bad_workspaces(backend, good):
    if not backend.is_gpu:
        pytest.skip("the CPU needs none")
    size, before = workspace_size(conv2d, **good, padding=1), good["out"].clone()
    memory = backend.blank((size,), torch.bfloat16)
    inside = memory[: before.numel()].view(before.shape)
    for change, text in [
        (
            {"workspace": memory.view(torch.uint8)[: size - 1]},
            f"workspace has {size - 1} bytes, but this call needs {size}",
        ),
        ({"workspace": memory[::2]}, "workspace .* must be contiguous"),
        ({"workspace": Foreign(memory, flags=READ_ONLY)}, "workspace is read-only"),
        ({"workspace": memory, "input": inside}, "workspace overlaps input"),
        ({"workspace": memory, "out": inside}, "workspace overlaps out"),
    ]:
        with pytest.raises(ValueError, match=f"^{text}"):
            conv2d(**{**good, **change}, padding=1)
    with pytest.raises(TypeError, match=f"call the operation with a workspace= of {size} bytes"):
        conv2d(**{**good, "input": Foreign(good["input"])}, padding=1)
    assert torch.equal(good["out"], before)
    assert memory.isnan().all()
