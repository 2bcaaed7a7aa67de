"""One case on one device: its operands, its candidate kernels, and the check of what was timed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import amdkern
from amdkern._api.explain import tuning_key
from amdkern.profiler.candidates import candidates
from amdkern.profiler.case import Case, Data, bytes_of
from amdkern.profiler.timing import Timer

MAX_TURNS = 512
MAX_CPU_FLOPS = 10**10  # in a run; a case that reaches it is bound by arithmetic, and not by caches
MAX_NORM_SLACK = 2**-6


@dataclass(frozen=True)
class Settings:
    device: torch.device
    integers: bool = False
    timer: str = "graph"
    rotated_bytes: int = 512 << 20  # twice the last cache of an MI300X


@contextmanager
def _full_precision() -> Iterator[None]:
    """With no TF32, and no time spent on choosing a kernel that runs once."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        yield


class Trial:
    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self._settings, self._function = case, settings, getattr(amdkern, case.op)
        data = Data(settings.device, settings.integers)
        self._turns = [case.operands(data)]
        self._arguments = [case.arguments(self._turns[0])]
        result = self._function(**self._arguments[0])
        count = -(-settings.rotated_bytes // (case.bytes_read(self._turns[0]) + bytes_of(result)))
        self.flops = case.flops(result)
        if settings.device.type == "cpu":
            count = min(count, MAX_CPU_FLOPS // max(self.flops, 1))
        self._turns += [case.next_turn(self._turns[0], data) for _ in range(1, min(count, MAX_TURNS))]
        self._arguments += map(case.arguments, self._turns[1:])
        self.moved_bytes = sum(map(case.bytes_read, self._turns)) // len(self._turns) + bytes_of(result)
        self.has_plan = case.has_variants

    def _plan(self, variant: str | None) -> str:
        return amdkern.explain(self._function, **self._arguments[0], variant=variant)

    def launches(self, variant: str | None) -> list[amdkern.Launch]:
        return amdkern.launches(self._function, **self._arguments[0], variant=variant)

    def key(self) -> str:
        return tuning_key(self._function, **self._arguments[0])

    def variants_in(self, variant: str | None) -> list[str]:
        """The kernels that a call runs, as its plan names them."""
        return list(dict.fromkeys(re.findall(r"variant (\w+)", self._plan(variant)))) if self.has_plan else []

    def _split_suffix(self) -> str:
        """The CPU never splits K."""
        suffix = self.case.variant_suffix()
        return "" if not suffix or " on cpu: " in self._plan(None) else suffix

    def with_split(self, variant: str | None) -> str | None:
        """The variant that gives the case's split of K."""
        if not (suffix := self._split_suffix()):
            return variant
        name = (variant or self.variants_in(None)[0]).partition("_split")[0]
        if not re.search(r"\dx\d", name):
            raise ValueError(
                f"variant {name} cannot split K: name a tile with --variant, or leave out --split-k"
            )
        return name + suffix

    def candidates(self) -> list[str]:
        if not self.has_plan:
            return []
        has_split = bool(getattr(self.case, "split_k", 0))
        return candidates(partial(self._function, **self._arguments[0]), self._split_suffix(), not has_split)

    def timer(self, variant: str | None = None) -> Timer:
        options = {"variant": variant} if variant else {}
        calls = [partial(self._function, **arguments, **options) for arguments in self._arguments]
        return Timer(calls, self._settings.timer, self._settings.device)

    def peer_timer(self) -> Timer:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            calls = [self.case.peer(operands) for operands in self._turns]
            return Timer(calls, self._settings.timer, self._settings.device)

    @cached_property
    def _references(self) -> list[Tensor]:
        """Of the first turn and the last."""
        turns = self._turns[:: max(len(self._turns) - 1, 1)] if self.case.turns_differ else self._turns[:1]
        with _full_precision():
            return [self.case.reference(operands) for operands in turns]

    def _fault(self, result: Any, wanted: Tensor) -> str | None:
        values = self.case.values_of(result)
        tolerance = self.case.tolerance(values.dtype)
        if self._settings.integers and self.case.is_exact_on_integers():
            wanted = wanted.round().to(values.dtype)
            wrong = values != wanted
        else:
            error, norm = (values - wanted).abs_(), wanted.square().sum().sqrt()
            allowed = (
                wanted.abs().mul_(tolerance.relative).add_(tolerance.slack * norm / wanted.numel() ** 0.5)
            )
            wrong = ~(error <= allowed)
            share = error.square_().sum().sqrt() / norm
            if not wrong.any() and share > tolerance.relative + min(tolerance.slack, MAX_NORM_SLACK):
                return f"the error is {share:.2%} of the result"
        if not wrong.any():
            return None
        first = tuple(
            int(index) for index in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape)
        )
        where = f"{list(first)} is {float(values[first]):g}, and not {float(wanted[first]):g}"
        return f"{int(wrong.sum())} of {wrong.numel()} values; {where}"

    def check(self, timer: Timer) -> str | None:
        """What is wrong with the results that the timed calls left, or None. Each buffer has been reused."""
        ends = timer.results[0], timer.results[-1]
        wanted = self._references[0], self._references[-1]
        return next(filter(None, map(self._fault, ends, wanted)), None)
