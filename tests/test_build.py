"""The build: its choice of targets and compilers, hipcc, and a second time."""

import itertools
import os
import sys

import pytest
from machine_code import MachineCode
from support import amd
from support.processes import (
    build_in,
    copy_sources,
    keep_kernels,
    plant,
    run_python,
    run_script,
    with_only,
    write_program,
)

from buildlib import native

KERNELS = amd.LANES, amd.DENSE, "conv_pointwise_128x64_fp16", "scaled_stream_mx8_16x32"
BUILD_KERNELS = "from buildlib import code_objects; code_objects.build()"
TARGETS = "from buildlib import selection; print([target.name for target in selection.targets()])"
CHOICES = "from buildlib import selection; print({t.name: str(c) for t, c in selection.choose().items()})"


@pytest.fixture
def tree(tmp_path):
    return keep_kernels(copy_sources(tmp_path / "a checkout's name"), "|".join(KERNELS))


def test_an_unknown_target_stops_the_build(tree):
    done = run_python("setup.py", "build_ext", cwd=tree, env={"AMDKERN_TARGETS": "gfx942,gfx1030"})
    assert done.returncode != 0
    assert (
        "AMDKERN_TARGETS names gfx1030, but the targets are all, distinct, native, cpu, gfx90a" in done.stdout
    )


def test_a_second_build_compiles_only_what_changed(tree):
    amd.clang()

    def build():
        build_in(tree, AMDKERN_TARGETS="gfx942,gfx1201")
        outputs = [*tree.glob("build/kernels/gfx*/*.hsaco"), *tree.glob("build/lib*/amdkern/*.so")]
        return {(path.parent.name, path.name): path.stat().st_mtime_ns for path in outputs}

    first = build()
    assert build() == first
    plant(tree / "kernels/arch/amd/gfx12.h", "ACC_RUN = 4", "ACC_RUN = 2")
    assert {folder for (folder, name), time in build().items() if time != first[folder, name]} == {
        "gfx1201",
        "amdkern",
    }


@pytest.mark.long
@pytest.mark.parametrize(
    ("targets", "kernels"),
    [(list(amd.TARGETS), KERNELS[:2]), (["gfx950", "gfx1201", "gfx1250"], KERNELS[2:])],
    ids=["every target", "larger kernels"],
)
def test_hipcc_builds_what_clang_does(tmp_path, targets, kernels):
    tree = keep_kernels(copy_sources(tmp_path / "a checkout's name"), "|".join(kernels))
    env = amd.hipcc_with_current_clang(tmp_path / "clang")
    log = run_script(BUILD_KERNELS, cwd=tree, env={"AMDKERN_TARGETS": ",".join(targets), **env})
    assert log.count("with hipcc") == len(targets)
    for target, kernel in itertools.product(targets, kernels):
        ours = MachineCode.read(amd.code_object(target, kernel, tmp_path))
        hipccs = MachineCode.read(tree / f"build/kernels/{target}/{kernel}.hsaco")
        assert hipccs.loop == ours.loop != []


def choices(tree, **env):
    return run_python("-c", CHOICES, cwd=tree, env=env).stdout


def posing_as(folder, version):
    """A hipcc that builds well, but is another release of clang."""
    clang = amd.clang().path
    script = f"""
        case "$*" in *--version*) echo "{version}"; {clang} --version | grep InstalledDir; exit;; esac
        shift # --genco
        exec {clang} --offload-device-only "$@"
    """
    return {"PATH": f"{write_program(folder / 'bin/hipcc', script).parent}:{os.environ['PATH']}"}


@pytest.mark.parametrize(
    "version", ["AMD clang version 19.0.0git", "AMD clang version 22.1.8", "clang version 23.1.0"]
)
def test_an_untested_compiler_is_passed_over_although_it_builds(tree, tmp_path, version):
    log = choices(tree, AMDKERN_TARGETS="gfx90a", **posing_as(tmp_path, version))
    assert f"hipcc ({version.replace(' version', '')}), an untested compiler, which AMDKERN_COMPILER" in log
    assert log.endswith("{'gfx90a': 'clang 22.1.8'}\n")


def test_an_untested_compiler_is_used_on_request_and_info_and_selftest_say_so(tree, tmp_path):
    env = posing_as(tmp_path, "clang version 23.1.0")
    build_in(tree, AMDKERN_TARGETS="gfx942,gfx1250", AMDKERN_COMPILER="hipcc", **env)
    for command in ("info", "selftest"):
        report = run_python(
            "-m", "amdkern", command, package=tree / "python", env=amd.lane_model("gfx942")
        ).stdout
        assert "gfx942, gfx1250 (by hipcc (clang 23.1.0), an untested compiler)" in report


