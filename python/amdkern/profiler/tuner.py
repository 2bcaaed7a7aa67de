"""amdkern.tune: each new call is timed as it comes, so that no operand need be kept."""

import os
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack, _pop_mode_temporarily
from tqdm.auto import tqdm

import amdkern
from amdkern import _C, _devices
from amdkern._api import tuning
from amdkern._torch import verdicts
from amdkern._torch.verdicts import Contest
from amdkern.nn import intercept
from amdkern.profiler import contests
from amdkern.profiler.candidates import answer, candidates
from amdkern.profiler.contests import Outcome
from amdkern.profiler.saving import Saver

_OPTIONS = 4  # the extension's last arguments: out, workspace, stream and variant


@contextmanager
def _without_modes() -> Iterator[None]:
    """Or amdkern would serve its rival's calls."""
    with ExitStack() as stack:
        for _ in _get_current_function_mode_stack():  # type: ignore[no-untyped-call]
            stack.enter_context(_pop_mode_temporarily())
        yield


def _call_extension(name: str, _device: Any, *own: Any, variant: Any = None, stream: Any = None) -> Any:
    return getattr(_C, name)(*own, None, None, stream, variant)


class Tuner:
    def __init__(self, path: str) -> None:
        Saver(path, "", "tune", has_times=True)  # which refuses a file now, and not after the timing
        self._path, self._lock, self._is_timing = path, threading.RLock(), False
        self._savers: dict[str, Saver] = {}
        self._variants: dict[tuple[str, str], str | None] = {}  # by target and key
        self._keys: dict[tuple[str, str, int], str] = {}  # by target, layer and size
        self.outcomes: dict[tuple[str, str, int], Outcome | str] = {}  # likewise; text for a failure
        self.devices: dict[str, torch.device] = {}
        self._progress = tqdm(desc="Tuning", unit=" calls", leave=False, disable=None)

    def record_operation(self, name: str, arguments: list[Any]) -> None:
        """A call of one of amdkern's functions, which has no rival."""
        own = arguments[:-_OPTIONS]
        first = next((each for each in own if isinstance(each, torch.Tensor)), None)
        if self._is_timing or first is None or arguments[-1] is not None or name == "permute":
            return
        self.record(Contest("", 0, (first.new_empty(0), *own), partial(_call_extension, name), None))

    def record(self, contest: Contest) -> None:
        device = contest.operands[0].device
        with self._lock:
            if self._is_timing or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
                return
            self._is_timing = True
            try:
                with _without_modes(), torch.cuda.device(device if device.type == "cuda" else -1):
                    self._time_if_new(contest, verdicts.target_of(device))
            finally:
                self._is_timing = False

    def _time_if_new(self, contest: Contest, target: str) -> None:
        if (target, contest.layer, contest.size) in self.outcomes:
            return
        call = partial(contest.ours, *contest.operands)
        key = answer(call).tuning_key
        if not contest.rival and (target, key) in self._variants:
            return
        name = target, contest.layer or key, contest.size
        self.devices.setdefault(target, contest.operands[0].device)
        if target not in self._savers:
            self._savers[target] = Saver(self._path, target, "tune", has_times=True)
        # The CPU's variants are its instruction sets, of which the plan has the best.
        variants = [] if target == "cpu" else candidates(call)
        if (target, key) in self._variants:
            variants = self._shared_variant(target, key, call)
        try:
            outcome = contests.decide(contest, variants)
        except contests.FAILURES as failure:
            self.outcomes[name], self._variants[target, key] = str(failure).partition("\n")[0], None
            return
        if variants and not outcome.variant and self._variants.get((target, key)):
            self._drop_variant(target, key)
        self._keys[name], self._variants[target, key] = key, outcome.variant
        self._note(name, outcome)
        self._savers[target].save_if_due()
        self._progress.update()

    def _shared_variant(self, target: str, key: str, call: Callable[..., Any]) -> list[str]:
        """Layers that differ in a bias or a layout have one key, and so must all gain by its variant."""
        if variant := self._variants[target, key]:
            try:
                answer(call, variant)
                return [variant]
            except ValueError:
                self._drop_variant(target, key)
        return []

    def _drop_variant(self, target: str, key: str) -> None:
        for name, outcome in list(self.outcomes.items()):
            if name[0] == target and self._keys.get(name) == key and isinstance(outcome, Outcome):
                self._note(name, outcome._replace(variant=None, amdkern=outcome.plan))

    def _note(self, name: tuple[str, str, int], outcome: Outcome) -> None:
        (target, layer, size), self.outcomes[name] = name, outcome
        self._savers[target].add(self._keys[name], outcome.variant)
        if outcome.rival is not None:
            times = {each: round(getattr(outcome, each), 3) for each in tuning.TIMED}
            self._savers[target].add_times(
                layer, size, times | ({"differs": True} if outcome.differs else {})
            )

    def finish(self) -> None:
        self._progress.close()
        for saver in self._savers.values():
            saver.save()


