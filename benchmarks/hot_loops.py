"""The hot-loop report: what each AMD kernel takes, and what one trip of its main loop issues per wave.

These are counts from the built code objects, never timings. Exits with 1 if a kernel has a fault.
"""

import argparse
import ctypes
import functools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import errata
from amdkern import _C
from machine_code import CLASSES, MachineCode, count_classes, k_step, least_cover, streamed_loads, wide_loads

from buildlib import code_objects, standins, tables

# Per SIMD: vector registers, their granule, and wave slots. Then the KiB of LDS that four SIMDs share.
SIMDS = {
    "gfx90a": (512, 8, 8, 64),
    "gfx942": (512, 8, 8, 64),
    "gfx950": (512, 8, 8, 160),
    "gfx1100": (1536, 24, 16, 128),
    "gfx1151": (1536, 24, 16, 128),
    "gfx1201": (1536, 24, 16, 128),
    "gfx1250": (1024, 16, 16, 320),
    "gfx11-generic": (1024, 16, 16, 128),
    "gfx12-generic": (1536, 24, 16, 128),
}

# Hand-written kernels of AMD's AITER library, counted alike: all, matrix, VALU, LDS reads, loads.
YARDSTICKS = {
    "gfx942": {"fp8 block-scale, 128x128": (1207, 384, 288, 96, 174)},
    "gfx950": {
        "bf16, 256x256": (439, 256, 0, 80, 32),
        "MXFP4, 256x256": (457, 256, 0, 80, 40),
        "MXFP4 MoE, first GEMM": (307, 128, 0, 8, 84),
        "fp8 block-scale MoE, first GEMM": (427, 64, 192, 24, 74),
    },
    "gfx1250": {"MXFP8, 256x256": (677, 256, 0, 288, 4)},
}
COLUMNS = (
    "Kernel",
    "VGPRs",
    "SGPRs",
    "LDS",
    "Scratch",
    "Waves per SIMD",
    "All",
    *CLASSES,
    "All per matrix",
    "Cover / K step",
    "Conflicts, loop",
    "Conflicts, epilogue",
    "KiB in flight",
)


_disassemble_once = functools.cache(MachineCode.read)


def machine_code(target: str, kernel: tables.Kernel) -> MachineCode:
    return _disassemble_once(code_objects.FOLDER / target / f"{kernel.name}.hsaco")


def multiplies(kernel: tables.Kernel) -> bool:
    """In a main loop, which the passes and the exact scaled kernel do not have."""
    return "TYPE" in kernel.constants or "TILE_M" in kernel.constants


def is_pipelined(kernel: tables.Kernel) -> bool:
    """A gather must wait for its elements in order to pack them."""
    gathers = kernel.constants.get("STRIDED") == "1" or kernel.source.stem == "first_layer"
    return multiplies(kernel) and not gathers


def streams(kernel: tables.Kernel) -> bool:
    """A decode kernel for aligned rows, which reads each weight once."""
    if kernel.source.stem == "stream":
        return kernel.constants["PRODUCT"] == "DEQUANTIZED" and int(kernel.constants["TILE_M"]) <= 16
    return is_pipelined(kernel) and kernel.source.stem in ("lanes", "matrix")


def faults_of(kernel: tables.Kernel, code: MachineCode) -> list[str]:
    slow = code.faults(
        pipelined=is_pipelined(kernel),
        has_loop=multiplies(kernel),
        refills_halves=kernel.source.stem == "stream",
    )
    return slow + errata.faults(code.target, code.instructions)


def waves_per_simd(target: str, metadata: dict[str, int]) -> int:
    registers, granule, slots, lds_kib = SIMDS[target]
    group_waves = metadata["max_flat_workgroup_size"] // metadata["wavefront_size"]
    by_registers = registers // (-(-metadata["vgpr_count"] // granule) * granule)
    by_lds = lds_kib * 1024 // max(metadata["group_segment_fixed_size"], 1) * group_waves // 4
    return min(slots, by_registers, by_lds)


def kib_in_flight(target: str, code: MachineCode) -> int:
    """Of weights, on a CU with all the waves that it can hold. A wave keeps one trip's loads in flight."""
    wave_size = code.metadata["wavefront_size"]
    simds = 4 if wave_size == 64 or target == "gfx1250" else 2
    waves = waves_per_simd(target, code.metadata) * simds
    return waves * wave_size * wide_loads(streamed_loads(code.loop)) * 16 // 1024


def _count_conflicts(library: Path, kernels: list[str]) -> dict[str, tuple[float, float]]:
    os.environ["AMDKERN_HIP_LIBRARY"] = str(library)
    model, shares = ctypes.CDLL(str(library)), {}
    ctypes.c_bool.in_dll(model, "model_counts_banks").value = True
    totals = [(ctypes.c_uint64 * 2).in_dll(model, f"model_{part}_counts") for part in ("loop", "epilogue")]
    for kernel in kernels:
        for counts in totals:
            counts[:] = 0, 0
        _C.selftest("hip", 0, kernel)
        loop, epilogue = (lost / max(cycles, 1) for cycles, lost in totals)
        shares[kernel] = loop, epilogue
    return shares


def bank_conflicts(lane_model: Path, kernels: list[str]) -> dict[str, tuple[float, float]]:
    """The share of modelled LDS cycles lost, up to the last matrix instruction and after it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # a process has one runtime
        return pool.submit(_count_conflicts, lane_model, kernels).result()


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, (*cells, *[""] * (len(COLUMNS) - len(cells))))), "|")


def report(target: tables.Target) -> list[str]:
    kernels, faults = tables.kernels(target), []
    conflicts = bank_conflicts(
        standins.lane_model(standins.find_clang(), target), [kernel.name for kernel in kernels]
    )
    print(f"\n## {target.name}\n")
    _row(*COLUMNS)
    _row(*["---"] * len(COLUMNS))
    for kernel in kernels:
        code = machine_code(target.name, kernel)
        counts, sizes = count_classes(code.loop), code.metadata
        resources = (
            sizes["vgpr_count"],
            sizes["sgpr_count"],
            sizes["group_segment_fixed_size"],
            code.scratch_bytes,
        )
        ratios = (
            (f"{len(code.loop) / counts['matrix']:.1f}", f"{least_cover(code.loop)} / {k_step(code.loop)}")
            if counts["matrix"]
            else ("", "")
        )
        shares = (f"{share:.0%}" if multiplies(kernel) else "" for share in conflicts[kernel.name])
        _row(
            kernel.name,
            *resources,
            waves_per_simd(target.name, sizes),
            len(code.loop),
            *(counts[name] for name in CLASSES),
            *ratios,
            *shares,
            kib_in_flight(target.name, code) if streams(kernel) else "",
        )
        faults += [f"{target.name} {kernel.name}: {fault}" for fault in faults_of(kernel, code)]
    for name, (everything, matrix, valu, reads, loads) in YARDSTICKS.get(target.name, {}).items():
        _row(
            f"*AITER {name}*",
            "",
            "",
            "",
            0,
            "",
            everything,
            matrix,
            valu,
            reads,
            "",
            loads,
            f"{everything / matrix:.1f}",
        )
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="all that were built, by default")
    built = [name for name in _C.built_targets() if name in SIMDS]
    asked = parser.parse_args().targets or built or SIMDS
    if missing := [name for name in asked if name not in built]:
        parser.error(f"{', '.join(missing)}: not an AMD target that `make build` has built here")
    faults = [fault for target in tables.targets() if target.name in asked for fault in report(target)]
    print("", *faults or ["No faults."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
