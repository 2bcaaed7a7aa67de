"""`amdkern selftest --stress`, and that it catches what one small run does not."""

import re

import pytest
from support import amd
from support.processes import run_python, run_script

from buildlib import tables

ONE_UNIT = {"STANDIN_UNITS": 1}


def test_each_kind_of_kernel_passes_on_a_larger_grid():
    """Of each source and product, the kernel with the smallest tile."""
    kernels = sorted(
        tables.kernels(amd.TARGETS["gfx942"]), key=lambda each: -int(each.constants.get("TILE_M", 0))
    )
    chosen = {(each.source, each.constants.get("PRODUCT")): each.name for each in kernels}.values()
    script = f"""
        from amdkern import _C
        for kernel in {list(chosen)}:
            once, stressed = (_C.selftest("hip", 0, kernel, runs) for runs in (0, 2))
            assert stressed[1:] == (0, ""), (kernel, stressed)
            assert stressed[0] > 2 * once[0], kernel
    """
    run_script(script, env=amd.lane_model("gfx942") | ONE_UNIT)


@pytest.mark.parametrize(
    ("when", "symptom"),
    [
        ("group_y() == 30", r"WRONG: .* N=131 K=\d+: out\[0, 120\] is \S+, not \S+\n"),
        ("++threads == 25000", r"WRONG: 1 of .* as in the first run; this is run 2\n"),
    ],
    ids=["in a far workgroup", "once in a while"],
)
def test_a_fault_that_passes_the_selftest_fails_under_stress(tmp_path, when, symptom):
    # The second adds 0.05, which is within what the CPU's result allows.
    byte = "0x3D" if "threads" in when else "0x40"
    fault = (
        f"WaveAccumulators acc; static int threads; __builtin_memset(&acc, {when} ? {byte} : 0, sizeof acc);"
    )
    model = amd.lane_model_with(
        tmp_path, "gfx942", amd.LANES, "wvsplitk/stream.h", "WaveAccumulators acc = {0};", fault
    )
    plain, stressed = (
        run_python("-m", "amdkern", "selftest", *more, env=amd.on_library(model)).stdout
        for more in ((), ("--stress", "3"))
    )
    assert re.search(f"{amd.LANES} +ok", plain)
    assert re.search(f"{amd.LANES} +{symptom}", stressed), stressed


@pytest.mark.parametrize("runs", ["1", "-3", "many", "99999999999"])
def test_a_count_of_runs_that_compares_nothing_is_refused(runs):
    done = run_python("-m", "amdkern", "selftest", f"--stress={runs}")
    assert (done.returncode, "no count of runs" in done.stdout) == (2, True)
