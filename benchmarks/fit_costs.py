"""Fits and prints the rows of csrc/ops/tile/rates.def. docs/plans.md has the method."""

import argparse
import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from math import ceil
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
from aiter_tables import Gemm, TableError, Winner, winners_in

from buildlib.tables import ROOT

SOURCE = """
#include "ops/tile/model.h"
void model_all(const Grid *grids, long count, const Rates *rates, double *cycles) {
    for (long i = 0; i < count; i++) cycles[i] = modelled_cycles(&grids[i], rates);
}
"""


@dataclass(frozen=True)
class Grid:
    """As in model.h."""

    units: float
    groups: float
    rows: float
    columns: float
    k: float
    tile_rows: float
    tile_columns: float
    splits: float
    split_k: float
    step_k: float
    k_in_flight: float
    a_bits: float
    b_bits: float
    product_bits: float
    promotes: float
    dequantized_rows: float
    streams: float


@dataclass(frozen=True)
class Contest:
    """Kernels for one product, the fastest first, with their times where those are known."""

    grids: list[Grid]
    microseconds: list[float]


@dataclass(frozen=True)
class Chip:
    """Of a unit, which on RDNA is a pair of CUs."""

    mhz: int
    macs: int
    memory: float
    dequantize: float


# gfx1250's are AMD's announcements, and its clock is the MI355X's. The fit makes up for what is wrong there.
CHIPS = {
    "gfx90a": Chip(1700, 512, 9.3, 0.07),
    "gfx942": Chip(2100, 1024, 9.4, 0.04),
    "gfx950": Chip(2400, 2048, 13.0, 0.023),
    "gfx1250": Chip(2400, 8192, 32.0, 0.025),
    "gfx1151": Chip(2900, 512, 4.4, 0.031),
    "gfx11": Chip(2500, 512, 8.0, 0.031),
    "gfx12": Chip(2970, 1024, 6.7, 0.02),
    "sm_90": Chip(1980, 2048, 18.4, 0.03),
}
CARDS = {("gfx942", 304): "gfx942", ("gfx950", 256): "gfx950", ("gfx1250", 256): "gfx1250"}

FITTED = (
    "matrix",
    "promotion",
    "feed",
    "memory",
    "stream",
    "launch",
    "latency",
    "workgroup",
    "sum",
    "pass",
    "partial",
)
START = np.array([1.5, 0.5, 2, 1.3, 1, 5000, 500, 200, 0.2, 5000, 0.3])
MATRIX, MEMORY, LAUNCH, PASS, PARTIAL = map(FITTED.index, ("matrix", "memory", "launch", "pass", "partial"))
MOST_COST = 1.6  # of the matrix units and of memory, which good kernels run at over 60% of their peaks
RIVALS = 10  # of a family's commonest tiles

Model = Callable[[np.ndarray, Chip, np.ndarray], np.ndarray]


def compile_model(folder: Path) -> Model:
    library = folder / "model.so"
    command = ["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT / 'csrc'}", "-xc", "-", "-lm", "-o", library]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    model_all = ctypes.CDLL(str(library)).model_all

    def microseconds(grids: np.ndarray, chip: Chip, fitted: np.ndarray) -> np.ndarray:
        rates, cycles = np.array([chip.macs, chip.memory, chip.dequantize, *fitted]), np.empty(len(grids))
        model_all(grids.ctypes, ctypes.c_long(len(grids)), rates.ctypes, cycles.ctypes)
        return cycles / chip.mhz

    return microseconds


