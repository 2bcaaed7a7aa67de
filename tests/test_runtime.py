"""Finding a runtime and a chip, and surviving their failures. The lane model plays the runtime."""

import shutil
import subprocess
import textwrap

import pytest
from support import amd
from support.processes import run_python, run_script, succeeds

from buildlib import tables

PRELUDE = """
import ctypes, os, re
import numpy as np, pytest
import amdkern
from support.foreign import ROCM, Exchanging, Foreign

x = np.ones((2, 16), np.float16)

def call(device=None, **options):
    out = np.full((2, 2), np.nan, np.float16)
    operand, target = (x, out) if device is None else (Foreign(t, device=(ROCM, device)) for t in (x, out))
    try:
        amdkern.wvsplitk_gemm(operand, operand, out=target, **options)
    except Exception:
        assert np.isnan(out).all()
        raise
    assert (out == 16).all()
    return operand

def fails(text, device=None, kind=RuntimeError):
    with pytest.raises(kind, match=text):
        call(device)

def model():
    return ctypes.CDLL(os.environ["MODEL"])
"""


def check(script, target="gfx942", package=None, **env):
    """CPU tensors stay on the CPU here. Others claim to be on a ROCm device, and reach the model."""
    library = amd.lane_model(target)["AMDKERN_HIP_LIBRARY"]
    env = {"AMDKERN_HIP_LIBRARY": library, "MODEL": library, **env}
    return run_script(PRELUDE + textwrap.dedent(script), env=env, package=package)


@pytest.mark.parametrize(
    ("chip", "target", "gates"),
    [
        ("gfx90a", "gfx90a", ["on_gfx9"]),
        ("gfx942", "gfx942", ["on_gfx9"]),
        ("gfx950", "gfx950", ["on_gfx9", "on_gfx950"]),
        ("gfx1100", "gfx1100", ["on_gfx11"]),
        ("gfx1102", "gfx11-generic", ["on_gfx11"]),
        ("gfx1151", "gfx1151", ["on_gfx11"]),
        ("gfx1200", "gfx12-generic", ["on_gfx12"]),
        ("gfx1201", "gfx1201", ["on_gfx12"]),
        ("gfx1250", "gfx1250", ["on_gfx1250"]),
    ],
)
def test_a_chip_gets_its_target_and_its_gates(chip, target, gates, package_with_twins):
    script = f"""
        assert (amdkern.device_info().chip, amdkern.device_info().target) == ({chip!r}, {target!r})
        gates = [name for name in amdkern.__all__ if name.startswith("on_")]
        assert [name for name in gates if getattr(amdkern, name)()] == {gates}
        call(0)
    """
    check(script, target, package_with_twins, STANDIN_CHIPS=chip)


@pytest.mark.parametrize("chip", ["gfx1030", "gfx906", "gfx9", "gfx12500"])
def test_an_unsupported_chip_is_named_and_spares_the_others(chip):
    script = f"""
        fails("hip:0 is a {chip}, which amdkern does not support; its targets are gfx90a", 0)
        assert amdkern.device_info().target is None and not amdkern.on_gfx9() and amdkern.on_gfx9(1)
        call(1), call()
    """
    check(script, STANDIN_CHIPS=f"{chip} gfx942")


def test_a_gfx1250_that_calls_itself_strict_is_told_what_to_set():
    check('fails("gfx1250-strict, .* set HSA_DISABLE_GFX12_STRICT=1", 0)', STANDIN_CHIPS="gfx1250-strict")


def test_the_first_gfx1250_never_gets_a_multicast():
    script = """
        import torch
        from amdkern._api import report
        a, scale = amdkern.quantize_mx(torch.ones(8, 128))
        with pytest.raises(ValueError, match="must be one of"):
            amdkern.mxfp8_gemm(a, a, scale, scale, variant="e4m3_e4m3_multicast_256x256")
        report._test_kernel(amdkern.device_info(), "scaled_e4m3_e4m3_multicast_256x256")
    """
    assert "skipped: this revision" in check(
        script, "gfx1250", STANDIN_REVISION=0, AMDKERN_HOST_TENSORS="hip"
    )


