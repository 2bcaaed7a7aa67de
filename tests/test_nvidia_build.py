"""NVIDIA's kernels compile. nvcc is slow, so `make test` builds them all only where it can run them."""

import re
import subprocess

import pytest
from support import amd
from support.processes import build_in, copy_sources, keep_kernels, succeeds

from buildlib import compilers, lint_c, samples, tables
from buildlib.jobs import in_parallel

KERNELS = {target.name: tables.kernels(target) for target in tables.targets() if target.platform == "cuda"}

pytestmark = pytest.mark.long


@pytest.mark.skipif(not compilers.find_nvcc(), reason="needs nvcc")
def test_nvcc_builds_every_source_with_each_of_its_choices(tmp_path):
    chosen = [kernel.name for kernel in samples.sample(KERNELS["sm_90a"])]
    log = build_in(keep_kernels(copy_sources(tmp_path), "|".join(chosen)), AMDKERN_TARGETS="sm_90a")
    assert f"built {len(chosen)} kernels for sm_90a" in log
    assert "sm_90a (by nvcc" in succeeds("-m", "amdkern", "info", package=tmp_path / "python")


@pytest.mark.skipif(not compilers.find_nvcc(), reason="needs nvcc")
def test_the_portable_targets_have_amds_tiles_and_none_of_hoppers_instructions(tmp_path):
    targets = {target.name: target for target in tables.targets()}
    assert tables.tiles(targets["sm_90-portable"]) == tables.tiles(targets["gfx1201"])
    assert tables.tiles(targets["sm_90-portable-async"]) == tables.tiles(targets["gfx1250"])

    def ptx_of(case):
        target, name = case
        kernel = next(kernel for kernel in KERNELS[target] if kernel.name == name)
        command = compilers.find_nvcc().job(targets[target], kernel, tmp_path).command
        command = ["-ptx" if word == "-cubin" else word for word in command]
        subprocess.run([*command, "-o", tmp_path / f"{target}{name}"], cwd=tables.ROOT, check=True)
        return (tmp_path / f"{target}{name}").read_text()

    dense, hoppers = "dense_tile_128x128_bf16", r"wgmma|cp\.async\.bulk|griddepcontrol|cluster|mbarrier"
    cases = [("sm_90a", dense), ("sm_90-portable", dense), ("sm_90-portable-async", "scaled_fp8_64x128")]
    own, *portable = in_parallel(ptx_of, cases)
    assert re.search(hoppers, own)
    assert all("ldmatrix" in ptx and "mma.sync" in ptx and not re.search(hoppers, ptx) for ptx in portable)


def test_every_kernel_passes_its_static_assertions():
    def errors_in(kernel):
        command = [amd.clang().path, "-fsyntax-only", "-w", *lint_c.AS_CUDA, *kernel.flags, kernel.source]
        return subprocess.run(command, cwd=tables.ROOT, capture_output=True, text=True, check=False).stderr

    portable = [each for name in KERNELS if "portable" in name for each in samples.sample(KERNELS[name])]
    assert "".join(in_parallel(errors_in, [*KERNELS["sm_90a"], *portable])) == ""
