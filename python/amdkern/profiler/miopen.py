"""Convolutions from MIOpenDriver's commands, as MIOPEN_ENABLE_LOGGING_CMD=1 logs them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from amdkern.profiler.convolutions import Axes, Conv, Conv2d, Conv3d

PROGRAM = "MIOpenDriver"

_COMMAND = re.compile(rf"{PROGRAM}(?:\.exe)?[\"']?\s+(\w+)((?:\s+-(?:(?!{PROGRAM}).)*)?)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_END = re.compile(
    r"\s(?:#|\d?>|&)|[|;\"'`,\\]|MIOpen"
)  # at a shell's syntax, a quote, or another rank's line
_DTYPES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}

# Each short flag, its long name, and its default.
_PROBLEM = {
    "n": ("batchsize", "100"),
    "c": ("in_channels", "3"),
    "k": ("out_channels", "32"),
    "g": ("group_count", "1"),
    "_": ("spatial_dim", "2"),
    "F": ("forw", "0"),
    "b": ("bias", "0"),
    "z": ("pad_mode", "default"),
    "I": ("in_layout", ""),
    "O": ("out_layout", ""),
    "f": ("fil_layout", ""),
    **{
        short: (f"{name}_{axis}", default)
        for shorts, name, default in (
            ("!HW", "in", "32"),
            ("@yx", "fil", "3"),
            ("#uv", "conv_stride", "1"),
            ("$pq", "pad", "0"),
            ("^lj", "dilation", "1"),
        )
        for short, axis in zip(shorts, "dhw", strict=True)
    },
}
# With any other value, these ask for something else than amdkern computes.
_FIXED = {
    "m": ("mode", "conv"),
    "r": ("pad_val", "0"),
    "%": ("trans_output_pad_d", "0"),
    "Y": ("trans_output_pad_h", "0"),
    "X": ("trans_output_pad_w", "0"),
    "Z": ("tensor_vect", "0"),
    "L": ("vector_length", "1"),
    "U": ("in_cast_type", "-1"),
    "T": ("out_cast_type", "-1"),
    "R": ("wei_cast_type", "-1"),
}
# The profiler does these anyway.
_USUAL = {"t": ("time", "1"), "V": ("verify", "1")}
_FLAGS = _PROBLEM | _FIXED | _USUAL
_NAMES = {flag: name for short, (name, _) in _FLAGS.items() for flag in (f"-{short}", f"--{name}")}


@dataclass
class Reading:
    cases: Counter[Conv] = field(default_factory=Counter)  # in order, with how often each came
    notes: dict[str, list[int]] = field(default_factory=dict)  # with the lines that each is about


class _Command:
    """Raises a ValueError where it cannot run, and notes what it runs without."""

    def __init__(self, text: str) -> None:
        self.notes: list[str] = []
        self._values, self._written = dict(_FLAGS.values()), {name: f"--{name}" for name in _NAMES.values()}
        words = iter(re.sub(r"(\s--\w+)=", r"\1 ", _END.split(text, maxsplit=1)[0]).split())
        for flag in words:
            if not flag.startswith("-"):
                raise ValueError(f"{flag!r} stands where a flag should")
            value = next(words, "--")
            if re.match(r"-\D", value):
                raise ValueError(f"{flag} has no value")
            if name := _NAMES.get(flag):
                self._values[name], self._written[name] = value, flag
            else:
                self.notes.append(f"{flag} {value} is ignored")

    def _quoted(self, name: str) -> str:
        return f"{self._written[name]} {self._values[name]}"

    def _number(self, name: str, least: int = 1) -> int:
        value = self._values[name]
        if not re.fullmatch(r"[0-9]{1,12}", value) or int(value) < least:
            raise ValueError(f"{self._quoted(name)} must be a whole number, {least} or more")
        return int(value)

    def _axes(self, name: str, rank: int, least: int = 1) -> Axes:
        return tuple(self._number(f"{name}_{axis}", least) for axis in "dhw"[-rank:])

    def _check_direction(self) -> None:
        bits = self._number("forw", 0) or 7
        if bits > 7:
            raise ValueError(f"{self._quoted('forw')} names no direction")
        backward = " and ".join(
            name for bit, name in ((2, "backward data"), (4, "backward weights")) if bits & bit
        )
        if not bits & 1:
            raise ValueError(f"{self._quoted('forw')} is {backward}, and amdkern runs only forward")
        if backward:
            self.notes.append(f"{self._quoted('forw')} runs only forward, without {backward}")

    def _layout(self, rank: int) -> str:
        first, last = ("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC")
        layout = self._values["in_layout"] or first
        if layout not in (first, last):
            raise ValueError(f"{self._quoted('in_layout')} must be {first} or {last}")
        for name in ("fil_layout", "out_layout"):
            if (self._values[name] or first) != layout:
                self._values[name] = self._values[name] or first
                self.notes.append(f"{self._quoted(name)} is run as {layout}, like the input")
        return "nchw" if layout == first else "nhwc"

    def _padding(self, size: Axes, filter: Axes, stride: Axes, dilation: Axes) -> Axes:
        """MIOpenDriver follows a pad_mode only where nothing is dilated."""
        mode = self._values["pad_mode"]
        if mode not in ("default", "same", "valid"):
            raise ValueError(f"{self._quoted('pad_mode')} must be default, same or valid")
        if mode == "default" or (max(dilation) > 1 and max(filter) > 1):
            return self._axes("pad", len(size), 0)
        axes = zip(size, filter, stride, strict=True)
        return tuple(
            max(taps - (side % step or step), 0) // 2 * (mode == "same") for side, taps, step in axes
        )

    def case(self, dtype: str) -> Conv:
        for name, value in _FIXED.values():
            if self._values[name] != value:
                raise ValueError(f"amdkern has nothing like {self._quoted(name)}")
        self.notes += [
            f"{self._quoted(name)} is ignored"
            for name, value in _USUAL.values()
            if self._values[name] != value
        ]
        self._check_direction()
        if (rank := self._number("spatial_dim")) not in (2, 3):
            raise ValueError(f"{self._quoted('spatial_dim')} must be 2 or 3")
        size, filter, stride, dilation = (
            self._axes(name, rank) for name in ("in", "fil", "conv_stride", "dilation")
        )
        axes = {"size": size, "filter": filter, "stride": stride, "dilation": dilation}
        axes["padding"] = self._padding(**axes)
        return (Conv2d if rank == 2 else Conv3d)(
            dtype=dtype,
            batch=self._number("batchsize"),
            channels=self._number("in_channels"),
            filters=self._number("out_channels"),
            groups=self._number("group_count", 0) or 1,
            layout=self._layout(rank),
            bias=bool(self._number("bias", 0)),
            **{name: each[:1] if len(set(each)) == 1 else each for name, each in axes.items()},  # type: ignore[arg-type]
        )


def _joined(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """With their numbers, and with those that end in a backslash continued."""
    pending: list[str] = []
    number = 0
    for number, line in enumerate(lines, 1):
        text = _COLOUR.sub("", line).rstrip()
        pending.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            yield number + 1 - len(pending), " ".join(pending)
            pending = []
    yield number + 1 - len(pending), " ".join(pending)


def _interpret(kind: str, flags: str, on_gpu: bool) -> tuple[Conv | None, list[str]]:
    if kind not in _DTYPES:
        return None, [f"skipped: {kind} is not one of {', '.join(_DTYPES)}"]
    narrows = on_gpu and _DTYPES[kind] == "fp32"
    try:
        command = _Command(flags)
        case = command.case("bf16" if narrows else _DTYPES[kind])
    except ValueError as reason:
        return None, [f"skipped: {reason}"]
    return case, ["fp32 is run as bf16, as amdkern's GPU kernels take no fp32"] * narrows + command.notes


def read(lines: Iterable[str], on_gpu: bool) -> Reading:
    reading = Reading()
    for number, line in _joined(lines):
        for kind, flags in _COMMAND.findall(line):
            if not flags and kind not in _DTYPES:  # a line that only speaks of the driver
                continue
            case, notes = _interpret(kind, flags, on_gpu)
            reading.cases.update([case] if case else [])
            for note in notes:
                reading.notes.setdefault(note, []).append(number)
    return reading
