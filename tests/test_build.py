"""The build: with no GPU compiler, with hipcc, and a second time."""

import shutil

import pytest
from support import amd
from support.processes import (
    build_in,
    copy_sources,
    keep_tiles,
    plant,
    run_python,
    run_script,
    run_suite,
)

BUILT_TARGETS = "import amdkern; print(amdkern._C.built_targets())"


@pytest.fixture
def tree(tmp_path):
    return keep_tiles(copy_sources(tmp_path / "a checkout's name"), 128)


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


def test_hipcc_builds_every_amd_target(tree, tmp_path):
    env = amd.hipcc_with_current_clang(tmp_path / "clang")
    log = build_in(tree, AMDKERN_TARGETS=",".join(amd.TARGETS), **env)
    assert log.count("with hipcc") == len(amd.TARGETS)
    run_suite(
        "tests/ops/test_known_faults.py",
        "-k",
        "not convolution",
        env=amd.lane_model("gfx950"),
        package=tree / "python",
    )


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
