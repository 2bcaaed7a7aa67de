"""The shipped code objects on AMD's ISA simulator. `make test-isa` runs this folder; `make test` does not."""

import re
import subprocess

import pytest
from machine_code import llvm_tool
from support import amd, simulator
from support.processes import build_in, copy_sources, keep_kernels, plant, run_python, run_suite


def run_whole_suite(target, options, package=None):
    options["env"]["CHECK_COVERAGE"] = target
    return run_suite(**options, package=package)


@pytest.mark.parametrize("target", simulator.KNOWN_TO_HIP_6_3)
def test_the_suite_through_the_real_hip_runtime(target, tmp_path):
    run_whole_suite(target, simulator.options(target, tmp_path, real_hip=True))


@amd.each_target
def test_the_suite_through_hipkfd_with_the_race_detector(target, tmp_path):
    output = run_whole_suite(target, simulator.options(target, tmp_path, races=True))
    assert "[rocjitsu] Kernel dispatch" in output, "the race detector was not running"
    assert not simulator.races_in(output)


@amd.each_target
def test_the_suite_on_hipccs_objects(target, tmp_path):
    options = simulator.options(target, tmp_path, real_hip=target in simulator.KNOWN_TO_HIP_6_3)
    tree = copy_sources(tmp_path / "hipcc")
    log = build_in(tree, AMDKERN_TARGETS=target, **amd.hipcc_with_current_clang(tree / "clang"))
    assert "with hipcc" in log
    run_whole_suite(target, options, tree / "python")


def only(kernel, tree):
    """A copy of the sources that builds it, and the passes that its self-test may need."""
    return keep_kernels(copy_sources(tree), f"{kernel}|tile_.*|scaled_(dequantize|shuffle)|moe_.*")


def selftest(target, kernel, tree):
    options = simulator.options(target, tree, races=True)
    return run_python(*amd.selftest_of(kernel), **options, package=tree / "python").stdout


@pytest.mark.parametrize("fault", amd.PLANTED)
def test_a_fault_planted_in_the_source_is_caught(fault, tmp_path):
    target, kernel, file, old, new = amd.PLANTED[fault]
    plant(only(kernel, tmp_path) / "kernels" / file, old, new)
    build_in(tmp_path, AMDKERN_TARGETS=target)
    symptom = "RACE type=LDS" if "barrier" in fault or "wait" in fault else "WRONG"
    assert symptom in selftest(target, kernel, tmp_path)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1201", "gfx1250"])
def test_a_load_count_loosened_in_the_machine_code_is_caught(target, tmp_path):
    """The lane model cannot see these waits, which the compiler writes."""

    def encode(instruction):
        command = [llvm_tool("mc"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-show-encoding"]
        listing = subprocess.run(
            command, input=instruction, capture_output=True, text=True, check=True
        ).stdout
        return bytes(int(byte, 16) for byte in re.search(r"encoding: \[(.*)\]", listing)[1].split(","))

    build_in(only("wvsplitk_matrix_wide_bf16", tmp_path), AMDKERN_TARGETS=target)
    extension = next(tmp_path.glob("python/amdkern/_C*.so"))
    kernel = (tmp_path / "build/kernels" / target / "wvsplitk_matrix_wide_bf16.hsaco").read_bytes()
    wait = "s_wait_loadcnt {}" if target.startswith("gfx12") else "s_waitcnt vmcnt({})"
    count = next(count for count in range(15, 0, -1) if encode(wait.format(count)) in kernel)
    loosened = kernel.replace(encode(wait.format(count)), encode(wait.format(count + 1)))
    extension.write_bytes(extension.read_bytes().replace(kernel, loosened))
    assert "RACE type=VGPR" in selftest(target, "wvsplitk_matrix_wide_bf16", tmp_path)
