"""Convolutions on the tile engine, against torch in float64."""

import pytest
import torch
import torch.nn.functional as F
from amdkern import conv2d, explain, workspace_size
from support.convolution import LAYOUTS, assert_conv_close, assert_conv_exact, convolve, laid_out, operands
from support.foreign import Foreign
from support.tensors import tile_of

each_layout = pytest.mark.parametrize("layout", LAYOUTS)
BF16 = torch.bfloat16


def test_every_variant_is_exact_at_the_edges_of_its_tile(backend, dtype, conv_variant):
    """K is from one step to one more than the pipeline holds. Both types run all but the longest."""
    rows, columns, stages = tile_of(backend, conv_variant)
    variant = f"{conv_variant}_split1" if backend.is_gpu else conv_variant
    cases = [
        ("nhwc", (1, 64, 1, rows + 1), (8, 64, 1, 1)),
        ("nchw", (1, 64, 3, 8), (columns + 1, 64, 1, max(stages, 2))),
    ]
    if dtype == BF16:
        cases.append(("nchw", (1, 64, rows // 8, 8), (columns, 64, stages + 2, 1)))
    for layout, input_shape, weight_shape in cases:
        x, weight, bias = operands(backend, layout, input_shape, weight_shape, dtype)
        padding = tuple((taps // 2, (taps - 1) // 2) for taps in weight_shape[2:])
        out = laid_out(backend, torch.full((1, len(weight), *input_shape[2:]), torch.nan), layout)
        conv2d(x, weight, bias, padding=padding, out=out, out_dtype=torch.float32, variant=variant)
        assert_conv_exact(out, x, weight, bias, padding=padding)


# The input's shape, the weight's, and the other arguments.
CASES = {
    "valid": ((2, 16, 7, 6), (8, 16, 3, 3), {"padding": "valid"}),
    "same size": ((1, 64, 4, 8), (16, 64, 3, 3), {"padding": 1}),
    "same size with an even filter": ((1, 8, 6, 5), (5, 8, 2, 4), {"padding": "same", "dilation": (3, 1)}),
    "tails": ((3, 20, 5, 5), (67, 20, 1, 3), {"padding": (0, 1)}),
    "stride 2": ((2, 8, 9, 11), (8, 8, 3, 3), {"stride": 2, "padding": 1}),
    "stride past the filter": ((1, 8, 20, 24), (8, 8, 2, 2), {"stride": (7, 5)}),
    "large C": ((1, 1096, 2, 3), (8, 1096, 1, 1), {}),
    "large K": ((1, 8, 2, 4), (520, 8, 1, 1), {}),
    "1x1": ((2, 40, 4, 4), (24, 40, 1, 1), {}),
    "1x1 with stride and padding": ((1, 16, 5, 5), (8, 16, 1, 1), {"stride": 2, "padding": 1}),
    "C = 3": ((1, 3, 16, 16), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "C = 56": ((1, 56, 3, 3), (8, 56, 2, 2), {"padding": 1}),
    "padding wider than the image": ((1, 8, 2, 3), (4, 8, 3, 3), {"padding": (5, 4)}),
    "only padding is seen": ((1, 8, 2, 2), (4, 8, 1, 1), {"padding": 1, "stride": 3}),
    "uneven padding": ((1, 8, 4, 5), (4, 8, 3, 2), {"padding": ((2, 0), (0, 3))}),
    "dilation": ((1, 64, 6, 7), (8, 64, 2, 2), {"dilation": (4, 9), "padding": (1, 5)}),
    "more taps than a mask has bits": ((1, 8, 6, 9), (3, 8, 9, 8), {"padding": (3, 2)}),
    "groups": ((2, 12, 4, 4), (24, 4, 3, 3), {"groups": 3, "padding": 1}),
    "aligned groups": ((1, 128, 2, 4), (16, 64, 1, 2), {"groups": 2, "padding": (0, 1)}),
    "1-D": ((2, 16, 21), (8, 16, 5), {"stride": 2, "padding": ((4, 1),), "dilation": 2}),
    "1-D of the same size": ((1, 64, 8), (8, 64, 4), {"padding": "same"}),
    "3-D": ((2, 64, 3, 2, 4), (8, 64, 3, 2, 2), {"padding": 1, "stride": (2, 1, 1)}),
    "causal 3-D": ((1, 8, 4, 3, 8), (8, 8, 3, 3, 3), {"padding": ((2, 0), (1, 1), (1, 1))}),
    "3-D with two masks of taps": (
        (1, 8, 5, 3, 4),
        (6, 8, 4, 3, 3),
        {"padding": "same", "dilation": (2, 1, 1)},
    ),
}


@each_layout
@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_named_case(backend, case, layout):
    input_shape, weight_shape, options = CASES[case]
    x, weight, bias = operands(backend, layout, input_shape, weight_shape)
    result = convolve(x, weight, bias, **options)
    assert (result.dtype, result.device) == (BF16, x.device)
    assert (result if layout == "nchw" else result.movedim(1, -1)).is_contiguous()
    assert_conv_exact(result, x, weight, bias, **options)


@each_layout
def test_the_cosine_to_torchs_own_result(backend, dtype, layout):
    x, weight, bias = operands(backend, layout, (1, 64, 6, 8), (32, 64, 3, 3), dtype, torch.randn)
    ours, theirs = (op(x, weight, bias, padding=1).double().flatten() for op in (conv2d, F.conv2d))
    assert torch.cosine_similarity(ours, theirs, dim=0) >= 0.99999


@each_layout
@pytest.mark.parametrize("splits", [2, 3, 9])
def test_split_k(backend, layout, splits):
    if not backend.is_gpu:
        pytest.skip("the CPU does not split K")
    x, weight, bias = operands(backend, layout, (1, 128, 2, 4), (10, 64, 3, 3))
    options = {"padding": 1, "groups": 2}
    assert_conv_exact(
        conv2d(x, weight, bias, **options, variant=f"uniform_64x64_split{splits}"), x, weight, bias, **options
    )


def test_a_split_may_start_and_end_between_two_masks_of_taps(backend):
    x, weight, bias = operands(backend, "nhwc", (1, 8, 4, 4), (4, 8, 9, 9))
    variant = "mixed_128x128_split2" if backend.is_gpu else None
    assert_conv_exact(conv2d(x, weight, bias, padding=4, variant=variant), x, weight, bias, padding=4)


@each_layout
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_an_image_without_a_batch_and_a_batch_without_images(backend, layout, rank):
    x, weight, bias = operands(backend, layout, (1, 8, *(4, 4, 5)[-rank:]), (6, 8, *[3] * rank))
    result = convolve(x[0], weight, bias)
    assert (result if layout == "nchw" else result.movedim(0, -1)).is_contiguous()
    assert_conv_exact(result, x[0], weight, bias)
    assert convolve(x[:0], weight, bias).shape == (0, *result.shape)
    assert workspace_size(f"conv{rank}d", x[:0], weight) == 0


def test_zero_and_negative_strides(backend):
    def flipped(tensor):
        start = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return Foreign(
            tensor, strides=[-stride for stride in tensor.stride()], byte_offset=start * tensor.element_size()
        )

    x, weight, _ = operands(backend, "nhwc", (2, 8, 4, 5), (8, 8, 2, 3))
    out, axes = backend.blank((2, 8, 5, 5), BF16), (0, 1, 2, 3)
    workspace = backend.blank((1 << 16,), BF16)
    conv2d(flipped(x), flipped(weight), padding=1, out=flipped(out), workspace=workspace)
    assert_conv_exact(out.flip(axes), x.flip(axes), weight.flip(axes), padding=1)
    x, weight = x[:1, :, :1].expand(2, 8, 4, 5), weight[:1].expand(8, 8, 2, 3)
    assert_conv_exact(conv2d(x, weight, padding=1), x, weight, padding=1)


@each_layout
def test_a_callers_workspace_may_be_dirty_and_misaligned(backend, layout):
    x, weight, bias = operands(backend, layout, (1, 11, 4, 8), (5, 11, 3, 3))
    variant = "mixed_128x128_split2" if backend.is_gpu else None
    size = workspace_size(conv2d, x, weight, bias, padding=1, variant=variant)
    assert bool(size) == backend.is_gpu
    memory = backend.storage(size + 19, torch.uint8).fill_(0xFF)
    result = conv2d(x, weight, bias, padding=1, variant=variant, workspace=memory[3 : 3 + size])
    assert_conv_exact(result, x, weight, bias, padding=1)
    assert (torch.cat([memory[:3], memory[3 + size :]]) == 0xFF).all()


def test_channels_last_operands_are_loaded_where_they_lie(backend):
    x, weight, _ = operands(backend, "nhwc", (2, 80, 6, 6), (8, 64, 2, 2))
    x = x[:, 8:72, 1:5, 2:]
    assert "packed" not in explain(conv2d, x, weight, padding=1)
    assert_conv_exact(conv2d(x, weight, padding=1), x, weight, padding=1)


@each_layout
@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "stride"),
    [
        ((1, 128, 64, 64), (128, 128, 3, 3), 1),
        ((2, 3, 224, 224), (64, 3, 7, 7), 2),
        ((3, 256, 14, 14), (1024, 256, 1, 1), 1),
        ((1, 1280, 8, 8), (1280, 1280, 3, 3), 1),
        ((5, 72, 57, 55), (200, 72, 3, 3), 2),
    ],
)
def test_model_sized_shapes(backend, layout, input_shape, weight_shape, stride):
    if backend.is_simulated:
        pytest.skip("too large to simulate")
    x, weight, bias = operands(backend, layout, input_shape, weight_shape, make=torch.randn)
    options = {"stride": stride, "padding": weight_shape[2] // 2}
    result = conv2d(x, weight, bias, **options)
    assert_conv_close(result, x, weight, bias, **options)
    assert torch.equal(conv2d(x, weight, bias, **options), result)