class Summary(str):
    """A table, which names no model and holds no data. `is_sound` is False if a call failed or differed."""

    is_sound: bool

    def __repr__(self) -> str:
        return str(self)


def _row(layer: str, size: int, outcome: Outcome | str) -> str:
    if isinstance(outcome, str):
        return f"| {layer} | {size or ''} | | | | | failed: {outcome} |"
    rival = "vLLM" if layer.startswith("vLLM") else "torch"
    winner = "" if outcome.rival is None else "amdkern" if outcome.amdkern <= outcome.rival else rival
    cells = (
        layer,
        size or "",
        f"{outcome.plan:.1f}",
        f"{outcome.amdkern:.1f}",
        outcome.variant or "",
        f"{outcome.rival:.1f}" if outcome.rival else "",
    )
    return (
        f"| {' | '.join(map(str, cells))} | {f'{rival}: THE RESULTS DIFFER' if outcome.differs else winner} |"
    )


def _lines_for(device: torch.device, outcomes: dict[tuple[str, int], Outcome | str]) -> Iterator[str]:
    card = _devices.cpu() if verdicts.target_of(device) == "cpu" else amdkern.device_info(device.index or 0)
    yield f"\n{card}\n"
    yield "| Call | Tokens or images | Plan, us | Best, us | Variant | Rival, us | Served by |"
    yield "|---" * 7 + "|"
    yield from (_row(*name, outcomes[name]) for name in sorted(outcomes))
    ratios = [
        each.rival / each.amdkern
        for each in outcomes.values()
        if isinstance(each, Outcome) and each.rival and not each.differs
    ]
    wins = [ratio for ratio in ratios if ratio >= 1]
    if ratios:
        gain = f", by {statistics.geometric_mean(wins):.2f}x in their geometric mean" if wins else ""
        yield f"\namdkern wins {len(wins)} of {len(ratios)} calls{gain}. Layers hand back the others."


def _summary(tuner: Tuner) -> Summary:
    lines = [f"amdkern {amdkern.__version__}, torch {torch.__version__}"]
    for target, device in tuner.devices.items():
        lines += _lines_for(
            device, {name[1:]: each for name, each in tuner.outcomes.items() if name[0] == target}
        )
    if not tuner.outcomes:
        lines.append("The function made no call that amdkern can take, so nothing is saved.")
    summary = Summary("\n".join(lines))
    summary.is_sound = all(isinstance(each, Outcome) and not each.differs for each in tuner.outcomes.values())
    return summary


def tune(function: Callable[[], Any], path: str | os.PathLike[str]) -> Summary:
    """Call `function` once, time each new call that it makes on this machine, and add the winners to a file.

    Calls of amdkern's functions try each variant. Those of layers, and of F.linear and the convolutions, are
    timed against torch too. `AMDKERN_TUNING=path` then follows the file. Returns a summary, fit to print.
    """
    if not callable(function):
        raise TypeError(f"function is a {type(function).__name__}, but must be callable with no arguments")
    if verdicts.recorder or _C.is_batch_invariant():
        raise RuntimeError(
            "tune is running already"
            if verdicts.recorder
            else "tuning has no effect with batch invariance on"
        )
    tuner, followed = Tuner(os.fspath(path)), tuning.followed
    try:
        tuning.use(None)  # or the plan's time would be a saved variant's
        verdicts.recorder = tuner.record
        _C.set_recorder(tuner.record_operation)
        with torch.no_grad(), intercept():
            function()
    finally:
        verdicts.recorder = None
        _C.set_recorder(None)
        tuning.use(followed)
        tuner.finish()
    return _summary(tuner)
