"""The host's C under AddressSanitizer and UndefinedBehaviorSanitizer."""

import subprocess
from pathlib import Path

import pytest
from amdkern import _C
from support import amd
from support.processes import (
    build_in,
    copy_sources,
    need,
    optimise_host,
    run_suite,
    succeeds,
    with_built_kernels,
)

from buildlib.jobs import locked
from buildlib.tables import ROOT

pytestmark = pytest.mark.long

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv -fno-omit-frame-pointer"


def gcc_library(name):
    path = subprocess.run(
        ["gcc", f"-print-file-name={name}"], capture_output=True, text=True, check=True
    ).stdout.strip()
    return need(Path(path).is_absolute() and path, f"gcc's {name}")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    tree = optimise_host(with_built_kernels(copy_sources(tmp_path_factory.mktemp("sanitized"))), 1)
    target = "gfx942" if "gfx942" in _C.built_targets() else "cpu"
    with locked(ROOT / "build"):  # so that a second test process finds the objects in the cache
        build_in(tree, CC="gcc", CFLAGS=FLAGS, LDFLAGS=FLAGS, AMDKERN_TARGETS=target)
    assert b"__asan_report" in next(tree.glob("python/amdkern/_C*.so")).read_bytes()
    return tree / "python"


@pytest.fixture(scope="module")
def sanitized():
    return {
        # Without libstdc++ from the start, ASan cannot follow the exceptions that torch throws.
        "LD_PRELOAD": f"{gcc_library('libasan.so')} {gcc_library('libstdc++.so.6')}",
        # Python never frees everything, so test_dlpack.py looks for leaks in another way.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0",
    }


def test_the_host_code_is_clean_on_the_cpu(sanitized, package):
    on_cpu = ("tests/ops", "tests/test_cpu.py", "tests/test_dlpack.py", "tests/test_plans.py")
    run_suite(
        *on_cpu,
        "-k",
        "not model_sized and not transformed",
        env={**sanitized, "CUDA_VISIBLE_DEVICES": ""},
        package=package,
    )


def test_the_host_code_is_clean_on_the_lane_model(sanitized, package):
    on_model = {**sanitized, **amd.lane_model("gfx942")}
    # A tiny grid makes the products run in parts. A quantiser has no parts, as any real grid holds it.
    quantisers = [f"tests/ops/test_{name}.py" for name in ("quantize", "quantize_weights", "invariance")]
    others = "tests/ops", *(f"--ignore={each}" for each in quantisers)
    run_suite(*others, env={**on_model, "STANDIN_MAX_GRID": 3}, package=package)
    run_suite(*quantisers, env=on_model, package=package)
    succeeds("-m", "amdkern", "selftest", env=on_model, package=package)
