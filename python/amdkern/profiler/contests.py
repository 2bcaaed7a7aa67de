"""Times one real call: with its plan, with each variant, and by its rival."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amdkern._torch.verdicts import Contest
from amdkern.profiler.case import copy_of
from amdkern.profiler.timing import Timer, medians

FAILURES = (ValueError, TypeError, RuntimeError, MemoryError)
ROTATED_BYTES = {"cuda": 512 << 20, "cpu": 64 << 20}  # twice the last cache of an MI300X, and of most CPUs
MAX_TURNS = 32
WORTH_SAVING = 0.97  # of the plan's time; a smaller gain may be noise
VARIANTS_TOLERANCE = 2**-5  # some round their sums or their tokens otherwise


class Outcome(NamedTuple):
    variant: str | None  # if one beats the plan
    amdkern: float  # microseconds, with that variant
    plan: float
    rival: float | None
    differs: bool  # from the rival's result


def _mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, torch.nn.Module):
        twin = copy.copy(value)
        for name in ("_parameters", "_buffers"):
            vars(twin)[name] = {key: _mapped(function, each) for key, each in vars(value)[name].items()}
        return twin
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))(_mapped(function, each) for each in value)
    return value


def _turns(operands: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """Copies at other addresses, since a model's weights are not in a cache when their layer starts."""
    sizes: list[int] = []
    _mapped(lambda each: sizes.append(each.nbytes), operands)
    count = min(ROTATED_BYTES[operands[0].device.type] // max(sum(sizes), 1), MAX_TURNS)
    return [operands, *(_mapped(copy_of, operands) for _ in range(1, count))]


def _agree(result: Tensor, wanted: Tensor, tolerance: float) -> bool:
    ours, theirs = (each.detach().float().nan_to_num(0, 0, 0) for each in (result, wanted))
    peak = theirs.abs().max().clamp(min=1e-30) if theirs.numel() else 1
    return bool(((ours - theirs) / peak).norm() <= tolerance * (theirs / peak).norm())


def _right_variants(
    timer_of: Callable[[str], Timer], variants: list[str], wanted: Tensor
) -> Iterator[tuple[float, str]]:
    for variant in variants:
        with suppress(*FAILURES):
            timer = timer_of(variant)
            microseconds = timer.sample()
            if _agree(timer.results[0], wanted, VARIANTS_TOLERANCE):
                yield microseconds, variant


def decide(contest: Contest, variants: list[str]) -> Outcome:
    turns, device = _turns(contest.operands), contest.operands[0].device

    def timer_of(function: Callable[..., Any], **options: Any) -> Timer:
        calls = [partial(function, *turn, **options) for turn in turns]
        return Timer(calls, "graph" if contest.can_capture else "eager", device)

    timers, wanted = {"plan": timer_of(contest.ours)}, contest.ours(*contest.operands)
    right = _right_variants(lambda variant: timer_of(contest.ours, variant=variant), variants, wanted)
    _, best = min(right, default=(0, None))
    if best:
        timers["best"] = timer_of(contest.ours, variant=best)
    if contest.rival:
        timers["rival"] = timer_of(contest.rival)
    times = dict(zip(timers, medians(list(timers.values()), 1, 5), strict=True))
    differs = "rival" in timers and not _agree(wanted, timers["rival"].results[0], contest.tolerance)
    if not best or times["best"] > WORTH_SAVING * times["plan"]:
        best, times["best"] = None, times["plan"]
    return Outcome(best, times["best"], times["plan"], times.get("rival"), differs)
