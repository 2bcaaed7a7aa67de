"""Times every tile of AMD's kernels on the GPU at hand, over seeded random GEMMs, for fit_costs.py."""

import argparse
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import astuple
from math import ceil
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import amdkern
import torch
from amdkern.profiler.gemms import Blockscale, Gemm, Mxfp8, Wvsplitk
from amdkern.profiler.timing import medians
from amdkern.profiler.trial import Settings, Trial
from fit_costs import Grid

from buildlib import tables

CASES = 400
MOST_PRODUCTS = 1 << 37  # multiply-adds, which keep a case short


def random_cases() -> Iterator[Gemm]:
    rng = random.Random(0)
    while True:
        m, n, k = (
            int(2 ** rng.uniform(0, rng.choice([7, 7, 12]))),
            *(128 * int(2 ** rng.uniform(3, high)) for high in (8, 7)),
        )
        kinds = [
            Wvsplitk(m=m + 16, n=n, k=k),
            Wvsplitk(m=m + 16, n=n, k=k),
            Blockscale(m=m, n=n, k=k, a_format="none"),
            *(Mxfp8(m=m, n=n, k=k, a_format="none", b_format=format) for format in ("mxfp8", "mxfp4")),
            *(Wvsplitk(m=m, n=n, k=k, format=format) for format in ("int4", "int8")),
        ]
        if m * n * k <= MOST_PRODUCTS:
            yield rng.choice(kinds)


def grid_of(case: Gemm, launch: amdkern.Launch, constants: dict[str, str], units: int) -> Grid:
    """As csrc/ops/tile/cost.c makes it."""
    rows, columns, step_k = launch.tile
    bits = {"E4M3": 8, "INT8": 8, "E2M1": 4, "INT4": 4}.get(constants.get("B_FORMAT", ""), 16)
    streams = "stream" in launch.kernel
    ahead = step_k * (1 if streams else max(int(constants["STAGES"]) - 1, 1))
    sizes = case.m, case.n, case.k, rows, columns, launch.splits, 128 * ceil(case.k / 128 / launch.splits)
    promotes = constants.get("SCALING") in ("BLOCK_SCALED", "GROUP_SCALED")
    return Grid(units, 1, *sizes, step_k, ahead, 16, bits, 16, promotes, columns * (bits < 16), streams)


def contest_of(case: Gemm, device: amdkern.DeviceInfo) -> list[tuple[float, tuple[float, ...]]]:
    kernels = {kernel.name: kernel.constants for kernel in tables.kernels(tables.target_named(device.target))}
    trial = Trial(case, Settings(torch.device("cuda"), rotated_bytes=160 << 20))
    grids = {}
    for name in trial.candidates():
        launch = trial.launches(name)[0]
        is_candidate = "TILE_M" in kernels[launch.kernel] and "_fine" not in name
        if is_candidate and case.m <= launch.tile[0] * (8 if "stream" in name else case.m):
            grids[name] = astuple(grid_of(case, launch, kernels[launch.kernel], device.compute_units))
    return list(zip(medians([trial.timer(name) for name in grids], 1, 3), grids.values(), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a JSON file to write")
    output, device, cases = parser.parse_args().output, amdkern.device_info(), random_cases()
    if not torch.cuda.is_available() or device.target in (None, "sm_90a"):
        parser.error("this needs an AMD GPU, or a portable build")
    contests = [contest_of(next(cases), device) for _ in range(CASES)]
    output.write_text(json.dumps({"target": device.target, "contests": contests}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
