"""What is particular to the CPU back end: NumPy, threads, and conversions done in software."""

import amdkern
import numpy as np
import pytest
import torch
from amdkern import conv2d, wvsplitk_gemm
from support.processes import run_script


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_numpy_in_gives_numpy_out(kind):
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.integers(-4, 5, shape).astype(kind) for shape in ((3, 50), (7, 50), (7,)))
    weight.flags.writeable = False
    for result in (wvsplitk_gemm(x, weight[::-1], bias), amdkern.linear(x, weight[::-1], bias)):
        assert (type(result), result.dtype) == (np.ndarray, kind)
        np.testing.assert_array_equal(result, x @ weight[::-1].T + bias)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_numpy_convolution_keeps_its_layout(channels_last):
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((2, 5, 6, 7), (4, 5, 3, 3)))
    if channels_last:
        x = np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    result = conv2d(x, weight, stride=np.int64(2), padding=[1])
    assert (type(result), result.strides[1] == 4) == (np.ndarray, channels_last)
    np.testing.assert_array_equal(
        result, torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight), None, 2, 1)
    )


@pytest.mark.parametrize("out_dtype", [np.float32, np.dtype("float32"), "float32", torch.float32])
def test_out_dtype_in_any_spelling(out_dtype):
    x = np.ones((1, 4), np.float16)
    assert wvsplitk_gemm(x, x, out_dtype=out_dtype).dtype == np.float32


def test_what_numpy_cannot_do():
    x = np.ones((2, 2), np.float32)
    with pytest.raises(TypeError, match="a NumPy result must be float16 or float32"):
        wvsplitk_gemm(x, x, out_dtype="bfloat16")
    with pytest.raises(TypeError, match="the result would be float8_e4m3fn, which NumPy lacks"):
        amdkern.quantize_block(x)
    packed = amdkern.quantize_mx(np.full(32, -3, np.float16), "mxfp4")
    assert (amdkern.dequantize_mx(*packed, out_dtype=np.float32) == -3).all()
    with pytest.raises(TypeError, match=r"weight .* without its mask"):
        wvsplitk_gemm(x, np.ma.masked_array(x))
    with pytest.raises(TypeError, match="weight cannot be used through DLPack"):
        wvsplitk_gemm(x, x.astype(">f4"))
    with pytest.raises(ValueError, match="out is read-only"):
        wvsplitk_gemm(x, x, out=np.frombuffer(bytes(16), np.float32).reshape(2, 2))


def test_arrays_at_odd_addresses():
    x, weight, out = (
        np.zeros(4 * count + 1, np.uint8)[1:].view(np.float32).reshape(2, -1) for count in (70, 70, 4)
    )
    x[:], weight[:] = np.arange(70).reshape(2, 35), 2
    np.testing.assert_array_equal(wvsplitk_gemm(x, weight, out=out), x @ weight.T)


def test_numpy_works_with_no_torch_installed():
    run_script("""
        import sys
        sys.modules["torch"] = None  # makes importing it fail
        import numpy as np, amdkern
        x = np.ones((2, 40), np.float32)
        assert amdkern.linear(x, x).tolist() == [[40, 40], [40, 40]]
        assert "T=2 N=2 K=40" in amdkern.explain(amdkern.linear, x, x)
        assert amdkern.device_info().compute_units > 0
    """)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_every_16_bit_value_widens_and_every_tie_narrows_as_in_torch(half):
    values = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(half)
    widened = wvsplitk_gemm(torch.ones(1, dtype=half), values[:, None], out_dtype=torch.float32)
    torch.testing.assert_close(widened, values.float(), rtol=0, atol=0, equal_nan=True)

    ties = ((widened[:-1].double() + widened[1:].double()) / 2).float()
    near = torch.cat([widened, ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)])
    narrowed = wvsplitk_gemm(torch.ones(1), near[:, None], out_dtype=half)
    torch.testing.assert_close(narrowed, near.to(half), rtol=0, atol=0, equal_nan=True)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    script = """
        import hashlib, numpy as np, amdkern
        x, weight = (np.random.default_rng(0).standard_normal((rows, 777), np.float32) for rows in (19, 301))
        print(amdkern.explain("wvsplitk_gemm", x, weight).split()[-2])
        image, filters = weight.reshape(1, 37, 49, 129), x.reshape(19, 37, 3, 7)
        results = [amdkern.wvsplitk_gemm(tokens, weight) for tokens in (x, np.tile(x, (2, 1)))]
        results.append(amdkern.conv2d(image, filters))
        codes, scales = amdkern.quantize_mx(weight[:, :768], "mxfp4")
        for tokens in (5, 19):
            results.append(amdkern.mxfp8_gemm(x[:tokens, :768], codes, None, scales, out_dtype=np.float32))
        print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
    """
    one, five = (run_script(script, env={"OMP_NUM_THREADS": threads}).split()[-2:] for threads in (1, 5))
    assert (one[0], five[0], one[1]) == ("1", "5", five[1])


