"""sm_90a's kernels compile. nvcc is slow, so `make test` builds them all only where it can run them."""

import subprocess

import pytest
from support import amd
from support.processes import build_in, copy_sources, keep_kernels, succeeds

from buildlib import compilers, lint_c, samples, tables
from buildlib.jobs import in_parallel

KERNELS = tables.kernels(next(target for target in tables.targets() if target.name == "sm_90a"))

pytestmark = pytest.mark.long


@pytest.mark.skipif(not compilers.find_nvcc(), reason="needs nvcc")
def test_nvcc_builds_every_source_with_each_of_its_choices(tmp_path):
    chosen = [kernel.name for kernel in samples.sample(KERNELS)]
    log = build_in(keep_kernels(copy_sources(tmp_path), "|".join(chosen)), AMDKERN_TARGETS="sm_90a")
    assert f"built {len(chosen)} kernels for sm_90a" in log
    assert "sm_90a (by nvcc" in succeeds("-m", "amdkern", "info", package=tmp_path / "python")


def test_every_kernel_passes_its_static_assertions():
    def errors_in(kernel):
        command = [amd.clang().path, "-fsyntax-only", "-w", *lint_c.AS_CUDA, *kernel.flags, kernel.source]
        return subprocess.run(command, cwd=tables.ROOT, capture_output=True, text=True, check=False).stderr

    assert "".join(in_parallel(errors_in, KERNELS)) == ""
