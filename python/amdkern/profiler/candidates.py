"""The kernels that could take a call."""

from collections.abc import Callable
from typing import Any

from amdkern._api.operations import Answer, ask

SPLITS = (1, 2, 4, 8)
SPLIT_WORKSPACE = 64 << 20  # a split with more partial sums than this has work enough for any chip


def answer(call: Callable[..., Any], variant: str | None = None) -> Answer:
    """`call` has all its arguments but `variant` and `stream`."""
    return ask(call, (), {"variant": variant}, None)


def _names(call: Callable[..., Any]) -> list[str]:
    try:
        answer(call, "?")
    except ValueError as refusal:
        return str(refusal).partition("must be one of ")[2].partition(";")[0].split(", ")
    return []


def candidates(call: Callable[..., Any], own_suffix: str = "", tries_splits: bool = True) -> list[str]:
    """Every variant that can take it, with a few splits of K, and no two with one plan."""
    splits = [f"_split{count}" for count in SPLITS if tries_splits]
    most_bytes = answer(call).workspace_bytes + SPLIT_WORKSPACE
    by_plan: dict[str, str] = {}
    for name in _names(call):
        for suffix in (own_suffix, *splits):
            try:
                planned = answer(call, name + suffix)
            except ValueError:
                continue
            if suffix not in splits or planned.workspace_bytes <= most_bytes:
                by_plan.setdefault(planned.plan, name + suffix)
    return list(by_plan.values())
