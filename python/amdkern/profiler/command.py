"""`amdkern profile`."""

import argparse
import math
import os
import shlex
import signal
import sys
from dataclasses import asdict, replace
from typing import TextIO

import torch
from tqdm import tqdm

import amdkern
from amdkern import _C, _devices
from amdkern.profiler import commands, flags, logs, report, timing
from amdkern.profiler.case import Case
from amdkern.profiler.miopen_flags import PROGRAM
from amdkern.profiler.report import Row
from amdkern.profiler.saving import Saver
from amdkern.profiler.stopping import Stop
from amdkern.profiler.trial import Settings, Trial

FAILURES = (ValueError, TypeError, RuntimeError, MemoryError)  # of one case, after which a sweep goes on
HOPELESS = 10  # times the plan, past which a candidate is not worth a median
SIGNALLED = 128  # plus the signal's number, as shells report it


def _discard(stream: TextIO) -> None:
    """Python would otherwise try the broken stream again as it exits, and change the exit status."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _say(message: str) -> None:
    try:
        tqdm.write(f"amdkern profile: {message}", file=sys.stderr)
    except OSError:  # a run is worth finishing though nobody reads its messages
        _discard(sys.stderr)


def open_device(name: str | None) -> tuple[torch.device, amdkern.DeviceInfo]:
    """Where tensors lie, and what serves them."""
    if name == "cpu" or (name is None and not torch.cuda.is_available()):
        if name is None and _C.host_platform() == "cpu" and _devices.all_gpus():
            _say("torch does not see the GPU, so the CPU is timed; an AMD card needs torch's ROCm build")
        return torch.device("cpu"), _devices.cpu() if _C.host_platform() == "cpu" else amdkern.device_info()
    index = (name or "0").removeprefix("cuda").removeprefix(":") or "0"
    if index not in map(str, range(torch.cuda.device_count())):
        raise ValueError(
            f"--device is {name!r}, but must be cpu or a GPU's index; torch sees {torch.cuda.device_count()}"
        )
    served = amdkern.device_info(int(index))
    if served.problem:
        raise ValueError(served.problem)
    torch.cuda.set_device(int(index))
    return torch.device("cuda", int(index)), served


def _cases(arguments: argparse.Namespace) -> tuple[dict[Case, int], list[str]]:
    """Each with how often it came, and the notes on them."""
    if arguments.op not in ("log", PROGRAM):
        return dict.fromkeys(flags.sweep(arguments), 1), []
    text = logs.lines_of(arguments.file) if arguments.op == "log" else arguments.pasted.splitlines()
    reading, notes = commands.read(text), []
    has_lines = arguments.op == "log" or len(arguments.pasted.strip().splitlines()) > 1
    for note, lines in sorted(reading.notes.items(), key=lambda item: item[1][0]):
        where = f"line {lines[0]}{f' and {len(lines) - 1} more' if lines[1:] else ''}: "
        notes.append(where + note if has_lines else note)
        _say(notes[-1])
    if not reading.cases:
        hint = "; a log must be text, or be named *.gz" if arguments.op == "log" and not notes else ""
        raise ValueError(
            f"there is no `{PROGRAM} conv ...`, ckProfiler or hipblaslt-bench command that amdkern can "
            f"run{hint}"
        )
    return dict(reading.cases.items()), notes


class Sweep:
    def __init__(self, arguments: argparse.Namespace, device: torch.device, saver: Saver | None) -> None:
        self._arguments, self._saver = arguments, saver
        timer = arguments.timer if device.type == "cuda" else "host"
        self.settings = Settings(device, arguments.data == "integer", timer, arguments.rotate << 20)
        self.ceilings = timing.Ceilings(
            arguments.bandwidth or timing.measure_bandwidth(device),
            arguments.rate or timing.measure_rate(device),
        )
        self.rows: list[Row] = []

    def _peer(self, trial: Trial) -> list[timing.Timer]:
        try:
            return [trial.peer_timer()] if self._arguments.vs else []
        except FAILURES as failure:
            _say(f"torch cannot run {trial.case}: {failure}")
            return []

    def _measure(
        self, trial: Trial, variant: str | None, peer: list[timing.Timer], enough: float = math.inf
    ) -> Row:
        """A first run that takes more than `enough` microseconds is the only one."""
        timer = trial.timer(variant)
        ours, theirs = timer.sample() if enough < math.inf else 0.0, list[float]()
        if ours <= enough:
            ours, *theirs = timing.medians([timer, *peer], self._arguments.warmup, self._arguments.repeats)
        fault = None if self._arguments.no_verify else trial.check(timer)
        return Row(
            str(trial.case),
            " + ".join(trial.variants_in(variant)),
            microseconds=ours,
            tflop_per_s=trial.flops / ours / 1e6 or None,
            gb_per_s=trial.moved_bytes / ours / 1e3,
            floor_share=self.ceilings.floor(trial.moved_bytes, trial.flops) / ours,
            torch_microseconds=theirs[0] if theirs else None,
            speedup=theirs[0] / ours if theirs else None,
            status="unchecked" if self._arguments.no_verify else "wrong" if fault else "ok",
            detail=fault or "",
        )

    def _candidate(self, trial: Trial, variant: str, plan: Row) -> Row:
        try:
            row = self._measure(trial, variant, [], HOPELESS * _time_of(plan))
        except FAILURES as failure:
            row = Row(plan.case, status="failed", detail=str(failure))
        speedup = plan.torch_microseconds and row.microseconds and plan.torch_microseconds / row.microseconds
        return replace(row, variant=variant, is_plan=False, count=plan.count, speedup=speedup)

    def _profile(self, case: Case, count: int) -> list[Row]:
        trial = Trial(case, self.settings)
        plan = replace(
            self._measure(trial, trial.with_split(self._arguments.variant), self._peer(trial)), count=count
        )
        if not (self._arguments.variants or self._arguments.save):
            return [plan]
        candidates = [self._candidate(trial, variant, plan) for variant in trial.candidates()]
        rows = [plan, *sorted(candidates, key=_time_of)]
        # The candidates include the plan's own kernel, unless that is two.
        right = [row for row in rows[0 if "+" in plan.variant else 1 :] if row.status == "ok"]
        if right and self._saver:
            best = min(right, key=_time_of)
            self._saver.add(trial.key(), None if best.is_plan else best.variant)
        return rows

    def run(self, cases: dict[Case, int], stop: Stop) -> None:
        for case, count in tqdm(
            cases.items(), unit="case", leave=False, disable=None if len(cases) > 1 else True
        ):
            try:
                self.rows += self._profile(case, count)
            except FAILURES as failure:
                self.rows.append(Row(str(case), count=count, status="failed", detail=str(failure)))
            if stop.signal:  # whose exception a library swallowed
                return
            if self._saver:
                self._saver.save_if_due()


def _time_of(row: Row) -> float:
    return row.microseconds or math.inf


def _print(arguments: argparse.Namespace, about: dict[str, object], rows: list[Row]) -> int:
    """Returns the exit status of a report that was cut off, or else 0."""
    show = report.print_json if arguments.json else report.print_csv if arguments.csv else report.print_table
    try:
        show(about, rows)
        print(end="", flush=True)
    except OSError as failure:
        _discard(sys.stdout)
        if isinstance(failure, BrokenPipeError):  # as after `| head`, which needs no message
            return SIGNALLED + signal.SIGPIPE
        _say(f"error: the results cannot be printed: {failure}")
        return 2
    return 0


def _run(arguments: argparse.Namespace) -> int:
    if arguments.save is not None and arguments.no_verify:
        raise ValueError("--save keeps only variants whose results were checked, so leave out --no-verify")
    device, served = open_device(arguments.device)
    saver = None if arguments.save is None else Saver(arguments.save, str(served.target))
    cases, notes = _cases(arguments)
    sweep = Sweep(arguments, device, saver)
    about: dict[str, object] = {
        "amdkern": amdkern.__version__,
        "torch": torch.__version__,
        "device": str(served),
    }
    about |= {"timer": sweep.settings.timer, **asdict(sweep.ceilings), "notes": notes}
    try:
        with Stop() as stop:
            try:
                stop.interruptibly(lambda: sweep.run(cases, stop))
            finally:  # before anything is printed, which may fail or block
                if saver:
                    saver.save()
    finally:
        unprinted = _print(arguments, about, sweep.rows) if sweep.rows else 0
    if saver and saver.count:
        setting = f"AMDKERN_TUNING={shlex.quote(saver.path)}"
        _say(f"saved the best of {saver.count} cases; plans follow with {setting}")
    elif saver:
        _say("no case has a best variant, so nothing is saved")
    if stop.signal:
        return SIGNALLED + stop.signal
    return unprinted or any(row.status in ("wrong", "failed") for row in sweep.rows)


def main(words: list[str]) -> int:
    """Returns 1 if a result was wrong or a case failed, and 2 for bad arguments."""
    arguments = flags.parse(flags.make_parser(), words)
    try:
        with torch.no_grad():
            return int(_run(arguments))
    except (ValueError, OSError) as failure:
        _say(f"error: {failure}")
        return 2
    except KeyboardInterrupt:
        return SIGNALLED + signal.SIGINT
