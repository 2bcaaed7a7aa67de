"""The binding: both kinds of capsule, what producers may send, and that nothing leaks."""

import ctypes
import gc
import itertools
import os
import sys

import amdkern
import numpy as np
import pytest
import torch
from amdkern import conv2d, explain, quantize_block, wvsplitk_gemm
from amdkern._api import libraries
from support.foreign import PINNED, READ_ONLY, ROCM_PINNED, Exchanging, Foreign

X = np.arange(24, dtype=np.float32).reshape(3, 8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"legacy": True},
        {"strides": None},
        {"flags": READ_ONLY},
        {"data": X.ctypes.data - 64, "byte_offset": 64},
        {"device": (PINNED, 0)},
        {"device": (ROCM_PINNED, 3)},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_a_foreign_weight_is_read_and_given_back(options):
    weight = Foreign(X, **options)
    np.testing.assert_array_equal(wvsplitk_gemm(X, weight), X @ X.T)
    assert (weight.exports, weight.deletions, weight.stream) == (1, 1, None)


def test_any_stride_on_an_axis_of_size_one():
    weight = Foreign(X, shape=(1, 8), strides=(-(2**63), 1))
    np.testing.assert_array_equal(wvsplitk_gemm(X, weight), X @ X[:1].T)


def test_an_empty_tensor_may_have_no_data():
    empty, out = Foreign(X, data=None, shape=(3, 0), strides=(7, 7)), np.ones((3, 3), np.float32)
    wvsplitk_gemm(empty, empty, out=out)
    assert not out.any()


def test_an_unknown_library_must_bring_its_own_result():
    with pytest.raises(TypeError, match=r"cannot allocate a result of .*Foreign.* with out="):
        wvsplitk_gemm(Foreign(X), X)


def test_a_library_with_an_exchange_table_allocates_the_result():
    x = Exchanging(X)
    result = wvsplitk_gemm(x, X)
    assert type(result) is Exchanging
    np.testing.assert_array_equal(result.owner, X @ X.T)
    assert (x.exports, x.deletions) == (1, 1)
    with pytest.raises(MemoryError, match="allocating a tensor failed: Full: no room"):
        wvsplitk_gemm(x, np.broadcast_to(X[0], (2**40, 8)))


def test_the_result_is_of_the_first_arguments_library():
    assert type(wvsplitk_gemm(torch.from_numpy(X), X)) is torch.Tensor
    assert type(wvsplitk_gemm(X, torch.nn.Parameter(torch.from_numpy(X)))) is np.ndarray


def test_a_torch_from_before_the_exchange_table():
    older = type("Older", (torch.Tensor,), {"__dlpack_c_exchange_api__": None})
    weight = torch.from_numpy(X).as_subclass(older).requires_grad_()
    np.testing.assert_array_equal(wvsplitk_gemm(X, weight), X @ X.T)


def test_a_tensor_that_only_wraps_its_data_is_refused():
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(3, 8)
    with pytest.raises(TypeError, match="weight is a FakeTensor, which wraps its data"):
        wvsplitk_gemm(X, fake)


def test_a_producer_that_returns_no_capsule():
    broken = type("Broken", (), {"__dlpack__": lambda self, **_: 5, "__dlpack_device__": lambda self: (1, 0)})
    with pytest.raises(TypeError, match=r"weight .* no fresh DLPack capsule"):
        wvsplitk_gemm(X, broken())


def test_an_allocator_is_not_trusted(monkeypatch):
    monkeypatch.setattr(libraries.NumPy, "empty", lambda *_: np.empty(1, np.float32))
    with pytest.raises(ValueError, match=r"the result has shape \[1\]"):
        wvsplitk_gemm(X, X)


def test_overlap_is_never_missed():
    """Random views of one small buffer, against the sets of their addresses."""
    rng, buffer = np.random.default_rng(0), np.zeros(256, np.float32)

    def view():
        start, strides = rng.integers(100, 130), rng.integers(-14, 15, 2)
        cells = [start + row * strides[0] + column * strides[1] for row in range(3) for column in range(3)]
        return np.lib.stride_tricks.as_strided(buffer[start:], (3, 3), strides * 4), cells

    accepted = 0
    for _ in range(10_000):
        (x, read), (out, written) = view(), view()
        try:
            wvsplitk_gemm(x, X[:, :3], out=out)
        except ValueError:
            continue
        accepted += 1
        assert len(set(written) - set(read)) == 9
    assert accepted > 500


