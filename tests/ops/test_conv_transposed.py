"""The transposed convolutions, their layers and conv_backward_data, against torch in float64."""

import copy
import random
import re

import amdkern
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from amdkern import conv_backward_data, conv_transpose2d, explain, launches, workspace_size
from amdkern.nn import SERVED, replace
from support.convolution import laid_out, reach_of
from support.tensors import assert_near, assert_nothing_else_written, integers, random_strides


def transposed(module, x, weight, *arguments, **options):
    return getattr(module, f"conv_transpose{weight.dim() - 2}d")(x, weight, *arguments, **options)


def reference(*arguments, **options):
    exact = [each.detach().cpu().double() if torch.is_tensor(each) else each for each in arguments]
    return transposed(F, *exact, **options)


def assert_exact(result, wanted):
    torch.testing.assert_close(result.cpu(), wanted.to(result.dtype), rtol=0, atol=0)


def axis_of(rng, rank):
    """Size, taps, stride, padding, output padding and dilation."""
    size, taps, stride, dilation = (
        rng.randint(1, most) for most in ((40, 6, 3)[rank - 1], 7 - rank, 6 - rank, 4)
    )
    more = rng.randrange(max(stride, dilation))
    whole = (size - 1) * stride + (taps - 1) * dilation + more
    return size, taps, stride, rng.choice([0, min(1, whole // 2), rng.randint(0, whole // 2)]), more, dilation


@pytest.mark.parametrize("seed", range(48))
def test_any_geometry_groups_and_strides(backend, seed):
    rng, rank = random.Random(seed), seed % 3 + 1
    dtype = backend.dtypes[seed // 3 % len(backend.dtypes)]
    size, taps, stride, padding, more, dilation = zip(*(axis_of(rng, rank) for _ in range(rank)), strict=True)
    groups, channels, filters = rng.choice(
        [(1, 8, 16), (1, 3, 9), (2, 8, 8), (8, 1, 1), (3, 2, 1), (1, 16, 3)]
    )
    batch = rng.choice([(), (1,), (2,)])
    shapes = (*batch, groups * channels, *size), (groups * channels, filters, *taps), (groups * filters,)
    x, weight, bias = (
        backend.place(integers(*shape, dtype=dtype), random_strides(rng, shape, rng.random() < 0.5))
        for shape in shapes
    )
    call = x, weight, bias if seed % 4 else None, stride, padding, more, groups, dilation
    wanted = reference(*call)
    if seed % 2:
        assert_exact(transposed(amdkern, *call), wanted)
        return
    out = backend.blank(wanted.shape, dtype, random_strides(rng, wanted.shape, rng.random() < 0.5))
    op = getattr(amdkern, f"conv_transpose{rank}d")
    with reach_of(rng.choice([None, 1 << 12])):
        scratch = backend.blank([workspace_size(op, *call, out=out) // 2 + 1], torch.float16)
        assert op(*call, out=out, workspace=scratch) is out
    assert_exact(out, wanted)
    assert_nothing_else_written(out)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("taps", "stride", "padding", "more"),
    [(4, 2, 1, 0), (3, 2, 1, 1), (2, 2, 0, 0), (1, 2, 0, 1), (3, 1, 1, 0)],
)
def test_the_layers_of_decoders(backend, layout, taps, stride, padding, more):
    x, weight = (
        laid_out(backend, torch.randn(shape).half(), layout)
        for shape in ((2, 64, 4, 8), (64, 40, taps, taps))
    )
    bias, geometry = backend.normal(40, dtype=torch.float16), (stride, padding, more)
    result = conv_transpose2d(x, weight, bias, *geometry)
    assert_near(
        result, reference(x, weight, bias, *geometry), reference(x.abs(), weight.abs(), bias.abs(), *geometry)
    )
    assert result.is_contiguous(memory_format=torch.channels_last) == (layout == "nhwc")


def test_outputs_that_meet_no_input_are_the_bias_whatever_the_weight(backend):
    x, weight, bias = (
        backend.normal(1, 8, 2, 2),
        backend.blank((8, 8, 1, 1), torch.bfloat16),
        backend.normal(8),
    )
    result = conv_transpose2d(x, weight, bias, stride=3).cpu()
    assert result[..., ::3, ::3].isnan().all()
    assert torch.equal(result[0, :, 1], bias.cpu()[:, None].expand(8, 4))


def test_the_phases_share_their_passes_and_multiply_no_zeros_for_the_stride():
    x, weight = (torch.empty(shape, device="meta").half() for shape in ((8, 256, 32, 32), (256, 128, 4, 4)))
    for input, passes in ((x, 3), (x.contiguous(memory_format=torch.channels_last), 1)):
        kernels = [
            each.kernel for each in launches(conv_transpose2d, input, weight, None, 2, 1, target="gfx942")
        ]
        assert sorted(name.split("_")[0] for name in kernels) == ["conv"] * 4 + ["layout"] * passes
    assert "4 phases" in explain(conv_transpose2d, x, weight, None, 2, 1, target="gfx942")
    assert "1 phase," in explain(conv_transpose2d, x, weight[..., :1, :1], None, 32, target="gfx942")


def test_a_tensor_past_2_gib_runs_in_parts_with_a_bounded_workspace():
    x, weight = (
        torch.empty(shape, device="meta").half() for shape in ((1, 256, 2048, 4096), (256, 256, 2, 2))
    )
    assert "parts" in explain(conv_transpose2d, x, weight, None, 2, target="gfx942")
    assert workspace_size(conv_transpose2d, x, weight, None, 2, target="gfx942") < 1 << 30


@pytest.mark.parametrize("seed", range(12))
def test_backward_data_is_the_forward_convolutions_gradient(backend, seed):
    rng, rank, groups = random.Random(seed), seed % 3 + 1, seed % 2 + 1
    taps, stride, dilation = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(3))
    sides = [(count - 1) * gap + rng.randint(1, 4) for count, gap in zip(taps, dilation, strict=True)]
    x = torch.zeros(2, 8 * groups, *sides, dtype=torch.float64, requires_grad=True)
    weight, geometry = (
        integers(8, 8, *taps, dtype=torch.bfloat16),
        (stride, rng.randrange(3), dilation, groups),
    )
    y = getattr(F, f"conv{rank}d")(x, weight.double(), None, *geometry)
    gradient = integers(*y.shape, dtype=torch.bfloat16)
    result = conv_backward_data(
        x.shape, backend.place(weight), laid_out(backend, gradient, rng.choice(["nchw", "nhwc"])), *geometry
    )
    assert_exact(result, torch.autograd.grad(y, x, gradient.double())[0])


def test_numpy_an_empty_batch_and_gradients(backend):
    x, weight = integers(2, 3, 4, 5, dtype=torch.float16), integers(3, 2, 3, 2, dtype=torch.float16)
    flipped = conv_transpose2d(x.numpy()[..., ::-1], weight.numpy()[::-1], stride=2)
    np.testing.assert_array_equal(flipped, reference(x.flip(-1), weight.flip(0), stride=2))
    x, weight = backend.place(x).requires_grad_(), backend.place(weight).requires_grad_()
    assert conv_transpose2d(x[:0], weight, stride=2).shape == (0, 2, 9, 10)
    ours, theirs = (
        torch.autograd.grad(each.conv_transpose2d(x, weight, None, 2, 1).float().sum(), (x, weight))
        for each in (amdkern, F)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"input": (2, 5, 3, 3)}, ValueError, "must be [N, 4, H, W] or [4, H, W]"),
        ({"input": (3, 3)}, ValueError, "must be [N, 4, H, W]"),
        ({"input": (2, 4, 0, 3)}, ValueError, "only its batch may be empty"),
        ({"weight": (4, 6, 3)}, ValueError, "must be [C, K / groups, R, S]"),
        ({"weight": (4, 0, 3, 3)}, ValueError, "none of them 0"),
        ({"bias": (4,)}, ValueError, "bias has shape [4], but must be [6]"),
        ({"groups": 3}, ValueError, "must divide input's 4 channels"),
        ({"stride": 0}, ValueError, "stride has the value 0"),
        ({"stride": 2, "output_padding": 2}, ValueError, "must be from 0 to 1"),
        ({"output_padding": -1}, ValueError, "output_padding has the value -1"),
        ({"padding": 3}, ValueError, "leaves the result a height of -1"),
        ({"padding": "same"}, TypeError, "padding is 'same'"),
        ({"stride": 2**31 - 1}, ValueError, "can be addressed"),
        ({"stride": 2}, ValueError, "out has shape [2, 6, 5, 5]"),
        ({"variant": "none"}, ValueError, "must be one of"),
        ({"workspace": (4,)}, ValueError, "workspace"),
    ],
)
def test_a_bad_call_is_refused_with_nothing_written(backend, changes, error, text):
    given = {"input": (2, 4, 3, 3), "weight": (4, 6, 3, 3)} | changes
    out = backend.blank((2, 6, 5, 5), torch.bfloat16)
    with pytest.raises(error, match=re.escape(text)):
        conv_transpose2d(
            **{
                name: backend.normal(*each) if isinstance(each, tuple) else each
                for name, each in given.items()
            },
            out=out,
        )
    assert out.isnan().all()


@pytest.mark.parametrize(
    ("shape", "padding", "error", "text"),
    [
        ((2, 6, 9, 7), 0, ValueError, "input_shape[2] is 9, but must be from 7 to 8"),
        ((2, 4, 7, 7), 0, ValueError, "input_shape[1] is 4, but must be from 6 to 6"),
        ((6, 7, 7), 0, ValueError, "must have 4 like grad_output"),
        ((2, 6, 1, 1), 4, ValueError, "any input gives a greater height"),
        (7, 0, TypeError, "input_shape is 7"),
    ],
)
def test_an_input_shape_that_does_not_give_the_gradients_is_refused(backend, shape, padding, error, text):
    with pytest.raises(error, match=re.escape(text)):
        conv_backward_data(shape, backend.normal(4, 6, 3, 3), backend.normal(2, 4, 3, 3), 2, padding)


@torch.no_grad()
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_replaced_layer_has_torchs_result_and_layout(backend, rank):
    theirs = getattr(torch.nn, f"ConvTranspose{rank}d")(8, 8, 3, stride=2, padding=1).to(backend.device)
    for parameter in theirs.parameters():
        parameter.copy_(integers(*parameter.shape, dtype=torch.float32))
    ours = replace(copy.deepcopy(theirs).half())
    assert type(ours) is getattr(amdkern.nn, f"ConvTranspose{rank}d")
    for layout, size in (("nchw", None), ("nhwc", [6] * rank)):
        x = laid_out(backend, integers(2, 8, *[3] * rank, dtype=torch.float16), layout)
        result, wanted = ours(x, output_size=size), theirs(x.float(), output_size=size)
        assert_exact(result, wanted.cpu())
        assert result.is_contiguous() == wanted.is_contiguous()
    assert ours.calls == {SERVED: 2}
    if not backend.is_simulated:
        assert torch.equal(torch.jit.script(ours.float())(x.float(), size), wanted)


def test_a_layer_compiles_and_says_why_torch_serves_it(backend):
    def layer_of(*arguments, **options):
        return amdkern.nn.ConvTranspose2d(*arguments, **options, device=backend.device, dtype=torch.bfloat16)

    x, layer = backend.normal(1, 8, 3, 3), layer_of(8, 8, 2, 2)
    assert layer.why_not(x) is None
    assert layer(x).requires_grad
    with torch.no_grad():
        assert "more than 16 phases" in layer_of(8, 8, 8, 8).why_not(x)
        assert "fewer than 32 filters" in layer_of(8, 8, 2, groups=2).why_not(x)
        if not backend.is_simulated:
            assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))
