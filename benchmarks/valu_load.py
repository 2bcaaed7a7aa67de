"""VALU load: the share of the VALU's cycles that a decode kernel needs to keep up with memory.

It counts one trip of the built main loop along the path that each format takes. None of it is a timing.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import amdkern
import torch
from amdkern import _C
from control_flow import longest_trip
from hot_loops import machine_code
from machine_code import class_of

from buildlib import tables


@dataclass(frozen=True)
class Chip:
    simds: int
    mhz: int
    gb_per_s: int
    valu_cycles: int
    matrix_cycles: int  # on CDNA those that issue it, and on RDNA all, since WMMA runs on the VALU


# The MI300X, MI355X, RX 7900 XTX, Radeon 8060S and RX 9070 XT.
CHIPS = {
    "gfx942": Chip(1216, 2100, 5300, 4, 4),
    "gfx950": Chip(1024, 2400, 8000, 4, 4),
    "gfx1100": Chip(192, 2500, 960, 1, 32),
    "gfx1151": Chip(80, 2900, 256, 1, 32),
    "gfx1201": Chip(128, 2970, 640, 1, 16),
}

# A layer that fills any chip, as Llama-3-70B's gate does.
ROWS, K = 28672, 8192

FORMATS = {
    "AS_BF16": torch.bfloat16,
    "AS_FP16": torch.float16,
    "E4M3": torch.float8_e4m3fn,
    "E5M2": torch.float8_e5m2,
    "E4M3_FNUZ": torch.float8_e4m3fnuz,
    "E5M2_FNUZ": torch.float8_e5m2fnuz,
    "E2M1": torch.uint8,
    "INT8": torch.int8,
    "INT4": torch.uint8,
    "NV_E2M1": torch.uint8,
}
NAMES = {"INT8": "int8", "INT4": "int4", "NV_E2M1": "nvfp4"}  # as Quantized has them, besides fp8
PACKED = ("E2M1", "INT4", "NV_E2M1")
FP8 = ("E4M3", "E5M2", "E4M3_FNUZ", "E5M2_FNUZ")
SIXTEEN_BIT = ("AS_BF16", "AS_FP16")

# mark_path() in kernels/arch/ leaves these: whose format it is, and a bit for each that takes the arm.
MARK = re.compile(r"s_mov_b32 \w+, 0x7a7([ef])([0-9a-f]{4})$")
FORMAT_NUMBERS = re.findall(r"^FORMAT\((\w+)", (tables.KERNELS / "formats" / "formats.def").read_text(), re.M)


@dataclass(frozen=True)
class Case:
    scales: str  # "blocks", "MX", "rows", or the length of a group
    weight_format: str
    token_format: str


def cases() -> Iterator[Case]:
    yield from (Case("blocks", weight, token) for weight in FP8 for token in (*SIXTEEN_BIT, *FP8))
    mx = (*FP8, "E2M1")
    yield from (Case("MX", weight, token) for weight in mx for token in (*SIXTEEN_BIT, *mx))
    yield from (Case("rows", "INT8", token) for token in (*SIXTEEN_BIT, "INT8"))
    for weight, group in (
        *product(("INT4", "INT8", *FP8), ("32", "64", "128")),
        ("INT4", "rows"),
        ("NV_E2M1", "16"),
    ):
        yield from (Case(group, weight, token) for token in SIXTEEN_BIT)


def _meta(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _launch(target: str, case: Case, tokens: int) -> amdkern.Launch:
    def codes(rows: int, name: str) -> torch.Tensor:
        return _meta(rows, K // 2 if name in PACKED else K, dtype=FORMATS[name])

    def scales(rows: int) -> torch.Tensor:
        is_mx = case.scales == "MX"
        return _meta(rows, K // (32 if is_mx else 128), dtype=torch.uint8 if is_mx else torch.float32)

    a, b = codes(tokens, case.token_format), codes(ROWS, case.weight_format)
    if case.scales not in ("blocks", "MX"):
        format, shape = (
            NAMES.get(case.weight_format, "fp8"),
            (ROWS, 1 if case.scales == "rows" else K // int(case.scales)),
        )
        scale = _meta(*shape, dtype=torch.uint8 if format == "nvfp4" else torch.bfloat16)
        weight = amdkern.Quantized(
            b, scale, format, zero=_meta(*shape, dtype=torch.uint8) if format == "int4" else None
        )
        x_scale = None if case.token_format in SIXTEEN_BIT else _meta(tokens, 1, dtype=torch.float32)
        return amdkern.launches("wvsplitk_gemm", a, weight, x_scale=x_scale, target=target)[0]
    a_scale = None if case.token_format in SIXTEEN_BIT else scales(tokens)
    op, b_rows = ("mxfp8_gemm", ROWS) if case.scales == "MX" else ("blockscale_gemm", ROWS // 128)
    plan = amdkern.launches(op, a, b, a_scale, scales(b_rows), target=target)
    return next(launch for launch in plan if launch.tile)


def trip_cycles(chip: Chip, instructions: list[str], case: Case) -> int:
    """Of the costliest way round the main loop that no mark closes to these formats."""

    def cycles(line: str) -> int | None:
        if mark := MARK.match(line):
            name = case.token_format if mark[1] == "e" else case.weight_format
            return 0 if int(mark[2], 16) >> FORMAT_NUMBERS.index(name) & 1 else None
        return {"VALU": chip.valu_cycles, "matrix": chip.matrix_cycles}.get(class_of(line), 0)

    return longest_trip(instructions, cycles)


def _stored_bits(case: Case) -> float:
    """Of a weight, with its share of a scale. A group's has 16 bits, and no zero point beside it."""
    group = {"MX": 32, "blocks": K, "rows": K}.get(case.scales) or int(case.scales)
    scale_bits = 0 if group == K else 8 if case.scales in ("MX", "16") else 16
    return (4 if case.weight_format in PACKED else 8) + scale_bits / group


