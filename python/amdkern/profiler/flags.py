"""The arguments of `amdkern profile`, and the cases that they name."""

import argparse
import itertools
import math
import os
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import partial
from typing import Any

from amdkern.profiler import miopen_text
from amdkern.profiler.case import Case, flag_text
from amdkern.profiler.commands import MAX_CASES, names_gemm_tool
from amdkern.profiler.convolutions import Conv1d, Conv2d, Conv3d
from amdkern.profiler.experts import Grouped, Moe
from amdkern.profiler.gemms import Blockscale, Mxfp8, Wvsplitk
from amdkern.profiler.layouts import Col2im, Im2col, Permute
from amdkern.profiler.miopen_flags import PROGRAM
from amdkern.profiler.products import Contract, Gemm
from amdkern.profiler.quantizers import DequantizeMx, QuantizeBlock, QuantizeMx, QuantizeTokens
from amdkern.profiler.routers import Route
from amdkern.profiler.suites import SUITES
from amdkern.profiler.timing import MODES
from amdkern.profiler.transposed import (
    BackwardData,
    BackwardWeight,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
from amdkern.profiler.trial import Settings

_KINDS: tuple[type[Case], ...] = (
    *(Wvsplitk, Mxfp8, Blockscale, Gemm, Contract, Conv1d, Conv2d, Conv3d),
    *(
        ConvTranspose1d,
        ConvTranspose2d,
        ConvTranspose3d,
        BackwardData,
        BackwardWeight,
        Im2col,
        Col2im,
        Permute,
    ),
    *(Moe, Grouped, Route, QuantizeMx, DequantizeMx, QuantizeBlock, QuantizeTokens),
)
KINDS = {kind.op: kind for kind in _KINDS}


def _whole(least: int, text: str) -> int:
    if not (text.isdecimal() and len(text) <= 12 and int(text) >= least):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, from {least} to 10^12")
    return int(text)


def _axes(least: int, text: str) -> tuple[int, ...]:
    return tuple(_whole(least, part) for part in text.split("x"))


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a number above 0")


def _finite(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a number")


def _shared_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add: Callable[..., Any] = parser.add_argument_group("measuring").add_argument
    add("--device", help="cpu, or a GPU's index; by default the first GPU that torch sees")
    add(
        "--data",
        choices=("random", "integer"),
        default="random",
        help="integers are checked exactly where they can be",
    )
    add("--no-verify", action="store_true", help="do not check the results")
    add(
        "--warmup",
        type=partial(_whole, 0),
        default=2,
        metavar="N",
        help="runs that do not count (%(default)s)",
    )
    add(
        "--repeats", type=partial(_whole, 1), default=9, metavar="N", help="runs for the median (%(default)s)"
    )
    add(
        "--rotate",
        type=partial(_whole, 0),
        default=Settings.rotated_bytes >> 20,
        metavar="MIB",
        help="operands take turns through this much memory, so that caches do not hold them (%(default)s)",
    )
    add(
        "--timer",
        choices=MODES,
        default="graph",
        help="graph replay, eager launches, or the host's share of those",
    )
    add("--bandwidth", type=_positive, metavar="GB/S", help="for the floor; measured by default")
    add("--rate", type=_positive, metavar="TFLOP/S", help="likewise")
    add("--vs", choices=("torch",), help="time torch's way too")
    add("--variant", metavar="NAME", help="time this kernel in place of the plan's")
    add("--variants", action="store_true", help="time each candidate kernel too")
    add("--save", metavar="FILE", help="do that, and add the best to this file, for AMDKERN_TUNING")
    output = parser.add_argument_group("output").add_mutually_exclusive_group()
    for name in ("json", "csv"):
        output.add_argument(
            f"--{name}", action="store_true", help=f"print {name.upper()} in place of a table"
        )
    return parser


def _add_field(parser: argparse.ArgumentParser, field: "Field[Any]") -> None:
    about = field.metadata
    flags = dict.fromkeys(filter(None, (about["short"], f"--{field.name.replace('_', '-')}")))
    if field.type is bool:
        parser.add_argument(*flags, dest=field.name, action="store_const", const=[True], help=about["help"])
        return
    shown = f" ({flag_text(field.default)})" if field.default not in (MISSING, "", 0, ()) else ""
    parser.add_argument(
        *flags,
        dest=field.name,
        action="extend",
        nargs="+",
        type=str
        if field.type is str
        else _finite
        if field.type is float
        else partial(_whole if field.type is int else _axes, about["least"]),
        choices=about["choices"] or None,
        metavar=None if about["choices"] else "N",
        required=field.default is MISSING,
        help=about["help"] + shown,
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="amdkern profile",
        description="Times and checks an operation. A flag with several values makes a sweep.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="op", required=True, metavar="OP")
    command = partial(commands.add_parser, parents=[_shared_flags()], allow_abbrev=False)
    for op, kind in KINDS.items():
        own = command(op, help=f"amdkern.{op}")
        for field in sorted(fields(kind), key=lambda each: each.default is not MISSING):
            _add_field(own, field)
    command(
        PROGRAM,
        help="a pasted command: MIOpenDriver convbfp16 -n 1 -c 64 ..., or ckProfiler's or hipblaslt-bench's",
    )
    command("log", help="such commands in a log").add_argument(
        "file", help="may end in .gz; - is standard input"
    )
    command("suite", help="the shapes of the documentation's tables").add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(SUITES)}; all by default"
    )
    return parser


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """A pasted command may be quoted, and may keep its log's prefix. A log needs no `log` before it."""
    if words and (words[0] == "-" or (words[0] not in (*KINDS, "log", "suite") and _is_log(words))):
        words = ["log", *words]
    if words[:1] == ["log"] or not _is_pasted(words):
        return parser.parse_args(words)
    arguments, pasted = parser.parse_known_args([PROGRAM, *words])
    arguments.pasted = " ".join(pasted)
    return arguments


def _is_pasted(words: list[str]) -> bool:
    if not words or words[0] in (*KINDS, "suite"):  # whose --save may name a file after the driver
        return any(miopen_text.has_command(word) for word in words if " " in word) or any(
            word.endswith(PROGRAM) for word in words
        )
    return any(PROGRAM in word or names_gemm_tool(word) for word in words) or miopen_text.has_command(
        " ".join(words)
    )


def _is_log(words: list[str]) -> bool:
    """The driver is a file too, and is followed by its operation."""
    return (
        os.path.exists(words[0])
        and not names_gemm_tool(words[0])
        and all(word.startswith("-") for word in words[1:2])
    )


def sweep(arguments: argparse.Namespace) -> list[Case]:
    if arguments.op == "suite":
        if unknown := [name for name in arguments.names if name not in SUITES]:
            raise ValueError(f"there is no suite {unknown[0]!r}, only {', '.join(SUITES)}")
        return [case for name in arguments.names or SUITES for case in SUITES[name]]
    kind = KINDS[arguments.op]
    given = {field.name: values for field in fields(kind) if (values := getattr(arguments, field.name))}
    if (count := math.prod(map(len, given.values()))) > MAX_CASES:
        raise ValueError(f"the sweep has {count} cases, but may have {MAX_CASES}")
    return [kind(**dict(zip(given, values, strict=True))) for values in itertools.product(*given.values())]
