"""Running Python in a fresh process, since a process chooses its runtime once."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import amdkern
import pytest

from buildlib import cache
from buildlib.tables import ROOT

# Copies of the sources share their host code's objects, also when the tests are run without Make.
BUILD_CACHE = cache.folder() or ROOT / "build/cache"


def need(present, what):
    """Skips a test for lack of a tool, except in CI, which must have them all."""
    if present:
        return present
    if os.environ.get("REQUIRE_ALL_TOOLS"):
        pytest.fail(f"REQUIRE_ALL_TOOLS is set, but this needs {what}")
    pytest.skip(f"needs {what}")


def library(name):
    need(importlib.util.find_spec(name.partition(".")[0]), name)
    return importlib.import_module(name)


def run_python(*arguments, env=None, prefix=(), package=None, cwd=ROOT, timeout=900, stdin=None):
    """`package` is a folder with another build of amdkern. Returns the process, its two outputs merged."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("AMDKERN_", "PYTEST_"))
    }
    folders = (package or Path(amdkern.__file__).parent.parent, ROOT, ROOT / "tests")
    paths = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "AMDKERN_BUILD_CACHE": BUILD_CACHE}
    environment = {**inherited, **paths, **(env or {})}
    return subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={name: str(value) for name, value in environment.items()},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )


def succeeds(*arguments, **options):
    done = run_python(*arguments, **options)
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def run_script(source, **options):
    return succeeds("-c", textwrap.dedent(source), **options)


def run_suite(*paths, **options):
    """Runs the tests that every back end must pass, or others. Output is not captured, so reports show."""
    return succeeds("-m", "pytest", "-qxs", "-p", "no:cacheprovider", *(paths or ["tests/ops"]), **options)


def with_only(folder, *tools):
    """An environment that has no GPU compiler."""
    (folder / "bin").mkdir()
    for path in filter(None, map(shutil.which, tools)):
        (folder / "bin" / os.path.basename(path)).symlink_to(path)
    return {"PATH": folder / "bin", "ROCM_PATH": folder, "CUDA_HOME": folder}


def write_program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def copy_sources(tree):
    for name in ("buildlib", "csrc", "kernels", "python"):
        shutil.copytree(
            ROOT / name, tree / name, ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
        )
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    return tree


def with_built_kernels(tree):
    """Spares a copy of the sources from compiling again what has not changed."""
    if (ROOT / "build/kernels").is_dir():
        shutil.copytree(ROOT / "build/kernels", tree / "build/kernels")
    return tree


def keep_kernels(tree, pattern):
    """Makes a copy of the sources build only the kernels whose names match, which is quicker."""
    kept = f"return sorted((each for each in found if re.fullmatch({pattern!r}, each.name)),"
    plant(tree / "buildlib/tables.py", "return sorted(found,", kept)
    return tree


def optimise_host(tree, level):
    """Makes a copy of the sources compile its host code sooner."""
    plant(tree / "buildlib/host.py", '"-O3"', f'"-O{level}"')
    return tree


def plant(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1, f"{path.name} no longer has exactly one {old!r}"
    path.write_text(text.replace(old, new))


def build_in(tree, **env):
    """Builds a copy of the sources in place, so that `package=tree / "python"` runs it. Returns the log."""
    return succeeds("setup.py", "-q", "build_ext", "--inplace", cwd=tree, env=env)
