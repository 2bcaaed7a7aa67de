"""The AMD kernels on the lane model, and proof that the model catches what it claims to."""

import re

import pytest
from support import amd
from support.processes import run_python, run_suite, succeeds

from buildlib import tables
from buildlib.jobs import CompileError


@pytest.mark.long
@pytest.mark.parametrize("target", amd.ORIGINALS)
def test_the_suite_passes_and_launches_every_kernel(target):
    run_suite(env={**amd.lane_model(target), "CHECK_COVERAGE": target})


@pytest.mark.parametrize(("target", "twin"), amd.TWINS.items())
def test_a_twin_has_the_same_kernels_and_passes_the_selftest(target, twin, package_with_twins):
    own, others = (
        [(each.name, each.flags) for each in tables.kernels(amd.TARGETS[name])] for name in (target, twin)
    )
    assert own == others
    for path in tables.KERNELS.glob("**/*.[ch]"):
        assert not re.search(r"__gfx(11|120|12_)", path.read_text()), path
    report = succeeds("-m", "amdkern", "selftest", env=amd.lane_model(target), package=package_with_twins)
    assert f"served by {target}" in report
    assert f"{len(own)} passed, 0 failed" in report


def test_a_kernel_that_is_never_launched_fails_the_suite():
    env = {**amd.lane_model("gfx942"), "CHECK_COVERAGE": "gfx942"}
    done = run_python(
        "-m", "pytest", "-q", "tests/ops/test_known_faults.py", "-k", "no_path_loses_the_bias", env=env
    )
    assert done.returncode != 0
    assert re.search("no test launched .*wvsplitk_lanes_t1_fp16", done.stdout)


@pytest.mark.long
@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_grids_are_split_where_the_device_limits_them(target):
    run_suite(
        *(f"tests/ops/test_{name}.py" for name in ("wvsplitk", "dense", "conv", "scaled")),
        env={**amd.lane_model(target), "STANDIN_MAX_GRID": 2, "STANDIN_UNITS": 1},
    )


FAULTS = {
    **{
        name: (*fault, "LDS race" if "barrier" in name or "wait" in name else "WRONG")
        for name, fault in amd.PLANTED.items()
    },
    "unequal WMMA halves": (
        "gfx1151",
        amd.MATRIX,
        "arch/amd/gfx11.h",
        "join_pieces(other, own)",
        "join_pieces(own, other)",
        "WMMA operands differ",
    ),
    "a multicast that may overwrite what a peer reads": (
        "gfx1250",
        "scaled_e4m3_e4m3_multicast_256x256",
        "tile/amd/feed_tdm.h",
        "if (CLUSTER > 1) cluster_barrier(feed->wave);",
        "",
        "no cluster barrier",
    ),
    "no barrier before a refill that starts first": (
        "gfx950",
        "dense_tile_128x128_bf16",
        "tile/amd/feed_lds.h",
        "copy_barrier(); // no wave needs",
        "{} //",
        "LDS race",
    ),
    "a split barrier signalled too soon": (
        "gfx1250",
        amd.MX,
        "tile/amd/loop_hold_b.h",
        "strip == STRIPS - 2 && !ACQUIRES_LATE",
        "strip == 0 && !ACQUIRES_LATE",
        "LDS race",
    ),
    "no range check": (
        "gfx1201",
        amd.MATRIX,
        "arch/amd/amd.h",
        "0x31004000, CACHE_NON_TEMPORAL = 1",
        "0x21004000, CACHE_NON_TEMPORAL = 1",
        "range-checked",
    ),
    "LDS that nobody wrote": (
        "gfx1250",
        amd.LANES,
        "wvsplitk/stream.h",
        "THREADS <= STAGED_PIECES || thread_id() < STAGED_PIECES",
        "thread_id() > 0",
        "is -?nan",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, tmp_path):
    *edit, symptom = FAULTS[fault]
    done = run_python(*amd.selftest_of(edit[1]), env=amd.on_library(amd.lane_model_with(tmp_path, *edit)))
    assert re.search(symptom, done.stdout), done.stdout


def test_the_selftest_fails_as_a_whole_if_one_kernel_does(tmp_path):
    model = amd.lane_model_with(tmp_path, *amd.PLANTED["half a DPP reduction"])
    done = run_python("-m", "amdkern", "selftest", env=amd.on_library(model))
    assert (done.returncode, done.stdout.count("WRONG")) == (1, 1), done.stdout


def test_a_kernel_that_would_overflow_a_lanes_stack_is_refused(tmp_path):
    large = "WaveAccumulators acc = {0}; volatile int a[8192]; a[lane_id()] = 1;"
    with pytest.raises(CompileError, match="stack frame size"):
        amd.lane_model_with(
            tmp_path, "gfx942", amd.LANES, "wvsplitk/stream.h", "WaveAccumulators acc = {0};", large
        )
