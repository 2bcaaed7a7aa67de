"""Operands for convolutions, and the reference that their results are held to."""

from contextlib import contextmanager
from functools import partial

import amdkern
import torch
import torch.nn.functional as F
from amdkern import _C

from support.tensors import assert_near, integers

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


def laid_out(backend, values, layout):
    """ "nhwc" is channels-last at any rank."""
    if layout == "nchw":
        return backend.place(values)
    return backend.place(values.movedim(1, -1)).movedim(-1, 1)


def operands(backend, layout, input_shape, weight_shape, dtype=torch.bfloat16, make=integers):
    x, weight = (
        laid_out(backend, make(*shape, dtype=dtype), layout) for shape in (input_shape, weight_shape)
    )
    return x, weight, backend.place(make(weight_shape[0], dtype=dtype))


def operation(weight):
    return getattr(amdkern, f"conv{weight.dim() - 2}d")


def convolve(x, weight, *arguments, **options):
    return operation(weight)(x, weight, *arguments, **options)


def plan_of(x, weight, *arguments, **options):
    return amdkern.explain(operation(weight), x, weight, *arguments, **options)


@contextmanager
def reach_of(size):
    """Lowers every device's limit on the bytes that one launch spans. None leaves it."""
    _C.limit_reach(size)
    try:
        yield
    finally:
        _C.limit_reach(None)


def _exact(tensor):
    return tensor.detach().cpu().double()


def reference(
    x,
    weight,
    bias=None,
    padding=0,
    *,
    activation=None,
    residual=None,
    input_scale=None,
    weight_scale=None,
    **options,
):
    x, weight = _exact(x), _exact(weight)
    if input_scale is not None:
        x = x * _exact(input_scale).item()
    if weight_scale is not None:
        weight = weight * _exact(weight_scale).reshape(-1, *[1] * (weight.dim() - 1))
    if isinstance(padding, tuple) and isinstance(padding[0], tuple):
        x, padding = F.pad(x, [side for sides in reversed(padding) for side in sides]), 0
    torchs = getattr(F, f"conv{weight.dim() - 2}d")
    result = torchs(x, weight, None if bias is None else _exact(bias), padding=padding, **options)
    return ACTIVATIONS[activation](result if residual is None else result + _exact(residual))


def assert_conv_exact(result, x, weight, bias=None, **options):
    wanted = reference(x, weight, bias, **options).to(result.dtype)
    torch.testing.assert_close(result.cpu(), wanted, rtol=0, atol=0, equal_nan=True)


def assert_conv_close(result, x, weight, bias=None, **options):
    given = {"x": x, "weight": weight, "bias": bias, **options, "activation": None}
    magnitudes = {
        name: _exact(value).abs() if torch.is_tensor(value) else value for name, value in given.items()
    }
    assert_near(result, reference(x, weight, bias, **options), reference(**magnitudes))
