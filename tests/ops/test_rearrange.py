"""permute, im2col and col2im."""

import itertools
import math
import random
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from amdkern import col2im, explain, im2col, launches, permute
from support.convolution import reach_of
from support.tensors import assert_nothing_else_written, integers, random_strides

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
WIDTHS = (torch.float8_e4m3fn, *FLOATS, torch.float64, torch.complex128)


def assert_same(result, wanted):
    assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
    as_bytes = [each.cpu().contiguous().flatten().clone().view(torch.uint8) for each in (result, wanted)]
    assert torch.equal(*as_bytes)


def numbers(shape, dtype):
    return torch.randn(shape, dtype=dtype if dtype.itemsize > 1 else torch.float32).to(dtype)


def scattered(backend, rng, values, aligned=False):
    return backend.place(
        values, random_strides(rng, values.shape, aligned), 0 if aligned else rng.randrange(3)
    )


def variants_of(backend, *arguments, **options):
    if not backend.is_gpu:
        return [None]
    try:
        explain(permute, *arguments, **options, variant="pieces")
    except ValueError:
        return ["copy", "tiles"]
    return ["copy", "tiles", "pieces"]


@pytest.mark.parametrize("seed", range(24))
def test_permute_with_any_strides_and_types(backend, seed):
    rng, dtype = random.Random(seed), WIDTHS[seed % len(WIDTHS)]
    shape = [rng.choice([1, 2, 3, 4]) for _ in range(rng.randrange(3))] + rng.sample([1, 5, 8, 16, 33, 72], 2)
    rng.shuffle(shape)
    dims, aligned = rng.sample(range(len(shape)), len(shape)), seed // 6 % 2
    x = scattered(backend, rng, numbers(shape, dtype), aligned)
    scale = 0.3 if dtype in FLOATS and seed >= 12 else None
    wanted = x.cpu().permute(dims) if scale is None else (x.cpu().float().permute(dims) * scale).to(dtype)
    result = permute(x, [dim - len(dims) * rng.randrange(2) for dim in dims], scale=scale)
    assert result.is_contiguous()
    assert_same(result, wanted)
    for variant in ("copy", "tiles") if backend.is_gpu else [None]:
        out = backend.blank(wanted.shape, dtype, random_strides(rng, wanted.shape, aligned))
        with reach_of(rng.choice([None, max(x.numel() // 5, 1)])):
            assert permute(x, dims, scale=scale, out=out, variant=variant) is out
        assert_same(out, wanted)
        if dtype.itemsize > 1:
            assert_nothing_else_written(out)


@pytest.mark.parametrize("element", FLOATS, ids=str)
@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (64, 128), (136, 72), (24, 264)])
def test_every_kernel_transposes_at_the_edges_of_its_tile(backend, element, rows, columns):
    x = backend.place(numbers((2, rows, columns), element))
    variants = variants_of(backend, x, (0, 2, 1))
    assert not backend.is_gpu or "pieces" in variants
    for variant, reach in itertools.product(variants, (None, 5000)):
        out = backend.blank((2, columns, rows), element, ((columns + 1) * (rows + 8), rows + 8, 1))
        with reach_of(reach):
            permute(x, (0, 2, 1), scale=-2 if reach else None, out=out, variant=variant)
        assert_same(out, x.cpu().mT * (-2 if reach else 1))
        assert_nothing_else_written(out)


@pytest.mark.parametrize("element", [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
def test_permute_moves_bits(backend, element):
    bits = torch.randint(2 if element is torch.bool else 256, (9, 40 * element.itemsize), dtype=torch.uint8)
    x = bits.view(element).to(backend.device)
    assert_same(permute(x, (1, 0)), x.T)


def test_permute_takes_no_axes_no_elements_many_axes_and_broadcasts(backend):
    many = backend.normal(*[2] * 12)[(None,) * 50]
    for x in (backend.normal(1)[0], backend.normal(3, 4)[:0], many, backend.normal(40, 1).expand(3, 40, 50)):
        dims = list(reversed(range(x.dim())))
        assert_same(permute(x, dims).squeeze(), x.permute(dims).squeeze())


def test_a_lazy_conjugate_is_read_by_its_values_and_never_written(backend):
    x = torch.randn(2, 3, dtype=torch.complex64, device=backend.device)
    assert_same(permute(x.conj(), (1, 0)), x.conj().resolve_conj().T)
    with pytest.raises(ValueError, match="conjugated"):
        permute(x, (0, 1), out=x.clone().conj())


def test_numpy_arrays_with_negative_strides():
    x = np.arange(2 * 3 * 20 * 24, dtype=np.float32).reshape(2, 3, 20, 24)[::-1, :, ::-1, ::-1]
    np.testing.assert_array_equal(permute(x, (3, 0, 1, 2), scale=0.5), x.transpose(3, 0, 1, 2) / 2)
    columns = im2col(x, 3, stride=2)
    assert_same(torch.from_numpy(columns), F.unfold(torch.from_numpy(x.copy()), 3, stride=2))
    wanted = F.fold(torch.from_numpy(columns[:, ::-1, ::-1].copy()), (20, 24), 3, stride=2)
    assert_same(torch.from_numpy(col2im(columns[:, ::-1, ::-1], (20, 24), 3, stride=2)), wanted)


@pytest.mark.parametrize(
    ("shape", "dims", "kernel", "workgroups"),
    [
        ((512, 512, 512), (2, 1, 0), "pieces", 8192),
        ((32, 512, 7, 7), (0, 2, 3, 1), "tiles", 256),
        ((8, 3, 224, 224), (0, 2, 3, 1), "copy", 1176),
        ((4, 1024, 32, 128), (0, 2, 1, 3), "copy", 2048),
    ],
)
def test_the_plan_moves_whole_pieces_where_it_can(shape, dims, kernel, workgroups):
    (launch,) = launches(permute, torch.empty(shape, device="meta").half(), dims, target="gfx942")
    assert launch[:2] == (f"layout_{kernel}", workgroups)


def test_huge_tensors_run_in_parts():
    x = torch.empty(8, 1 << 10, 1 << 10, 1 << 10, device="meta").half()
    assert [each.kernel for each in launches(permute, x, (0, 3, 1, 2), target="gfx942")] == [
        "layout_pieces"
    ] * 8
    assert 1 < len(launches(im2col, x, 3, target="gfx942")) <= 8
    with pytest.raises(
        ValueError, match=re.escape("lines in all its windows, but on a GPU may have 2^31 - 1")
    ):
        launches(im2col, x[None], 3, target="gfx942")


def meetings(size, taps, dilation, padding, stride):
    """For each tap and window in turn, the flat index of its pixel, or one past them all for the padding."""
    along = []
    for side, count, gap, pad, step in zip(size, taps, dilation, padding, stride, strict=True):
        starts = torch.arange(-pad, side + pad - (count - 1) * gap, step)
        along.append(torch.arange(count)[:, None] * gap + starts)
    rank, index, inside = len(size), 0, True
    for axis, (side, places) in enumerate(zip(size, along, strict=True)):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = places.shape
        places = places.view(shape)
        index, inside = index * side + places, inside & (places >= 0) & (places < side)
    return torch.where(inside, index, math.prod(size)).reshape(math.prod(taps), -1)


def geometry_of(rng, rank):
    taps, dilation, stride = ([rng.randint(1, most) for _ in range(rank)] for most in (7 - rank, 4, 6 - rank))
    padding = [rng.randrange(5) for _ in range(rank)]
    least = [
        max((count - 1) * gap + 1 - 2 * pad, 1)
        for count, gap, pad in zip(taps, dilation, padding, strict=True)
    ]
    return [side + rng.randrange((300, 12, 4)[rank - 1]) for side in least], taps, dilation, padding, stride


@pytest.mark.parametrize("seed", range(36))
def test_im2col_with_any_geometry_strides_and_types(backend, seed):
    rng, rank, dtype = random.Random(seed), seed % 3 + 1, WIDTHS[seed // 3 % len(WIDTHS)]
    size, *geometry = geometry_of(rng, rank)
    batch = [] if rank > 1 and seed % 4 == 0 else [rng.randint(1, 2)]
    x = scattered(backend, rng, numbers((*batch, rng.choice([1, 3, 8, 11]), *size), dtype))
    bits = F.pad(x.cpu().contiguous().flatten(-rank)[..., None].clone().view(torch.uint8), (0, 0, 0, 1))
    wanted = bits[..., meetings(size, *geometry), :].view(dtype)[..., 0].flatten(-3, -2)
    assert_same(im2col(x, *geometry), wanted)
    out = backend.blank(wanted.shape, dtype, random_strides(rng, wanted.shape, False))
    with reach_of(100):
        im2col(x, *geometry, out=out)
    assert_same(out, wanted)
    if dtype.itemsize > 1:
        assert_nothing_else_written(out)


@pytest.mark.parametrize("seed", range(36))
def test_col2im_adds_in_the_order_of_the_taps(backend, seed):
    rng, rank, dtype = random.Random(seed), seed % 3 + 1, FLOATS[seed // 3 % 3]
    size, *geometry = geometry_of(rng, rank)
    places = meetings(size, *geometry)
    planes = [*([] if seed % 4 == 0 else [rng.randint(1, 2)]), rng.choice([1, 3, 8, 11])]
    values = numbers((*planes, *places.shape), dtype)
    sums = torch.zeros(*planes, math.prod(size) + 1)
    for tap, pixels in enumerate(places):
        sums[..., pixels] += values[..., tap, :]
    wanted, columns = (
        sums[..., :-1].reshape(*planes, *size).to(dtype),
        scattered(backend, rng, values.flatten(-3, -2)),
    )
    assert_same(col2im(columns, size, *geometry), wanted)
    out = backend.blank(wanted.shape, dtype, random_strides(rng, wanted.shape, False))
    with reach_of(100):
        col2im(columns, size, *geometry, out=out)
    assert_same(out, wanted)
    assert_nothing_else_written(out)


@pytest.mark.parametrize("images", [0, 2])
@pytest.mark.parametrize(
    "geometry",
    [(3,), (2, 2, 1, 3), ((3, 1), (1, 2), (0, 2), (2, 1)), ([3], 1, 1), (1, 2**31 - 1, 0, 2**31 - 1)],
)
def test_they_are_torchs_unfold_and_fold(backend, images, geometry):
    x = integers(images, 3, 5, 6, dtype=torch.float32)
    theirs = [each[0] if isinstance(each, list) else each for each in geometry]
    columns = F.unfold(x, *theirs)
    assert_same(im2col(x.to(backend.device), *geometry), columns)
    assert_same(col2im(columns.to(backend.device), (5, 6), *geometry), F.fold(columns, (5, 6), *theirs))


def test_ints_leave_the_rank_to_the_input(backend):
    assert [im2col(backend.normal(2, 3, *[4] * rank), 2).shape for rank in (1, 2, 3)] == [
        (2, 6, 3),
        (2, 12, 9),
        (2, 24, 27),
    ]
    assert col2im(backend.normal(2, 12, 9), 4, 2).shape == (2, 3, 4, 4)


def test_gradients_are_torchs(backend):
    def by(unfold, fold, transpose):
        x = torch.arange(120.0, device=backend.device).view(1, 4, 5, 6).requires_grad_()
        result = transpose(fold(unfold(x, 3, 1, 1, 2).square(), (5, 6), 3, 1, 1, 2))
        return torch.autograd.grad(result, x, x.detach().view_as(result))[0]

    ours = by(im2col, col2im, lambda x: permute(x, (0, 2, 3, 1), scale=2))
    assert_same(ours, by(F.unfold, F.fold, lambda x: x.permute(0, 2, 3, 1) * 2))


@pytest.mark.parametrize(
    ("op", "shape", "arguments", "error", "text"),
    [
        (permute, (2, 3), {"dims": (0,)}, ValueError, "dims names 1 axes, but x has shape [2, 3]"),
        (permute, (2, 3), {"dims": (0, -2)}, ValueError, "names axis 0 twice"),
        (permute, (2, 3), {"dims": (0, 2)}, ValueError, "must be from -2 to 1"),
        (permute, (2,), {"dims": 0}, TypeError, "a tuple or list"),
        (permute, (2, 3), {"dims": (0, 1.0)}, TypeError, "an int for each axis"),
        (permute, (2, 3), {"dims": [0] * 65}, ValueError, "an int for each axis"),
        (permute, (2, 3), {"dims": (1, 0), "scale": "2"}, TypeError, "scale is '2'"),
        (permute, (2, 3), {"dims": (1, 0), "scale": torch.ones(())}, TypeError, "an int or a float"),
        (permute, (2, 3), {"dims": (1, 0), "scale": 1e39}, ValueError, "that float32 holds"),
        (permute, (2, 3), {"dims": (1, 0), "variant": "none"}, ValueError, "must be one of"),
        (permute, (2, 3), {"dims": (1, 0)}, ValueError, "out has shape [4, 4]"),
        (im2col, (5,), {"kernel_size": 2}, ValueError, "must be [N, C, L] or [C, L]"),
        (im2col, (1, 0, 4, 4), {"kernel_size": 2}, ValueError, "only N may be 0"),
        (im2col, (1, 1, 2, 2, 2, 2), {"kernel_size": 1}, ValueError, "must be [N, C, D, H, W]"),
        (im2col, (1, 1, 4, 4), {"kernel_size": (1, 1, 1, 1)}, ValueError, "three axes at most"),
        (
            im2col,
            (1, 1, 4, 4),
            {"kernel_size": (2, 2), "stride": (1, 1, 1)},
            ValueError,
            "stride is (1, 1, 1)",
        ),
        (im2col, (1, 1, 4, 4), {"kernel_size": 0}, ValueError, "kernel_size has the value 0"),
        (im2col, (1, 1, 4, 4), {"kernel_size": 2, "padding": -1}, ValueError, "padding has the value -1"),
        (im2col, (1, 1, 4, 4), {"kernel_size": 3, "dilation": 2}, ValueError, "at least the 5"),
        (im2col, (1, 1, 4, 4), {"kernel_size": 2, "padding": 2**30}, ValueError, "2^31 - 1 at most"),
        (im2col, (1, 1, 4, 4, 4), {"kernel_size": 2**29, "padding": 2**29}, ValueError, "can be addressed"),
        (col2im, (1, 8, 8), {"output_size": 4, "kernel_size": 2}, ValueError, "must be [N, C * 4, 9]"),
        (col2im, (7, 9), {"output_size": 4, "kernel_size": 2}, ValueError, "must be [C * 4, 9]"),
        (col2im, (1, 1, 4, 9), {"output_size": 4, "kernel_size": 2}, ValueError, "[C * taps, windows]"),
        (
            col2im,
            (4, 9),
            {"output_size": (4, 0), "kernel_size": 2},
            ValueError,
            "output_size has the value 0",
        ),
        (col2im, (4, 9), {"output_size": None, "kernel_size": 2}, TypeError, "output_size is None"),
    ],
)
def test_a_bad_call_is_refused_with_nothing_written(backend, op, shape, arguments, error, text):
    out = backend.blank((4, 4), torch.bfloat16)
    with pytest.raises(error, match=re.escape(text)):
        op(backend.normal(*shape), **arguments, out=None if "variant" in arguments else out)
    assert out.isnan().all()


def test_arithmetic_needs_floats_and_out_needs_memory_of_its_own(backend):
    whole, x = torch.ones(4, 9, dtype=torch.int32, device=backend.device), backend.normal(4, 4)
    with pytest.raises(TypeError, match="with a scale must be bfloat16"):
        permute(whole, (1, 0), scale=2)
    with pytest.raises(TypeError, match="columns is int32"):
        col2im(whole, 4, 2)
    with pytest.raises(ValueError, match="overlap"):
        permute(x, (1, 0), out=x)