def test_a_layer_on_an_unsupported_chip_goes_to_torch():
    script = """
        import torch
        layer, x = amdkern.nn.Linear(8, 8).bfloat16().requires_grad_(False), torch.ones(8).bfloat16()
        assert torch.equal(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
        assert layer.calls == {"amdkern has no kernels for gfx1030": 1}
    """
    check(script, STANDIN_CHIPS="gfx1030", AMDKERN_HOST_TENSORS="hip")


def test_a_missing_runtime_is_named_and_looked_for_again():
    script = """
        fails("AMDKERN_HIP_LIBRARY does not open: /nowhere/libamdhip64.so", 0)
        assert not amdkern.on_gfx9()
        call()
        os.environ["AMDKERN_HIP_LIBRARY"] = os.environ["MODEL"]
        call(0)
        assert amdkern.on_gfx9()
    """
    check(script, AMDKERN_HIP_LIBRARY="/nowhere/libamdhip64.so")


def test_a_runtime_from_before_rocm_6_is_too_old(tmp_path):
    library = tmp_path / "libamdhip64.so"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", library], input=b"int hipGetDeviceProperties;", check=True
    )
    check(
        'fails("lacks hipGetDevicePropertiesR0600, so it is too old .* ROCm 6.0", 0); call()',
        AMDKERN_HIP_LIBRARY=library,
    )


def test_a_generic_target_needs_a_runtime_that_loads_it(package_with_twins):
    script = 'fails("gfx1102, whose kernels .* need ROCm 6.4 or newer, but .* is 6.3.42134", 0); call(1)'
    check(script, package=package_with_twins, STANDIN_CHIPS="gfx1102 gfx942", STANDIN_VERSION=60342134)


def test_a_runtime_with_no_device():
    check(
        'fails("finds no usable device: no ROCm-capable", 0); assert not amdkern.on_gfx9(); call()',
        STANDIN_CHIPS="",
    )


def test_the_runtime_that_is_already_mapped_is_the_one_used():
    check(
        'model(); call(0); assert amdkern._C.runtime("hip")[0] == os.environ["MODEL"]', AMDKERN_HIP_LIBRARY=""
    )


@pytest.mark.parametrize(
    ("function", "text"),
    [
        ("hipModuleLoadData", "loading wvsplitk_.* on hip:1 failed: out of memory"),
        ("hipModuleLaunchKernel", "launching wvsplitk_.* on hip:1 failed: unspecified launch failure"),
    ],
)
def test_a_drivers_failure_leaves_everything_usable(function, text):
    script = f"""
        fails({text!r}, 1)
        current = ctypes.c_int(-1)
        model().hipGetDevice(ctypes.byref(current))
        assert (current.value, model().hipGetLastError()) == (0, 0)
        del os.environ["STANDIN_FAIL"]
        call(1)
    """
    check(script, STANDIN_FAIL=function, STANDIN_CHIPS="gfx942 gfx942")


def test_a_failed_allocation_is_reported_by_the_selftest():
    done = run_python(
        "-m", "amdkern", "selftest", env={**amd.lane_model("gfx942"), "STANDIN_FAIL": "hipMalloc"}
    )
    assert done.returncode == 1
    assert "FAILED: allocating memory on hip:0 failed: out of memory" in done.stdout


def test_a_call_runs_on_its_tensors_device_and_stream():
    script = """
        hip, current = model(), ctypes.c_int()
        for selected, wanted in [(0, 1), (1, 0), (1, 1), (0, 0)]:
            hip.hipSetDevice(selected)
            assert call(wanted, stream=0x1230).stream == 0x1230
            hip.hipGetDevice(ctypes.byref(current))
            assert (ctypes.c_int.in_dll(hip, "model_last_device").value, current.value) == (wanted, selected)
            assert ctypes.c_void_p.in_dll(hip, "model_last_stream").value == 0x1230
        fails("there is no device hip:2", 2, ValueError)
        fails("there is no device hip:-1", -1, ValueError)
    """
    check(script, STANDIN_CHIPS="gfx942 gfx942")


