"""The build: with hipcc, and a second time."""

import itertools
import shutil

import pytest
from machine_code import MachineCode
from support import amd
from support.processes import (
    build_in,
    copy_sources,
    keep_kernels,
    optimise_host,
    plant,
    run_python,
    run_script,
)

from buildlib.tables import ROOT

KERNELS = amd.LANES, amd.DENSE, "conv_pointwise_128x64_fp16", "scaled_stream_mx8_16x32"
BUILD_KERNELS = "from buildlib import code_objects; code_objects.build()"
BUILT_TARGETS = "import amdkern; print(amdkern._C.built_targets())"


@pytest.fixture
def tree(tmp_path):
    return optimise_host(keep_kernels(copy_sources(tmp_path / "a checkout's name"), "|".join(KERNELS)), 0)


def test_an_unknown_target_stops_the_build(tree):
    done = run_python("setup.py", "build_ext", cwd=tree, env={"AMDKERN_TARGETS": "gfx942,gfx1030"})
    assert done.returncode != 0
    assert "AMDKERN_TARGETS names gfx1030, but the targets are cpu, gfx90a" in done.stdout


def test_a_second_build_compiles_only_what_changed(tree):
    amd.clang()

    def build():
        build_in(tree, AMDKERN_TARGETS="gfx942,gfx1201")
        outputs = [*tree.glob("build/kernels/gfx*/*.hsaco"), *tree.glob("build/lib*/amdkern/*.so")]
        return {(path.parent.name, path.name): path.stat().st_mtime_ns for path in outputs}

    first = build()
    assert build() == first
    plant(tree / "kernels/arch/gfx12.h", "CACHE_NON_TEMPORAL = 1", "CACHE_NON_TEMPORAL = 0")
    assert {folder for (folder, name), time in build().items() if time != first[folder, name]} == {
        "gfx1201",
        "amdkern",
    }


def test_hipcc_builds_what_clang_does_for_every_amd_target(tree, tmp_path):
    env = amd.hipcc_with_current_clang(tmp_path / "clang")
    log = run_script(BUILD_KERNELS, cwd=tree, env={"AMDKERN_TARGETS": ",".join(amd.TARGETS), **env})
    assert log.count("with hipcc") == len(amd.TARGETS)
    for target, kernel in itertools.product(amd.TARGETS, KERNELS):
        ours, hipccs = (
            MachineCode.read(root / f"build/kernels/{target}/{kernel}.hsaco") for root in (ROOT, tree)
        )
        assert hipccs.loop == ours.loop != []


def test_a_hipcc_that_is_too_old_is_passed_over(tree, tmp_path):
    env = amd.hipcc_with_current_clang(tmp_path / "clang")
    old = amd.need(shutil.which("clang++-15"), "clang 15, as Debian 12's hipcc brings")
    for link in env["HIP_CLANG_PATH"].iterdir():
        link.unlink()
        link.symlink_to(old)
    log = build_in(tree, AMDKERN_TARGETS="gfx90a", **env)
    assert "hipcc, clang 15." in log
    assert "which cannot build gfx90a" in log
    assert run_script(BUILT_TARGETS, package=tree / "python") == f"{{'gfx90a': '{amd.clang().version}'}}\n"