def test_every_thread_follows_the_callers_denormal_mode():
    script = """
        import torch, amdkern
        x = torch.full((4, 4096), 1e-20)
        for flush in (False, True, False):
            assert torch.set_flush_denormal(flush)
            zeros = amdkern.linear(x, x[:1].expand(4096, -1)).view(torch.int32) == 0
            assert (zeros == flush).all()
    """
    run_script(script, env={"OMP_NUM_THREADS": 4})


def test_the_least_scale_survives_flushed_denormals():
    """It is 2^-127, a subnormal, and every block of zeros gets it."""
    script = """
        import torch, amdkern
        from support import moe
        from support.tensors import Backend
        ones = torch.ones(17, 32).to(torch.float8_e4m3fn)
        least, most = (torch.full((17, 1), byte, dtype=torch.uint8) for byte in (0, 254))
        small, large = torch.full((1, 32), 2.0**-119), torch.full((17, 32), 256).to(torch.float8_e4m3fn)
        layer = moe.layer(Backend("cpu", "cpu", "cpu"), format="e4m3", quantize_activations=True)
        layer.x[:, :32] = 0
        wanted = layer.reference().bfloat16()

        assert torch.set_flush_denormal(True)
        for tokens in (1, 17):
            assert (amdkern.mxfp8_gemm(ones[:tokens], ones, least[:tokens], most) == 32).all()
        assert (amdkern.dequantize_mx(large, least, out_dtype=torch.float32) == small).all()
        assert (amdkern.dequantize_mx(*amdkern.quantize_mx(small), out_dtype=torch.float32) == small).all()
        assert torch.equal(layer(), wanted)
        assert not (small / 256).view(torch.int32).any()  # the caller's mode is back
    """
    run_script(script, env={"OMP_NUM_THREADS": 4})


def test_a_forked_child_can_call_after_its_parent_used_threads():
    script = """
        import os, signal, numpy as np, amdkern
        x = np.ones((64, 4096), np.float32)
        amdkern.wvsplitk_gemm(x, x)
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(int(not (amdkern.wvsplitk_gemm(x, x) == 4096).all()))
        assert os.wait()[1] == 0
    """
    run_script(script, env={"OMP_NUM_THREADS": 4})


def test_a_forked_child_can_be_the_first_to_import_amdkern():
    script = """
        import os, signal, torch
        x = torch.ones(64, 4096)
        (x @ x.T).sum(), x.exp()
        array = x.numpy()
        if os.fork() == 0:
            signal.alarm(30)
            import amdkern
            os._exit(int(not (amdkern.wvsplitk_gemm(array, array) == 4096).all()))
        assert os.wait()[1] == 0
        import amdkern
        assert amdkern._C.cpu()[1] > 1
    """
    run_script(script, env={"OMP_NUM_THREADS": 4})


def test_numpy_gets_float32_where_others_get_bfloat16():
    x = np.full((2, 32), 3, np.float16)
    codes, scales = amdkern.quantize_mx(x, "mxfp4")
    values, product = amdkern.dequantize_mx(codes, scales), amdkern.mxfp8_gemm(x, codes, None, scales)
    assert (values.dtype, product.dtype) == (np.float32, np.float32)
    assert (values == 3).all() and (product == 288).all()


def test_a_failed_allocation_writes_nothing_and_leaves_the_library_usable():
    x, out = np.broadcast_to(np.float32(1), (1, 2**50)), np.zeros((1, 1), np.float32)
    with pytest.raises(MemoryError, match="packed activations"):
        wvsplitk_gemm(x, x, out=out)
    assert out == 0
    assert wvsplitk_gemm(x[:, :5], x[:, :5]) == 5