def test_the_first_arguments_library_chooses_the_stream_and_others_are_told():
    check("""
        own, other = Exchanging(x, device=(ROCM, 0)), Foreign(x, device=(ROCM, 0))
        result = amdkern.wvsplitk_gemm(own, other)
        assert (result.owner == 16).all() and result.device == (ROCM, 0)
        assert ctypes.c_void_p.in_dll(model(), "model_last_stream").value == Exchanging.CURRENT_STREAM
        assert (own.stream, other.stream) == (None, Exchanging.CURRENT_STREAM)
        amdkern.wvsplitk_gemm(other, own, out=result)
        assert (own.stream, result.stream) == (0, 0)
    """)


def test_eight_threads_may_race_to_make_the_first_call():
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        start = threading.Barrier(8)
        def work(index):
            start.wait()
            return [call(index % 2) for _ in range(20)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        assert [sum(amdkern._C.launch_counts("hip", device).values()) for device in (0, 1)] == [80, 80]
    """
    check(script, STANDIN_CHIPS="gfx942 gfx942")


def test_import_and_cpu_calls_open_no_runtime_and_no_torch():
    check("""
        import sys
        call()
        assert "libamdhip64" not in open("/proc/self/maps").read() and "torch" not in sys.modules
    """)


def test_a_rocm_torch_is_imported_before_any_runtime_is_opened(tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/lib/libtorch_hip.so").touch()
    (tmp_path / "torch/__init__.py").write_text("import ctypes, os; ctypes.CDLL(os.environ['MODEL'])")
    check(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); assert amdkern.on_gfx9()", AMDKERN_HIP_LIBRARY=""
    )


def test_the_runtime_of_rocm_from_pip_is_found(tmp_path):
    library = tmp_path / "_rocm_sdk_core/lib/libamdhip64.so.7"
    library.parent.mkdir(parents=True)
    (library.parent.parent / "__init__.py").touch()
    shutil.copy(amd.lane_model("gfx942")["AMDKERN_HIP_LIBRARY"], library)
    script = PRELUDE + "call(0); print(amdkern._C.runtime('hip')[0])"
    assert run_script(f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + script) == f"{library}\n"


def test_a_bad_setting_is_named():
    check(
        """fails("AMDKERN_HOST_TENSORS is 'gpu', but must be 'hip'", kind=ValueError)""",
        AMDKERN_HOST_TENSORS="gpu",
    )


def test_info_and_selftest_describe_the_machine():
    env = {**amd.lane_model("gfx950"), "STANDIN_CHIPS": "gfx1030 gfx950"}
    info = succeeds("-m", "amdkern", "info", env=env)
    assert f"hip: 7.0.0 at {env['AMDKERN_HIP_LIBRARY']}" in info
    assert "hip:0: lane model, gfx1030, 4 compute units, not served" in info
    assert "hip:1: lane model, gfx950, 4 compute units, served by gfx950" in info
    report = succeeds("-m", "amdkern", "selftest", "--device", "1", env=env)
    assert report.startswith(info)
    assert f"selftest: {len(tables.kernels(amd.TARGETS['gfx950']))} passed, 0 failed" in report


def test_a_selftest_with_nothing_to_test_does_not_pass():
    done = run_python("-m", "amdkern", "selftest", "--device", "99")
    assert done.returncode == 2
    assert "Nothing was tested" in done.stdout


def test_each_plan_and_each_fallback_is_logged_once():
    script = """
        import torch, amdkern
        for tokens in (1, 1, 40, 50):
            amdkern.linear(torch.ones(tokens, 8), torch.ones(3, 8))
    """
    plan, fallback = (
        line for line in run_script(script, env={"AMDKERN_LOG": 1}).splitlines() if line.startswith("amdkern")
    )
    assert plan.startswith("amdkern: wvsplitk_gemm float32 T=1 N=3 K=8 on cpu: variant ")
    assert fallback == "amdkern: linear goes to torch: more than 16 tokens"
    assert "amdkern" not in run_script(script)


def test_disable_sends_layers_back_to_torch():
    script = """
        import torch, amdkern
        layer = amdkern.nn.Linear(8, 8).requires_grad_(False)
        layer(torch.ones(8))
        assert layer.calls == {"AMDKERN_DISABLE is set": 1}
    """
    run_script(script, env={"AMDKERN_DISABLE": 1})