def valu_load(target: str, case: Case, tokens: int) -> tuple[str, float]:
    """The kernel that the plan takes, and its load."""
    chip, launch = CHIPS[target], _launch(target, case, tokens)
    kernel = next(each for each in tables.kernels(tables.target_named(target)) if each.name == launch.kernel)
    if kernel.source.stem != "stream":
        raise ValueError(
            f"{target} plans {launch.kernel} for {tokens} tokens of {case}, which is no decode kernel"
        )
    _, rows, step_k = launch.tile
    # Each tile of tokens takes a trip for the same weights.
    passes = launch.workgroups / launch.splits / (ROWS / rows)
    cycles = trip_cycles(chip, machine_code(target, kernel).instructions, case) * launch.waves * passes
    cycles_per_byte = cycles / (rows * step_k * _stored_bits(case) / 8)
    return launch.kernel, cycles_per_byte * chip.gb_per_s * 1e3 / (chip.simds * chip.mhz)


def _short(name: str) -> str:
    return name.removeprefix("AS_").lower()


def report(target: str, tokens: int) -> None:
    columns = (*SIXTEEN_BIT, *FP8, "E2M1", "INT8")
    rows: dict[str, dict[str, str]] = {}
    for case in cases():
        kernel, load = valu_load(target, case, tokens)
        row = rows.setdefault(f"{_short(case.weight_format)}, {case.scales}", dict.fromkeys(columns, ""))
        row[case.token_format] = f"{load:.0%} {re.findall(r'[0-9]+x[0-9]+', kernel)[0]}"
    print(f"\n## {target}, {tokens} token{'s' * (tokens > 1)}\n")
    print("| Weights | " + " | ".join(map(_short, columns)) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(row.values())} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="all that were built, by default")
    built = [name for name in CHIPS if name in _C.built_targets()]
    asked = parser.parse_args().targets or built or CHIPS
    if missing := [name for name in asked if name not in built]:
        parser.error(f"{', '.join(missing)}: not one of {', '.join(CHIPS)} that `make build` has built here")
    print("A column is the tokens' format, and a cell the load and the tile.")
    for target in asked:
        for tokens in (1, 16):
            report(target, tokens)
    return 0


if __name__ == "__main__":
    sys.exit(main())