def test_a_compiler_that_was_asked_for_is_never_replaced(tree, tmp_path):
    broken = write_program(tmp_path / "hipcc", "echo 'error: no ROCm here' >&2; exit 1")
    assert "cannot build gfx90a: error: no ROCm here" in choices(tree, AMDKERN_COMPILER=broken)
    assert "'clang-99', but there is no such program" in choices(tree, AMDKERN_COMPILER="clang-99")


def test_the_hipcc_of_rocm_from_pip_finds_its_package_under_pips_isolation(tree, tmp_path):
    """pip hides the environment's packages from the build, through a sitecustomize on PYTHONPATH."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['numpy'] = None")
    inner = posing_as(tmp_path, "AMD clang version 22.0.0git")["PATH"].partition(":")[0]
    launch = f"import numpy, os, sys; os.execv('{inner}/hipcc', sys.argv)"
    hipcc = write_program(tmp_path / "rocm/hipcc", f'exec {sys.executable} -c "{launch}" "$@"')
    log = choices(tree, AMDKERN_TARGETS="gfx942", AMDKERN_COMPILER=hipcc, PYTHONPATH=tmp_path)
    assert log.endswith("{'gfx942': 'hipcc (AMD clang 22.0.0git), an untested compiler'}\n")


def test_with_no_tested_compiler_the_build_stops_unless_it_is_for_the_cpu(tree, tmp_path):
    script = f"import sys; sys.modules['ziglang'] = None; {CHOICES}"
    bare = with_only(tmp_path)
    done = run_python("-c", script, cwd=tree, env=bare)
    assert done.returncode == 1
    assert (
        "no tested compiler builds gfx90a. Install clang 22.1.8 and its lld, or `pip install ziglang"
        in done.stdout
    )
    assert run_script(script, cwd=tree, env={**bare, "AMDKERN_TARGETS": "cpu"}) == "{}\n"


def test_an_untested_nvcc_is_used_only_if_its_target_is_named(tree, tmp_path):
    bare = with_only(tmp_path)
    write_program(bare["PATH"] / "nvcc", "echo 'Cuda compilation tools, release 12.1, V12.1.105'")
    assert run_script(TARGETS, cwd=tree, env=bare).endswith(f"to build with it\n{list(amd.TARGETS)}\n")
    assert run_script(TARGETS, cwd=tree, env={**bare, "AMDKERN_TARGETS": "sm_90a"}) == "['sm_90a']\n"
    write_program(bare["PATH"] / "nvcc", "echo 'Cuda compilation tools, release 13.0, V13.0.88'")
    assert run_script(TARGETS, cwd=tree, env=bare) == f"{[*amd.TARGETS, 'sm_90a']}\n"


@pytest.mark.parametrize(
    ("asked", "targets"),
    [
        ("all", list(amd.TARGETS)),
        ("distinct", amd.ORIGINALS),
        ("distinct,native", [*amd.ORIGINALS, "gfx12-generic"]),
    ],
)
def test_distinct_leaves_out_the_twins_that_no_gpu_here_needs(tree, tmp_path, asked, targets):
    env = amd.lane_model("gfx942") | with_only(tmp_path) | {"STANDIN_CHIPS": "gfx1200"}
    assert run_script(TARGETS, cwd=tree, env={**env, "AMDKERN_TARGETS": asked}) == f"{targets}\n"


@pytest.mark.parametrize(
    ("chips", "targets", "remark"),
    [
        ("gfx942 gfx942", ["gfx942"], ""),
        (
            "gfx1102 gfx1036 gfx1201",
            ["gfx1201", "gfx11-generic"],
            "a gfx1036, which amdkern has no kernels for",
        ),
        ("", [], "building for the CPU alone"),
    ],
)
def test_native_builds_for_the_gpus_that_are_there(tree, tmp_path, chips, targets, remark):
    env = {
        **amd.lane_model("gfx942"),
        **with_only(tmp_path),
        "STANDIN_CHIPS": chips,
        "AMDKERN_TARGETS": "native",
    }
    log = run_script(TARGETS, cwd=tree, env=env)
    assert log.endswith(f"{targets}\n")
    assert remark in log


@pytest.mark.parametrize(
    ("override", "chips"), [("", ["gfx90a", "gfx1103", "sm_90"]), ("11.0.0", ["gfx1100", "sm_90"])]
)
def test_the_drivers_name_the_chips(tmp_path, monkeypatch, override, chips):
    for node, version in enumerate((0, 90010, 110003, 90010)):  # the first is the CPU
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(
            f"simd_count 4\ngfx_target_version {version}\nvendor_id 1\n"
        )
    monkeypatch.setattr(native, "KFD_NODES", tmp_path)
    monkeypatch.delenv("AMDKERN_HIP_LIBRARY", raising=False)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", override)
    monkeypatch.setenv("PATH", str(write_program(tmp_path / "bin/nvidia-smi", "echo 9.0; echo 9.0").parent))
    assert native.chips() == chips
