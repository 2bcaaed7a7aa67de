"""Kinds of fault that users have met in kernel libraries."""

import amdkern
import pytest
import torch
from amdkern import conv2d, explain, wvsplitk_gemm
from support.convolution import assert_conv_exact, laid_out
from support.tensors import assert_close, assert_exact, integers


def test_a_slice_at_the_end_of_a_row_is_not_read_past(backend, variant):
    x, weight = backend.normal(1, 6288)[:, -128:], backend.normal(8, 6288)[:, -128:]
    assert_close(wvsplitk_gemm(x, weight, variant=variant), x, weight)


@pytest.mark.parametrize("k", [512, 509])
def test_a_padded_weight_is_neither_copied_nor_slowed(backend, k):
    x = backend.place(torch.randn(2, k).bfloat16(), (512, 1))
    weight = backend.place(torch.randn(64, k).bfloat16(), (768, 1))
    assert "strided" not in explain(wvsplitk_gemm, x, weight)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = wvsplitk_gemm(x, weight)
    assert {event.name for event in profile.events() if event.name.startswith("aten::")} == {
        "aten::new_empty",
        "aten::empty",
    }
    assert sum(event.name == "aten::empty" for event in profile.events()) == 1
    assert_close(result, x, weight)


def test_no_lane_drops_its_partial_sum(backend, dtype):
    x, weight = backend.place(integers(1, 6144, dtype=dtype)), backend.place(integers(8, 6144, dtype=dtype))
    assert_exact(wvsplitk_gemm(x, weight, out_dtype=torch.float32), x, weight)


@pytest.mark.parametrize("k", [0, 5, 64])
def test_no_path_loses_the_bias(backend, variant, k):
    x, weight = backend.normal(2, k), backend.place(torch.zeros(16, k, dtype=torch.bfloat16))
    bias = backend.place(torch.arange(1, 17, dtype=torch.bfloat16))
    assert torch.equal(wvsplitk_gemm(x, weight, bias, variant=variant), bias.expand(2, 16))


@pytest.mark.parametrize(("rows", "stride"), [(2, 2**31), (140, 2**24)])
@pytest.mark.parametrize("far", ["x", "weight", "out"])
def test_offsets_past_32_bits(backend, far, rows, stride):
    def spread(values):
        storage = backend.storage((rows - 1) * stride + values.shape[1], values.dtype)
        return storage.as_strided(values.shape, (stride, 1)).copy_(values)

    shapes = {"x": (5, 16), "weight": (rows, 16)} if far == "weight" else {"x": (rows, 16), "weight": (2, 16)}
    shapes["out"] = (shapes["x"][0], shapes["weight"][0])
    x, weight, out = (
        (spread if name == far else backend.place)(integers(*shape, dtype=torch.bfloat16))
        for name, shape in shapes.items()
    )
    assert_exact(wvsplitk_gemm(x, weight, out=out), x, weight)


def test_layout_is_not_guessed_from_the_stride_of_a_single_row(backend):
    x, weight = (
        backend.normal(1, 64).as_strided((1, 64), (1, 1)),
        backend.normal(1, 64).as_strided((1, 64), (3, 1)),
    )
    assert "strided" not in explain(wvsplitk_gemm, x, weight)
    assert_close(wvsplitk_gemm(x, weight), x, weight)


def test_partial_sums_are_not_rounded(backend, variant):
    weight = torch.zeros(1, 4096, dtype=torch.bfloat16)
    weight[0, 0], weight[0, 1], weight[0, -1] = 256, 1, -256
    assert (
        wvsplitk_gemm(backend.place(torch.ones_like(weight)), backend.place(weight), variant=variant).item()
        == 1
    )


def test_no_state_is_kept_between_calls(backend, variant):
    x, weight = backend.normal(3, 520), backend.normal(5, 520)
    first = wvsplitk_gemm(x, weight, variant=variant, out_dtype=torch.float32)
    wvsplitk_gemm(
        backend.blank((4, 1040), torch.bfloat16), backend.blank((5, 1040), torch.bfloat16), variant=variant
    )
    assert torch.equal(wvsplitk_gemm(x, weight, variant=variant, out_dtype=torch.float32), first)


each_layout = pytest.mark.parametrize("layout", ["nchw", "nhwc"])


@each_layout
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("far", ["input", "weight", "out"])
def test_a_convolutions_offsets_past_32_bits(backend, far, axis, layout):
    def spread(values):
        strides = list(values.stride())
        strides[axis] = -(-(2**31) // (values.shape[axis] - 1) // 8) * 8
        extent = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, strides, strict=True))
        return backend.storage(extent, values.dtype).as_strided(values.shape, strides).copy_(values)

    shapes = {"input": (2, 8, 4, 4), "weight": (8, 8, 2, 2), "out": (2, 8, 5, 5)}
    tensors = {
        name: laid_out(backend, integers(*shape, dtype=torch.bfloat16), layout)
        for name, shape in shapes.items()
    }
    tensors[far] = spread(tensors[far])
    assert_conv_exact(conv2d(**tensors, padding=1), tensors["input"], tensors["weight"], padding=1)