def heap_bytes():
    fields = (
        "arena",
        "ordblks",
        "smblks",
        "hblks",
        "hblkhd",
        "usmblks",
        "fsmblks",
        "uordblks",
        "fordblks",
        "keepcost",
    )
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = type(
        "Info", (ctypes.Structure,), {"_fields_": [(name, ctypes.c_size_t) for name in fields]}
    )
    return mallinfo().uordblks + mallinfo().hblkhd


@pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan replaces the heap that this measures"
)
def test_150_000_calls_leak_nothing(backend):
    x, weight, out = backend.normal(2, 16), backend.normal(3, 16), backend.normal(2, 3)
    versioned, legacy, double, name = (
        Foreign(weight),
        Foreign(weight, legacy=True),
        weight.double(),
        "".join("none"),
    )
    codes, scale = quantize_block(weight, (128, 128))
    experts, ids = backend.normal(1, 16, 16), torch.zeros(2, 1, dtype=torch.int32, device=x.device)
    # torch takes milliseconds to refuse a meta tensor. A leak in every third round still shows.
    bad_biases = itertools.cycle((x.to("meta"), double, double))
    calls = [
        lambda: wvsplitk_gemm(x, weight, out[0]),
        lambda: wvsplitk_gemm(x, versioned, out=out, stream=0),
        lambda: wvsplitk_gemm(torch._neg_view(x), legacy, out_dtype=torch.float32),
        lambda: (explain(wvsplitk_gemm, x, versioned, target="gfx942"), quantize_block(x[:0])),
        lambda: conv2d(x[None, :, None], x[:, :2, None, None], None, [1], ((0, 1), 0)),
        lambda: conv2d(x, double, None, (1, name)),
        lambda: wvsplitk_gemm(x, legacy, out=x),
        lambda: wvsplitk_gemm(x, versioned, variant=name),
        lambda: wvsplitk_gemm(x, legacy, name),
        lambda: wvsplitk_gemm(x, versioned, next(bad_biases)),
        lambda: amdkern.blockscale_gemm(x, amdkern.preshuffle(codes, scale), None, None, out[0]),
        lambda: amdkern.mxfp8_gemm(x, codes, None, legacy),
        lambda: amdkern.moe_gemm(x, experts, experts[:, :, :8], x[:, :1], ids),
        lambda: amdkern.moe_gemm(x, experts, versioned, x[:, :1], ids, w1_bias=out),
        lambda: amdkern.grouped_gemm(x, experts, ids[0]),
    ]

    def measure_after(rounds):
        refused = 0
        for _ in range(rounds):
            for call in calls:
                try:
                    call()
                except (TypeError, ValueError):
                    refused += 1
        assert refused == 7 * rounds
        gc.collect()
        references = [sys.getrefcount(held) for held in (x, weight, out, versioned, legacy, double, name, X)]
        return references, sys.getallocatedblocks(), heap_bytes(), torch.cuda.memory_allocated()

    before, after = measure_after(300), measure_after(10_000)
    assert after[0] == before[0]
    assert after[1] - before[1] < 500  # any one call that leaked an object would add 10,000
    assert after[2] - before[2] < 80_000  # and one that leaked the smallest block, 320,000
    assert after[3] == before[3]
    assert (versioned.deletions, legacy.deletions) == (versioned.exports, legacy.exports)


@pytest.mark.parametrize("name", libraries._NARROW_TYPES)
def test_a_torch_that_cannot_export_narrow_floats_still_passes_them(name, monkeypatch):
    """Up to 2.8, torch has no exchange table, and its to_dlpack refuses these types."""

    class Old(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    def to_dlpack(tensor):
        assert not (tensor.dtype.is_floating_point and tensor.itemsize == 1), "not supported by dlpack"
        return torch._C._to_dlpack(tensor)

    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", to_dlpack)
    data, scale = torch.randint(60, (2, 32), dtype=torch.uint8), torch.full((2, 1), 127, dtype=torch.uint8)
    if "e8m0" in name:
        data, scale = data[:, :16], scale.view(torch.float8_e8m0fnu)
    else:
        data = data[:, : 16 if "float4" in name else 32].view(getattr(torch, name))
    result = amdkern.dequantize_mx(data.as_subclass(Old), scale.as_subclass(Old))
    assert torch.equal(result, amdkern.dequantize_mx(data, scale))
    codes, _ = amdkern.quantize_mx(result)
    assert (type(codes), codes.dtype) == (Old, torch.float8_e4m3fn)