def _their_grid(call: Gemm, winner: Winner, units: int) -> Grid:
    """A kernel whose name gives no K is taken to load 256 bytes of each row ahead."""
    bits = {"bf16": 16, "MXFP4": 4}.get(call.family, 8)
    split_k = ceil(call.k / winner.splits)
    sizes = call.tokens, call.n, call.k, winner.tile_m, winner.tile_n, winner.splits, split_k
    return Grid(units, 1, *sizes, 1, winner.tile_k or 2048 // bits, bits, bits, bits, bits == 8, 0, 0)


def contests_of(winners: dict[Gemm, Winner], units: int) -> list[Contest]:
    """The tables hold only winners. The family's other common tiles were tried too, and were no faster."""
    tiles: dict[str, Counter[tuple[int, int, int]]] = {}
    for call, winner in winners.items():
        tiles.setdefault(call.family, Counter())[winner.tile_m, winner.tile_n, winner.tile_k] += 1
    contests = []
    for call, winner in winners.items():
        rivals = (
            replace(winner, tile_m=m, tile_n=n, tile_k=k)
            for (m, n, k), _ in tiles[call.family].most_common(RIVALS)
        )
        grids = [_their_grid(call, each, units) for each in (winner, *rivals)]
        contests.append(Contest(grids, [winner.microseconds] if winner.microseconds else []))
    return contests


def radeon_winners(checkout: Path) -> Iterator[tuple[Gemm, Winner]]:
    """The Triton tiles that AITER tuned on a gfx1201. They come with no times."""
    for path in sorted(checkout.glob("aiter/ops/triton/configs/gemm/gfx1201-GEMM-A8W8_BLOCKSCALE-N=*.json")):
        n, k = map(int, re.findall(r"[NK]=(\d+)", path.name))
        for bound, tile in json.loads(path.read_bytes()).items():
            if bound.startswith("M_LEQ_"):
                tile_m, tile_n, tile_k = (tile[f"BLOCK_SIZE_{axis}"] for axis in "MNK")
                call = Gemm("gfx12", "fp8 blocks", int(bound.removeprefix("M_LEQ_")), n, k)
                yield call, Winner(0, tile_m, tile_n, tile.get("NUM_KSPLIT", 1), tile_k)


class Fit:
    def __init__(self, model: Model, chip: Chip, contests: list[Contest]) -> None:
        if not contests:
            raise ValueError("a chip has too few winners there")
        self._model, self._chip, self._count = model, chip, len(contests)
        self._grids = np.array([astuple(grid) for contest in contests for grid in contest.grids], dtype=float)
        sizes = [len(contest.grids) for contest in contests]
        self._firsts = np.cumsum([0, *sizes[:-1]])
        self._winners = np.repeat(self._firsts, sizes)
        known = ([*each.microseconds, *[np.nan] * len(each.grids)][: len(each.grids)] for each in contests)
        self._times = np.log(np.concatenate(list(known)))

    def _modelled(self, fitted: np.ndarray) -> np.ndarray:
        return np.log(self._model(self._grids, self._chip, fitted))

    def _loss(self, fitted: np.ndarray) -> float:
        """Errors in time, and by how much a loser is modelled as faster than its winner."""
        modelled = self._modelled(fitted)
        errors = np.nan_to_num(modelled - self._times)
        upsets = np.maximum(modelled[self._winners] - modelled, 0)
        known = max(np.isfinite(self._times).sum(), 1)
        return float(np.hypot(errors, 0.05).sum() / known + np.maximum.reduceat(upsets, self._firsts).mean())

    def solve(self, start: np.ndarray, pull: float, most_cost: float) -> np.ndarray:
        """A pattern search on the logarithms. A `pull` to the start settles what the data leave open."""

        def loss(logs: np.ndarray) -> float:
            fitted = start * np.exp(logs)
            is_possible = fitted[MEMORY] >= 1 and max(fitted[MATRIX], fitted[MEMORY]) <= most_cost
            return self._loss(fitted) + pull * float(logs @ logs) if is_possible else np.inf

        logs = np.zeros(len(start))
        least = loss(logs)
        for stride in (0.8, 0.4, 0.2, 0.1, 0.05):
            moved = True
            while moved:
                moved = False
                for move in (*np.eye(len(start)), *-np.eye(len(start))):
                    if (tried := loss(logs + stride * move)) < least - 1e-5:
                        logs, least, moved = logs + stride * move, tried, True
        return start * np.exp(logs)

    def verdict(self, fitted: np.ndarray) -> str:
        modelled = self._modelled(fitted)
        upsets = np.maximum.reduceat(modelled[self._winners] - modelled, self._firsts)
        near = np.mean(upsets < np.log(1.1))
        verdict = f"{near:.0%} of {self._count} winners are within a tenth of the model's choice"
        errors = np.abs(modelled - self._times)
        return verdict + (f"; median error {np.nanmedian(errors):.1%}" if np.isfinite(errors).any() else "")


def fit_and_check(
    model: Model,
    name: str,
    contests: list[Contest],
    start: np.ndarray,
    pull: float,
    most_cost: float = MOST_COST,
) -> np.ndarray:
    """The check is on weights that a fit to the other half has not seen."""
    weights = sorted({(contest.grids[0].columns, contest.grids[0].k) for contest in contests})
    unseen = set(weights[1::2])
    halves: list[list[Contest]] = [[], []]
    for contest in contests:
        halves[(contest.grids[0].columns, contest.grids[0].k) in unseen].append(contest)
    seen, held = (Fit(model, CHIPS[name], half) for half in halves)
    print(f"{name}, on unseen weights: {held.verdict(seen.solve(start, pull, most_cost))}", file=sys.stderr)
    return Fit(model, CHIPS[name], contests).solve(start, pull, most_cost)


def with_our_pass(fitted: np.ndarray) -> np.ndarray:
    """AITER's splits meet in atomics. Ours take a launch, and write and read each sum through the L2."""
    ours = fitted.copy()
    ours[PASS], ours[PARTIAL] = fitted[LAUNCH], 8 / 64 * fitted[FITTED.index("feed")]
    return ours


def print_row(name: str, fitted: np.ndarray) -> None:
    chip = CHIPS[name]
    cells = (
        f'"{name}"',
        *map(str, (chip.macs, chip.memory, chip.dequantize)),
        *(f"{float(f'{value:.3g}'):g}" for value in fitted),
    )
    print("RATES(" + "".join(f"{cell},".ljust(11) for cell in cells[:-1]) + f"{cells[-1]})")


def fit_to_aiter(model: Model, checkout: Path) -> None:
    winners = {
        call: winner
        for call, winner in winners_in(checkout, CARDS).items()
        if isinstance(call, Gemm) and winner.tile_m
    }
    fits = {}
    for name, units in CARDS:
        own = {call: winner for call, winner in winners.items() if call.card == name}
        fits[name] = fit_and_check(model, name, contests_of(own, units), START, 1e-3)
    # With no times, RDNA's costs move from CDNA3's only as far as its winning tiles ask.
    radeon = fit_and_check(
        model, "gfx12", contests_of(dict(radeon_winners(checkout)), 32), fits["gfx942"], 1e-2
    )
    for name in list(CHIPS)[:-1]:
        print_row(name, with_our_pass(fits.get(name, fits["gfx942"] if name == "gfx90a" else radeon)))


def fit_to_timings(model: Model, path: Path) -> None:
    stored = json.loads(path.read_bytes())
    contests = [
        Contest([Grid(*grid) for _, grid in each], [time for time, _ in each])
        for each in map(sorted, stored["contests"])
    ]
    name = next(name for name in CHIPS if stored["target"].startswith(name))
    print_row(name, fit_and_check(model, name, contests, START, 1e-4, np.inf))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a checkout of AITER, or what time_plans.py wrote")
    source = parser.parse_args().source
    with tempfile.TemporaryDirectory() as folder:
        try:
            (fit_to_aiter if source.is_dir() else fit_to_timings)(compile_model(Path(folder)), source)
        except (TableError, OSError, ValueError, KeyError) as error:
            parser.error(f"{source} cannot be fitted to: {error!r}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
