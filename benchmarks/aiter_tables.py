"""Reads the kernels that won AITER's tuning, on AMD's own cards, from the tables in a checkout of it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, str]
Cards = dict[tuple[str, int], str]  # by chip and count of CUs

# Rows from cards with other counts of CUs, such as the MI308X, are left out. The tables do not tell an
# MI300X from an MI325X, or an MI350X from an MI355X, so each is taken for the faster.
CARDS = {("gfx942", 304): "MI325X", ("gfx950", 256): "MI355X"}

# By a part of the file's name. The other tables are of batched GEMMs, and of scales that amdkern lacks.
GEMM_FAMILIES = {
    "bf16_tuned_gemm": "bf16",
    "a8w8_blockscale_tuned_gemm": "fp8 blocks",
    "a8w8_blockscale_bpreshuffle_tuned_gemm": "fp8 blocks, preshuffled",
    "a4w4_blockscale_tuned_gemm": "MXFP4",
}

# By the types of activations and weights, and the kind of scale.
EXPERT_FAMILIES = {
    ("bfloat16", "bfloat16", "No"): "bf16",
    ("float8_e4m3fn", "float8_e4m3fn", "per_1x128"): "fp8 blocks",
    ("float8_e4m3fnuz", "float8_e4m3fnuz", "per_1x128"): "fp8 blocks",
    ("float8_e4m3fn", "float8_e4m3fn", "per_1x32"): "MXFP8",
    ("bfloat16", "float4_e2m1fn_x2", "per_1x32"): "bf16 by MXFP4",
    ("float8_e4m3fn", "float4_e2m1fn_x2", "per_1x32"): "MXFP8 by MXFP4",
    ("float4_e2m1fn_x2", "float4_e2m1fn_x2", "per_1x32"): "MXFP4",
}


class TableError(Exception):
    pass


@dataclass(frozen=True)
class Gemm:
    card: str
    family: str
    tokens: int
    n: int
    k: int


@dataclass(frozen=True)
class Experts:
    card: str
    family: str
    tokens: int
    hidden: int
    intermediate: int
    experts: int
    top_k: int


@dataclass(frozen=True)
class Winner:
    microseconds: float
    tile_m: int = 0  # zero where the kernel's name does not give its tile
    tile_n: int = 0
    splits: int = 1
    tile_k: int = 0


def _count(row: Row, column: str) -> int:
    """Some tables went through pandas, which writes 32 as 32.0."""
    value = float(row[column])
    if not value.is_integer() or value < 1:
        raise ValueError(f"{column} is {row[column]!r}, but must be a positive integer")
    return int(value)


def _gemm_winner(row: Row, family: str) -> Winner:
    """Each of AITER's libraries spells its tile in its own way, and some give log2 of the splits."""
    time, name, split = float(row["us"]), row["kernelName"], int(float(row["splitK"] or 0))
    if flydsl := re.search(r"_t(\d+)x(\d+)x(\d+)_", name):
        splits = re.search(r"(?:split_k|_sk)(\d+)", name)
        return Winner(time, int(flydsl[1]), int(flydsl[2]), int(splits[1]) if splits else 1, int(flydsl[3]))
    tile = (
        re.match(r"a8w8_blockscale_cktile_(\d+)x(\d+)x(\d+)", name)
        or re.match(r"(?:a8w8|a4w4|opus)\w*?_\d+x(\d+)x(\d+)x(\d+)_", name)  # the first is its threads
        or re.match(r"_ZN.*?_(\d+)x(\d+)()[E_]", name)
    )
    if not tile:
        return Winner(time)
    is_log2 = name.startswith(("a8w8", "a4w4")) or family == "MXFP4"
    return Winner(
        time, int(tile[1]), int(tile[2]), 1 << split if is_log2 else max(split, 1), int(tile[3] or 0)
    )


def _entry(row: Row, family: str | None, cards: Cards) -> tuple[Gemm | Experts, Winner] | None:
    """None for a row that was not timed, or that is no call of amdkern's."""
    cus = _count(row, "cu_num")
    card = cards.get((row.get("gfx") or ("gfx950" if cus == 256 else "gfx942"), cus))
    if not card or not 0 < float(row["us"] or 0) < 1e6:  # a failed candidate has a huge time
        return None
    if family:
        kind = [row.get(column) for column in ("dtype", "outdtype", "scaleAB")]
        if family == "bf16" and kind != ["torch.bfloat16", "torch.bfloat16", "False"]:
            return None
        return Gemm(card, family, *(_count(row, axis) for axis in "MNK")), _gemm_winner(row, family)
    a, weight, scale = (row[column].split(".")[-1] for column in ("q_dtype_a", "q_dtype_w", "q_type"))
    family = EXPERT_FAMILIES.get((a, weight, scale))
    if not family or row["use_g1u1"] != "1" or row.get("_tag") == "flydsl_fallback":
        return None
    sizes = (_count(row, column) for column in ("token", "model_dim", "inter_dim", "expert", "topk"))
    # Kernels that take each route alone have a block of 1, but their names and their MFMAs have 16 rows.
    return Experts(card, family, *sizes), Winner(float(row["us"]), max(_count(row, "block_m"), 16))


def _entries(path: Path, family: str | None, cards: Cards) -> Iterator[tuple[Gemm | Experts, Winner]]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.DictReader(file, restval="")
        try:
            for cells in rows:
                row = {column.strip(): cell.strip() for column, cell in cells.items() if column}
                if any(row.values()) and (entry := _entry(row, family, cards)):
                    yield entry
        except KeyError as error:
            raise TableError(f"{path} has no column {error} in its first line, between commas") from None
        except (ValueError, OverflowError, csv.Error) as error:
            raise TableError(f"{path}, line {rows.line_num}: {error}") from None


def winners_in(checkout: Path, cards: Cards = CARDS) -> dict[Gemm | Experts, Winner]:
    """Where several tables have a call, the fastest entry counts."""
    winners: dict[Gemm | Experts, Winner] = {}
    for path in sorted((checkout / "aiter" / "configs").rglob("*.csv")):
        family = next((family for part, family in GEMM_FAMILIES.items() if part in path.name), None)
        if family or re.search(r"(?<!un)tuned_fmoe", path.name):
            for call, winner in _entries(path, family, cards):
                if call not in winners or winner.microseconds < winners[call].microseconds:
                    winners[call] = winner
    if not winners:
        raise TableError(f"{checkout} has no tuned tables in aiter/configs: name a checkout of ROCm/aiter")
    return winners
