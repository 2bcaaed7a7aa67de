"""CuPy arrays in and out. It needs a GPU."""

import amdkern
import numpy
import pytest
import torch

cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SPIN = (
    'extern "C" __global__ void spin() { for (long long start = clock64(); clock64() - start < 200000000;); }'
)


def integers(*shape):
    return cupy.asarray(numpy.random.default_rng(shape).integers(-2, 3, shape).astype("float16"))


def assert_like_torchs(function, *arrays, **options):
    result = function(*arrays, **options)
    assert isinstance(result, cupy.ndarray)
    tensors = [None if each is None else torch.from_dlpack(each) for each in arrays]
    wanted = function(*tensors, **options)
    torch.testing.assert_close(torch.from_dlpack(result), wanted, rtol=0, atol=0, check_stride=True)
    assert wanted.any()


def test_every_operation_takes_and_gives_arrays():
    x, weight = integers(5, 256), integers(24, 256)
    assert_like_torchs(amdkern.wvsplitk_gemm, x, weight, integers(24))
    assert_like_torchs(amdkern.wvsplitk_gemm, integers(70, 256), weight, variant="tile_64x64_split2")
    assert_like_torchs(amdkern.conv2d, integers(2, 16, 9, 8), integers(8, 16, 3, 3), padding=1)
    assert_like_torchs(amdkern.conv2d, integers(2, 9, 8, 16).transpose(0, 3, 1, 2), integers(8, 16, 3, 3))
    codes, scales = amdkern.quantize_mx(weight, "mxfp4")
    assert_like_torchs(amdkern.mxfp8_gemm, x, codes, None, scales, out_dtype=cupy.float16)
    routes = integers(5, 2), cupy.arange(10).reshape(5, 2) % 4
    assert_like_torchs(amdkern.moe_gemm, x / 8, integers(4, 32, 256), integers(4, 256, 16), *routes)


def test_out_is_filled_and_returned():
    x, weight, out = integers(5, 64), integers(24, 64), cupy.zeros((5, 48), "float32")[:, ::2]
    assert amdkern.wvsplitk_gemm(x, weight, out_dtype="float32", out=out) is out
    assert numpy.array_equal(out.get(), x.get() @ weight.get().T)


def test_a_call_waits_its_turn_on_cupys_current_stream():
    x, weight, spin = integers(1, 64), cupy.ones((8, 64), "float16"), cupy.RawKernel(SPIN, "spin")
    amdkern.wvsplitk_gemm(x.copy(), weight)
    x.fill(1)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        spin((1,), (1,), ())
        x.fill(2)
        result = amdkern.wvsplitk_gemm(x, weight)
        assert not stream.done
        assert result.get().tolist() == [[128] * 8]


def test_cupys_graph_replays_a_call():
    x, weight, out = integers(1, 64), cupy.ones((8, 64), "float16"), cupy.zeros((1, 8), "float16")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        amdkern.wvsplitk_gemm(x, weight, out=out)
        graph = stream.end_capture()
        x.fill(3)
        graph.launch()
        assert out.get().tolist() == [[192] * 8]


def test_a_type_that_cupy_lacks_is_named():
    with pytest.raises(TypeError, match="float8_e4m3fn, which CuPy lacks"):
        amdkern.quantize_mx(integers(2, 32))
