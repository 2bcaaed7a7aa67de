"""Installed outside the checkout, in each way that a user may."""

import itertools
import os
import re
import shutil
import subprocess
import zipfile

import pytest
from amdkern import _C
from machine_code import MachineCode
from support import amd
from support.processes import (
    copy_sources,
    keep_kernels,
    need,
    optimise_host,
    run_python,
    run_script,
    succeeds,
    with_only,
    write_program,
)
from support.readme import assert_examples_run

from buildlib import tables

FOUR_OPERATIONS = """
import amdkern, numpy, sys
ones = lambda *shape: numpy.ones(shape, "float16")
codes, scales = amdkern.quantize_mx(ones(8, 32), "mxfp4")
routes = ones(1, 2), numpy.array([[1, 0]])
results = (
    amdkern.wvsplitk_gemm(ones(1, 8), ones(2, 8)),
    amdkern.conv2d(ones(1, 2, 4, 4), ones(2, 2, 3, 3)),
    amdkern.mxfp8_gemm(codes, codes, scales, scales, out_dtype="float16"),
    amdkern.moe_gemm(ones(1, 8), ones(2, 8, 8), ones(2, 8, 4), *routes, activation="relu2"),
)
print(*(numpy.unique(each).tolist() for each in results), amdkern.__file__, "torch" in sys.modules)
"""
PIP = "-m", "pip", "--disable-pip-version-check"
OFFLINE = "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"


@pytest.fixture
def tree(tmp_path):
    return copy_sources(tmp_path / "a checkout's name")


def assert_runs(site, env):
    output = run_script(FOUR_OPERATIONS, package=site, cwd=site.parent, env=env)
    assert output == f"[8.0] [18.0] [32.0] [4096.0] {site}/amdkern/__init__.py False\n"


@pytest.mark.long
def test_a_wheel_has_every_target_and_needs_no_compiler(tree, tmp_path):
    targets = {"AMDKERN_TARGETS": ",".join([*amd.TARGETS, *_C.built_targets()])}
    succeeds(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, amd.lending_to_twins(tree), env=targets)
    (wheel,) = tmp_path.glob("amdkern-*-cp310-abi3-*.whl")
    assert wheel.stat().st_size < 40e6
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(wheel).namelist()}
    assert {"_C.pyi", "py.typed", "LICENSE", "miopen.py"} <= names

    site, bare = tmp_path / "site", with_only(tmp_path)
    succeeds(*PIP, "install", *OFFLINE, "--target", site, wheel, env=bare)
    assert_runs(site, bare)
    assert_runs(site, {**amd.lane_model("gfx942"), **bare})
    assert_examples_run(tmp_path, package=site, cwd=tmp_path, env=bare)
    info = succeeds(site / "bin" / "amdkern", "info", package=site, env=bare)
    assert set(amd.TARGETS) <= set(re.split(r"[\s,]+", info))
    plugins = "import importlib.metadata as m; print(m.entry_points(group='vllm.general_plugins'))"
    assert "amdkern._vllm.plugin:register" in run_script(plugins, package=site)


C_TOOLS = "gcc", "cc", "as", "ld", f"{os.uname().machine}-linux-gnu-gcc"


@pytest.mark.long
def test_an_sdist_installs_for_the_cpu_alone_on_request_and_with_no_cache(tree, tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    bare = with_only(tmp_path, *C_TOOLS) | {"AMDKERN_TARGETS": "cpu", "AMDKERN_BUILD_CACHE": ""}
    bare |= {"HOME": home, "XDG_CACHE_HOME": home}
    optimise_host(tree, 0)
    run_script(f"from buildlib import backend; backend.build_sdist({str(tmp_path)!r})", cwd=tree, env=bare)
    succeeds(*PIP, "install", *OFFLINE, "--target", site, *tmp_path.glob("*.tar.gz"), env=bare)
    assert_runs(site, bare)
    assert not home.exists()
    on_gpu = run_python("-c", FOUR_OPERATIONS, package=site, env=amd.lane_model("gfx942"))
    assert "built without its target, gfx942: reinstall it with AMDKERN_TARGETS=gfx942" in on_gpu.stdout


@pytest.mark.long
def test_pip_brings_a_tested_compiler_where_there_is_only_a_hipcc_that_fails(tree, tmp_path):
    """Its kernels are those of the system's clang, instruction for instruction."""
    targets, kernels = ("gfx942", "gfx1100", "gfx1250"), (amd.MATRIX, amd.DENSE)
    wheels = tables.ROOT / "build/wheels"
    need(list(wheels.glob("ziglang-*")), "the build's requirements in build/wheels, from `make test`")
    site, bare = (
        tmp_path / "site",
        with_only(tmp_path, "env", *C_TOOLS) | {"AMDKERN_TARGETS": ",".join(targets)},
    )
    write_program(bare["PATH"] / "hipcc", "echo \"No module named 'rocm_sdk_core'\" >&2; exit 1")
    isolated = "--no-index", "--find-links", wheels, "--no-cache-dir"
    succeeds(*PIP, "install", *isolated, "--target", site, keep_kernels(tree, "|".join(kernels)), env=bare)
    assert f"{', '.join(targets)} (by zig (clang 22.1.8))" in succeeds("-m", "amdkern", "info", package=site)
    for target, kernel in itertools.product(targets, kernels):
        amd.need_built(target)
        ours, zigs = (
            MachineCode.read(root / f"build/kernels/{target}/{kernel}.hsaco") for root in (tables.ROOT, tree)
        )
        assert zigs == ours


def test_make_leaves_the_command_in_the_environment():
    command = need(shutil.which("amdkern", path=tables.ROOT / ".venv/bin"), "the .venv that `make` sets up")
    assert (
        "Built targets"
        in subprocess.run([command, "info"], cwd="/", capture_output=True, text=True, check=True).stdout
    )


def test_a_git_url_installs(tmp_path):
    git, tree = need(shutil.which("git"), "git"), copy_sources(tmp_path / "repository")
    shutil.copy(tables.ROOT / ".gitignore", tree)
    for command in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test -c commit.gpgsign=false commit -m sources",
    ):
        subprocess.run([git, *command.split()], cwd=tree, check=True, capture_output=True)
    site, bare = tmp_path / "site", with_only(tmp_path, "git", "sh", *C_TOOLS) | {"AMDKERN_TARGETS": "cpu"}
    succeeds(*PIP, "install", *OFFLINE, "--target", site, f"git+{tree.as_uri()}", env=bare)
    assert_runs(site, bare)
    assert_examples_run(tmp_path, package=site, cwd=tmp_path, env=bare | {"CUDA_VISIBLE_DEVICES": ""})


def test_importing_is_quick_and_brings_no_framework():
    script = """
        import sys, time
        start = time.process_time()
        import amdkern
        print(time.process_time() - start, {"torch", "numpy", "cupy", "vllm"} & set(sys.modules))
    """
    runs = [run_script(script).split() for _ in range(3)]
    assert min(float(seconds) for seconds, _ in runs) < 0.1
    assert {frameworks for _, frameworks in runs} == {"set()"}