@each_layout
@pytest.mark.parametrize("channels", [3, 64])
def test_padding_is_not_masked_by_multiplying(backend, layout, channels):
    x, weight = (
        integers(2, channels, 4, 4, dtype=torch.bfloat16),
        integers(4, channels, 3, 3, dtype=torch.bfloat16),
    )
    x[0, 0, 0, 0], x[1, -1, -1, -1] = torch.nan, torch.inf
    x, weight = laid_out(backend, x, layout), laid_out(backend, weight, layout)
    result = conv2d(x, weight, padding=1)
    assert int(result[0].isnan().sum()) == 4 * 4
    assert_conv_exact(result, x, weight, padding=1)


def test_a_convolution_does_not_read_past_a_slice(backend):
    x = backend.place(integers(1, 12, 3, 8, dtype=torch.bfloat16), (0, 1, 16 * 8, 16))
    weight = backend.place(integers(8, 12, 1, 1, dtype=torch.bfloat16), (16, 1, 1, 1))
    assert_conv_exact(conv2d(x, weight), x, weight)


@each_layout
def test_a_convolutions_layout_is_not_guessed_from_strides(backend, layout):
    x = laid_out(backend, integers(2, 1, 6, 6, dtype=torch.bfloat16), layout)
    weight = laid_out(backend, integers(64, 1, 3, 3, dtype=torch.bfloat16), "nhwc")
    assert_conv_exact(conv2d(x, weight), x, weight)


@each_layout
@pytest.mark.parametrize("width", [7, 8])
@pytest.mark.parametrize("splits", [1, 2])
def test_no_path_loses_a_convolutions_bias(backend, layout, width, splits):
    x, weight = (
        laid_out(backend, torch.zeros(shape, dtype=torch.bfloat16), layout)
        for shape in ((1, 128, 1, width), (2 * width, 128, 1, 1))
    )
    bias = backend.place(torch.arange(1, 2 * width + 1, dtype=torch.bfloat16))
    result = conv2d(x, weight, bias, variant=f"uniform_64x64_split{splits}" if backend.is_gpu else None)
    assert torch.equal(result, bias[:, None, None].expand_as(result))


def test_a_convolutions_partial_sums_are_not_rounded(backend):
    weight = torch.zeros(1, 512, 2, 2, dtype=torch.bfloat16)
    weight[0, 0, 0, 0], weight[0, 1, 0, 0], weight[0, -1, -1, -1] = 256, 1, -256
    variant = "uniform_64x64_split4" if backend.is_gpu else None
    assert conv2d(backend.place(torch.ones_like(weight)), backend.place(weight), variant=variant).item() == 1


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(("channels", "side"), [(1, 6), (4, 1)])
@pytest.mark.parametrize("last", ["", "input", "weight"])
def test_an_input_that_could_have_either_layout_gives_torchs(backend, rank, channels, side, last):
    layout = torch.channels_last if rank == 2 else torch.channels_last_3d
    operands = {
        "input": torch.ones(1, channels, *[side] * rank),
        "weight": torch.ones(8, channels, *[3] * rank),
    }
    if last:
        operands[last] = torch.empty_like(operands[last], memory_format=layout).fill_(1)
    result = getattr(amdkern, f"conv{rank}d")(
        *(each.to(backend.device, torch.half) for each in operands.values()), padding=2
    )
    wanted = getattr(torch.nn.functional, f"conv{rank}d")(*operands.values(), padding=2)
    assert result.is_contiguous(memory_format=layout) == bool(last)
    assert (
        rank == 3 or result.stride()[1:] == wanted.stride()[1:]
    )  # the CPU's conv3d is not always channels-last
    assert torch.equal(result.cpu(), wanted.half())


@pytest.mark.parametrize("shrunk", ["x", "weight", "bias"])
def test_a_storage_that_has_shrunk_is_not_read(backend, shrunk):
    shapes = {"x": (2, 512), "weight": (512, 512), "bias": (512,)}
    operands = {
        name: torch.ones(shape, dtype=torch.half, device=backend.device) for name, shape in shapes.items()
    }
    operands[shrunk].untyped_storage().resize_(64)
    with pytest.raises(ValueError, match=f"{shrunk} has shape .* past the end of its storage"):
        amdkern.linear(**operands)


def test_a_storage_that_has_shrunk_by_an_element_is_not_written(backend):
    x, out = backend.normal(2, 8), torch.ones(3, 2, dtype=torch.bfloat16, device=backend.device)[1:]
    out.untyped_storage().resize_(10)
    with pytest.raises(ValueError, match="past the end of its storage"):
        wvsplitk_gemm(x, x, out=out)


@pytest.mark.parametrize("start", [0, 1])
def test_a_zero_tensor_has_no_memory_but_reads_as_zeros(backend, start):
    zeros = torch._efficientzerotensor(3, 8, dtype=torch.bfloat16, device=backend.device)[start:]
    x = backend.normal(len(zeros), 8)
    assert amdkern.linear(x, zeros).count_nonzero() == amdkern.linear(zeros, x).count_nonzero() == 0
    with pytest.raises(ValueError, match="zeros with no memory"):
        wvsplitk_gemm(x, backend.normal(8, 8), out=zeros)
