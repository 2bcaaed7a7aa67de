"""Convolutions from MIOpenDriver's commands, as MIOPEN_ENABLE_LOGGING_CMD=1 logs them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from amdkern.profiler import miopen_text
from amdkern.profiler.convolutions import Axes, Conv2d, Conv3d, Geometry, brief
from amdkern.profiler.miopen_flags import DTYPES, ENDING, FIXED, FLAGS, LOGGED, USUAL, meant_by, name_of
from amdkern.profiler.transposed import BackwardData, BackwardWeight, ConvTranspose2d, ConvTranspose3d

FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS = 1, 2, 4


class _Command:
    """Raises a ValueError where it cannot run, and notes what it runs without."""

    def __init__(self, flags: Iterable[str]) -> None:
        self.notes: list[str] = []
        self._values = dict(FLAGS.values())
        self._written: dict[str, str] = {}  # the flags that the command gives, by their names
        words = iter(flags)
        for flag in words:
            if not miopen_text.FLAG.fullmatch(flag):
                raise ValueError(f"{flag!r} stands where a flag should")
            value = next(words, "--")
            if re.match(r"-\D", value):
                raise ValueError(f"{flag} has no value")
            self._set(flag, value)

    def _set(self, flag: str, value: str) -> None:
        if name := name_of(flag):
            if name in self._written and value != self._values[name]:  # the driver takes the last too
                self.notes.append(f"{flag} {value} overrides {self._quoted(name)}")
            self._values[name], self._written[name] = value, flag
        elif meant := meant_by(flag):
            raise ValueError(f"the driver has no {flag}, but has {meant}")
        else:
            self.notes.append(f"{flag} {value} is ignored")

    def _quoted(self, name: str) -> str:
        return f"{self._written.get(name, f'--{name}')} {self._values[name]}"

    def _check_ending(self) -> None:
        """Without -F or -t, nothing shows that the command ends where its text does."""
        if ENDING & self._written.keys():
            return
        given = [name for name in self._written if not name.endswith("_d")]
        last = given[-1] if given else ""
        is_halfway = last not in ("fil_w", "pad_w", "conv_stride_w", "dilation_w", "group_count")
        if given == LOGGED[: len(given)] and (is_halfway or len(given) < len(self._written)):
            raise ValueError("the command looks cut short; if it is whole, add -F 1")
        defaults = [
            f"-{short} {FLAGS[short][1]}" for short in "ncHWkyxpquvljg" if FLAGS[short][0] not in given
        ]
        if defaults:
            self.notes.append(f"the command may be cut short, and takes the driver's {' '.join(defaults)}")

    def _number(self, name: str, least: int = 1) -> int:
        value = self._values[name]
        if not re.fullmatch(r"[0-9]{1,12}", value) or int(value) < least:
            raise ValueError(f"{self._quoted(name)} must be a whole number, {least} or more")
        return int(value)

    def _axes(self, name: str, rank: int, least: int = 1) -> Axes:
        return tuple(self._number(f"{name}_{axis}", least) for axis in "dhw"[-rank:])

    def _directions(self) -> int:
        bits = self._number("forw", 0) or 7
        if bits > 7:
            raise ValueError(f"{self._quoted('forw')} names no direction")
        return bits

    def _is_transposed(self) -> bool:
        if self._values["mode"] not in ("conv", "trans"):
            raise ValueError(f"{self._quoted('mode')} must be conv or trans")
        return self._values["mode"] == "trans"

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
        """MIOpenDriver follows a pad_mode only where nothing is dilated or transposed."""
        mode = self._values["pad_mode"]
        if mode not in ("default", "same", "valid"):
            raise ValueError(f"{self._quoted('pad_mode')} must be default, same or valid")
        written = self._axes("pad", len(size), 0)
        if mode == "default":
            return written
        if self._is_transposed() or (max(dilation) > 1 and max(filter) > 1):
            kind = "transposed" if self._is_transposed() else "dilated"
            self.notes.append(f"{self._quoted('pad_mode')} is ignored, as the filter is {kind}")
            return written
        axes = zip(size, filter, stride, strict=True)
        padding = tuple(
            max(taps - (side % step or step), 0) // 2 * (mode == "same") for side, taps, step in axes
        )
        if any(written) and written != padding:
            self.notes.append(f"{self._quoted('pad_mode')} overrides the padding")
        return padding

    def _rank(self) -> int:
        if (rank := self._number("spatial_dim")) not in (2, 3):
            raise ValueError(f"{self._quoted('spatial_dim')} must be 2 or 3")
        self.notes += [
            f"{self._quoted(name)} is ignored without --spatial_dim 3"
            for name in self._written
            if rank == 2 and name.endswith("_d") and self._values[name] not in ("0", "1")
        ]
        return rank

    def _transposed_cases(self, rank: int, axes: dict[str, Axes], common: dict[str, Any]) -> list[Geometry]:
        """The gradients are then those of a plain convolution of the result's gradient."""
        more = self._axes("trans_output_pad", rank, 0)
        sides = zip(
            *(axes[name] for name in ("size", "filter", "stride", "padding", "dilation")), more, strict=True
        )
        outputs = tuple(
            (size - 1) * step + (taps - 1) * gap + 1 - 2 * pad + extra
            for size, taps, step, pad, gap, extra in sides
        )
        if min(outputs) < 1 or any(extra >= step for extra, step in zip(more, axes["stride"], strict=True)):
            raise ValueError("the padding must leave a result, and the output's must be less than the stride")
        swapped = common | {"channels": common["filters"], "filters": common["channels"]}
        of_gradient: dict[str, Any] = brief(**axes) | {"size": outputs}
        return [
            (ConvTranspose2d, ConvTranspose3d)[rank - 2](
                **common, **brief(**axes, output_padding=more), bias=self._has_bias()
            ),
            (Conv2d, Conv3d)[rank - 2](**swapped, **brief(**axes | {"size": outputs})),
            BackwardWeight(**swapped, **of_gradient),
        ]

    def _has_bias(self) -> bool:
        return bool(self._number("bias", 0))

    def cases(self, dtype: str) -> list[Geometry]:
        for name, value in FIXED.values():
            if self._values[name] != value:
                raise ValueError(f"amdkern has nothing like {self._quoted(name)}")
        self.notes += [
            f"{self._quoted(name)} is ignored"
            for name, value in USUAL.values()
            if self._values[name] != value
        ]
        self._check_ending()
        directions, rank = self._directions(), self._rank()
        size, filter, stride, dilation = (
            self._axes(name, rank) for name in ("in", "fil", "conv_stride", "dilation")
        )
        axes = {"size": size, "filter": filter, "stride": stride, "dilation": dilation}
        axes["padding"] = self._padding(**axes)
        common: dict[str, Any] = {
            "dtype": dtype,
            "batch": self._number("batchsize"),
            "channels": self._number("in_channels"),
            "filters": self._number("out_channels"),
            "groups": self._number("group_count", 0) or 1,
            "layout": self._layout(rank),
        }
        if self._is_transposed():
            each = self._transposed_cases(rank, axes, common)
        elif any(self._axes("trans_output_pad", rank, 0)):
            raise ValueError("an output padding needs -m trans")
        else:
            forward = (Conv2d, Conv3d)[rank - 2](**common, **brief(**axes), bias=self._has_bias())
            backward: dict[str, Any] = common | brief(**axes) | {"size": size}  # whose values tell the rank
            each = [forward, BackwardData(**backward), BackwardWeight(**backward)]
        return [
            case
            for bit, case in zip((FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS), each, strict=True)
            if directions & bit
        ]


@lru_cache(maxsize=4096)  # a log has the same commands at every step
def interpret(kind: str, flags: tuple[str, ...]) -> tuple[list[Geometry], list[str]]:
    if kind not in DTYPES:
        return [], [f"skipped: {kind} is not one of {', '.join(DTYPES)}"]
    try:
        command = _Command(flags)
        return command.cases(DTYPES[kind]), command.notes
    except ValueError as reason:
        return [], [f"skipped: {reason}"]
