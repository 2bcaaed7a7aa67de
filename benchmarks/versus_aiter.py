"""Holds amdkern's plans against the kernels that won AITER's tuning on AMD's cards. It needs no GPU.

AMD timed the winners. Our side is only ever a floor: docs/plans.md explains the columns.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import amdkern
import torch
from aiter_tables import Experts, Gemm, TableError, Winner, winners_in
from amdkern import Launch
from floors import (
    DATA_SHEETS,
    LAUNCH_MICROSECONDS,
    WHOLE_RATES,
    Terms,
    Tiling,
    gemm_floor,
    gemm_terms,
    gemm_workgroups,
    grouped_floor,
)

TOKEN_RANGES = {"1 to 16": 16, "17 to 256": 256, "257 to 2048": 2048, "more": sys.maxsize}
HEAVIER = 1.25

# Of activations and weights. An MX weight also has a byte of scale for each 32 elements.
BITS = {
    "bf16": (16, 16),
    "fp8 blocks": (8, 8),
    "fp8 blocks, preshuffled": (8, 8),
    "MXFP8": (8, 8),
    "bf16 by MXFP4": (16, 4),
    "MXFP8 by MXFP4": (8, 4),
    "MXFP4": (4, 4),
}


@dataclass(frozen=True)
class Verdict:
    """None where the winner's tile is not known, or the column is not for that kind of call."""

    loses: bool
    is_heavier: bool | None = None
    is_idle: bool | None = None
    is_taller: bool | None = None


