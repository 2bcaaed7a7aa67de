"""Installed outside the checkout, in each way that a user may."""

import os
import re
import shutil
import subprocess
import zipfile

import pytest
from support import amd
from support.processes import (
    copy_sources,
    need,
    optimise_host,
    run_python,
    run_script,
    succeeds,
    with_built_kernels,
)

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
    return optimise_host(copy_sources(tmp_path / "a checkout's name"), 0)


def with_only(folder, *tools):
    """An environment that has no GPU compiler."""
    (folder / "bin").mkdir()
    for path in filter(None, map(shutil.which, tools)):
        (folder / "bin" / os.path.basename(path)).symlink_to(path)
    return {"PATH": folder / "bin", "ROCM_PATH": folder, "CUDA_HOME": folder}


def assert_runs(site, env):
    output = run_script(FOUR_OPERATIONS, package=site, cwd=site.parent, env=env)
    assert output == f"[8.0] [18.0] [32.0] [4096.0] {site}/amdkern/__init__.py False\n"


def test_a_wheel_has_every_target_and_needs_no_compiler(tree, tmp_path):
    for target in amd.TARGETS:
        amd.need_built(target)
    succeeds(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, with_built_kernels(tree))
    (wheel,) = tmp_path.glob("amdkern-*-cp310-abi3-*.whl")
    assert wheel.stat().st_size < 40e6
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(wheel).namelist()}
    assert {"_C.pyi", "py.typed", "LICENSE", "miopen.py"} <= names

    site, bare = tmp_path / "site", with_only(tmp_path)
    succeeds(*PIP, "install", *OFFLINE, "--target", site, wheel, env=bare)
    assert_runs(site, bare)
    assert_runs(site, {**amd.lane_model("gfx942"), **bare})
    info = succeeds(site / "bin" / "amdkern", "info", package=site, env=bare)
    assert set(amd.TARGETS) <= set(re.split(r"[\s,]+", info))
    plugins = "import importlib.metadata as m; print(m.entry_points(group='vllm.general_plugins'))"
    assert "amdkern._vllm_plugin:register" in run_script(plugins, package=site)


C_TOOLS = "gcc", "cc", "as", "ld", f"{os.uname().machine}-linux-gnu-gcc"


def test_an_sdist_installs_for_the_cpu_where_there_is_no_gpu_compiler(tree, tmp_path):
    site, bare = tmp_path / "site", with_only(tmp_path, *C_TOOLS)
    run_script(
        f"from setuptools import build_meta; build_meta.build_sdist({str(tmp_path)!r})", cwd=tree, env=bare
    )
    log = succeeds(
        *PIP, "install", "--verbose", *OFFLINE, "--target", site, *tmp_path.glob("*.tar.gz"), env=bare
    )
    assert "no compiler builds gfx942: install clang 22 and lld" in log
    assert_runs(site, bare)
    on_gpu = run_python("-c", FOUR_OPERATIONS, package=site, env=amd.lane_model("gfx942"))
    assert "built without its target, gfx942: install clang 22 and lld" in on_gpu.stdout


def test_a_git_url_installs(tmp_path):
    git, tree = need(shutil.which("git"), "git"), optimise_host(copy_sources(tmp_path / "repository"), 0)
    shutil.copy(tables.ROOT / ".gitignore", tree)
    for command in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test -c commit.gpgsign=false commit -m sources",
    ):
        subprocess.run([git, *command.split()], cwd=tree, check=True, capture_output=True)
    site, bare = tmp_path / "site", with_only(tmp_path, "git", "sh", *C_TOOLS)
    succeeds(*PIP, "install", *OFFLINE, "--target", site, f"git+{tree.as_uri()}", env=bare)
    assert_runs(site, bare)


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