def _meta(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _stored_bits(family: str) -> float:
    return BITS[family][1] + (0.25 if "MX" in family else 0)


def _operand(call: Gemm | Experts, *shape: int, block_rows: int = 128) -> tuple[torch.Tensor, Any]:
    """Codes and scales in the family's format for weights. AITER's fp8 is each chip's own."""
    *batch, rows, k = shape
    if call.family == "bf16":
        return _meta(*shape, dtype=torch.bfloat16), None
    fp8 = torch.float8_e4m3fnuz if call.card == "MI325X" else torch.float8_e4m3fn
    if "blocks" in call.family:
        return _meta(*shape, dtype=fp8), _meta(*batch, ceil(rows / block_rows), ceil(k / 128))
    is_fp4 = BITS[call.family][1] == 4
    codes = _meta(*batch, rows, k // 2, dtype=torch.uint8) if is_fp4 else _meta(*shape, dtype=fp8)
    return codes, _meta(*batch, rows, k // 32, dtype=torch.uint8)


def _gemm_plans(call: Gemm) -> Iterator[list[Launch]]:
    """One for each layout of the weight, since a user may pick either."""
    (a, a_scale), (b, b_scale) = (
        _operand(call, call.tokens, call.k, block_rows=1),
        _operand(call, call.n, call.k),
    )
    if call.family == "bf16":
        yield amdkern.launches("wvsplitk_gemm", a, b, target=call.card)
        return
    op = "mxfp8_gemm" if call.family == "MXFP4" else "blockscale_gemm"
    yield amdkern.launches(op, a, b, a_scale, b_scale, target=call.card)
    yield amdkern.launches(op, a, amdkern.preshuffle(b, b_scale), a_scale, None, target=call.card)


def _tilings(plan: list[Launch], family: str) -> list[Tiling]:
    """Kernels that dequantise multiply in 16 bits, whatever the operands are."""
    return [
        Tiling(
            *launch.tile[:2],
            launch.splits,
            16
            if launch.kernel.startswith(
                ("scaled_stream_mx", "scaled_stream_blocks", "scaled_widened", "scaled_promoted")
            )
            else BITS[family][0],
        )
        for launch in plan
        if launch.tile
    ]


def _terms(call: Gemm, tiling: Tiling) -> Terms:
    return gemm_terms(DATA_SHEETS[call.card], call.tokens, call.n, call.k, _stored_bits(call.family), tiling)


def _tiling_of(call: Gemm, winner: Winner) -> Tiling:
    return Tiling(winner.tile_m, winner.tile_n, winner.splits, BITS[call.family][0])


def _shares_reached(call: Gemm, winner: Winner) -> Terms:
    """Of each of the data sheet's rates. Over 1, the table cannot be right."""
    busy = max(winner.microseconds - LAUNCH_MICROSECONDS, sys.float_info.epsilon)
    return Terms(*(time / busy for time in _terms(call, _tiling_of(call, winner))))


def best_shares(winners: dict[Gemm | Experts, Winner]) -> dict[tuple[str, str], Terms]:
    """The most of each rate that any winner reached, by card and family."""
    reached = defaultdict(list)
    for call, winner in winners.items():
        if isinstance(call, Gemm) and winner.tile_m and max(shares := _shares_reached(call, winner)) <= 1:
            reached[call.card, call.family].append(shares)
    return {key: Terms(*map(max, zip(*each, strict=True))) for key, each in reached.items()}


def judge_gemm(call: Gemm, winner: Winner, best: Terms) -> Verdict | None:
    """None if the winner is faster than its data sheet allows."""

    def floor(tiling: Tiling, shares: Terms) -> float:
        return gemm_floor(_terms(call, tiling), call.tokens * call.n, tiling.splits, shares)

    def floor_of_plan(plan: list[Launch], shares: Terms) -> float:
        passes = sum(not launch.tile and launch.kernel != "tile_reduce" for launch in plan)
        return floor(_tilings(plan, call.family)[0], shares) + passes * LAUNCH_MICROSECONDS

    plan = min(_gemm_plans(call), key=lambda plan: floor_of_plan(plan, best))
    loses = floor_of_plan(plan, WHOLE_RATES) > winner.microseconds
    if not winner.tile_m:
        return Verdict(loses)
    if max(_shares_reached(call, winner)) > 1:
        return None
    theirs = _tiling_of(call, winner)
    workgroups = sum(launch.workgroups for launch in plan if launch.tile)
    return Verdict(
        loses,
        is_heavier=floor_of_plan(plan, best) >= HEAVIER * floor(theirs, best),
        is_idle=workgroups < DATA_SHEETS[call.card].cus / 2 <= gemm_workgroups(call.tokens, call.n, theirs),
    )


def judge_experts(call: Experts, winner: Winner) -> Verdict | None:
    """AITER's time is mostly that of its two GEMMs, so only ours count."""
    shapes = (2 * call.intermediate, call.hidden), (call.hidden, call.intermediate)
    (w1, w1_scale), (w2, w2_scale) = (_operand(call, call.experts, *shape) for shape in shapes)
    a_bits, weight_bits = BITS[call.family]
    plan = amdkern.launches(
        "moe_gemm",
        _meta(call.tokens, call.hidden, dtype=torch.bfloat16),
        w1,
        w2,
        _meta(call.tokens, call.top_k),
        _meta(call.tokens, call.top_k, dtype=torch.int32),
        w1_scale=w1_scale,
        w2_scale=w2_scale,
        quantize_activations=a_bits < 16 and (a_bits == weight_bits or "fp8"),
        target=call.card,
    )

    def floor(tilings: Iterable[Tiling]) -> float:
        sheet, routes = DATA_SHEETS[call.card], (call.tokens, call.experts, call.top_k)
        return sum(
            grouped_floor(sheet, *routes, *shape, _stored_bits(call.family), tiling)
            for shape, tiling in zip(shapes, tilings, strict=True)
        )

    tilings = _tilings(plan, call.family)
    ours, theirs = floor((tilings[0], tilings[-1])), floor([Tiling(winner.tile_m, 0, 1, a_bits)] * 2)
    if theirs - LAUNCH_MICROSECONDS > winner.microseconds:  # some winners are one kernel
        return None
    return Verdict(
        ours > winner.microseconds,
        is_heavier=ours >= HEAVIER * theirs,
        is_taller=max(tiling.m for tiling in tilings) > 2 * winner.tile_m,
    )


def _share(flags: Iterable[bool | None]) -> str:
    known = [flag for flag in flags if flag is not None]
    return f"{sum(known) / len(known):.1%}" if known else ""


def report(winners: dict[Gemm | Experts, Winner]) -> None:
    groups: dict[tuple[bool, str, str, int, str], list[Verdict]] = defaultdict(list)
    left_out: dict[str, int] = defaultdict(int)
    best = best_shares(winners)
    for call, winner in winners.items():
        try:
            if isinstance(call, Gemm):
                verdict = judge_gemm(call, winner, best.get((call.card, call.family), WHOLE_RATES))
            else:
                verdict = judge_experts(call, winner)
        except ValueError as error:
            print(f"amdkern refuses {call}: {error}", file=sys.stderr)
            left_out["that amdkern refuses"] += 1
            continue
        if verdict:
            most, tokens = next((most, name) for name, most in TOKEN_RANGES.items() if call.tokens <= most)
            groups[isinstance(call, Experts), call.card, call.family, most, tokens].append(verdict)
        else:
            left_out["whose winner is faster than its data sheet allows"] += 1
    print("| Card | Family | Tokens | Shapes | Loses | Heavier | Idle | Taller |\n" + "|---" * 8 + "|")
    for (is_experts, card, family, _, tokens), verdicts in sorted(groups.items()):
        shares = map(_share, zip(*(vars(verdict).values() for verdict in verdicts), strict=True))
        print(
            f"| {card}",
            "experts, " * is_experts + family,
            tokens,
            len(verdicts),
            *shares,
            sep=" | ",
            end=" |\n",
        )
    for reason, count in left_out.items():
        print(f"Left out: {count} {reason}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of https://github.com/ROCm/aiter")
    try:
        report(winners_in(parser.parse_args().checkout))
    except (TableError, OSError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
