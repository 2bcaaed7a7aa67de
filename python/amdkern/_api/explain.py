"""Questions about a call, answered without running it."""

import inspect
from collections import Counter
from typing import Any, NamedTuple

from amdkern import _C
from amdkern._api.gemm import wvsplitk_gemm
from amdkern._api.libraries import speaks_torch
from amdkern._api.linear import linear
from amdkern._api.operations import OPERATIONS, Answer, Operation, ask


class Launch(NamedTuple):
    """One launch of a kernel."""

    kernel: str  # as a GPU's profiler shows it
    workgroups: int
    waves: int  # in each workgroup
    tile: tuple[int, int, int] | None  # tokens, weight rows, and K a step; None for a pass
    splits: int  # of K


def _find(op: Operation | str) -> Operation:
    functions = {**OPERATIONS, "linear": linear}
    for name, function in functions.items():
        if op is function or (isinstance(op, str) and op == name):
            return function
    raise ValueError(f"op is {op!r}, but must be one of these functions, or its name: {', '.join(functions)}")


def _why_torch_serves(args: tuple[Any, ...], kwargs: dict[str, Any], target: str | None) -> str | None:
    call = inspect.signature(linear).bind(*args, **kwargs)
    call.apply_defaults()
    target = _C.target_named(target)
    if not speaks_torch(type(call.arguments["x"])):
        return None
    from amdkern._torch import gate

    return gate.why_not_linear(**call.arguments, target=target)


def _ask(
    op: Operation | str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target: str | None,
    lists_launches: bool,
) -> Answer:
    function = _find(op)
    if function is linear:
        if reason := _why_torch_serves(args, kwargs, target):
            return Answer(f"linear goes to torch: {reason}", 0, "", [], None)
        function = wvsplitk_gemm
    return ask(function, args, kwargs, target, lists_launches=lists_launches)


def _launches_in(answer: Answer) -> list[Launch] | None:
    return None if answer.launches is None else list(map(Launch._make, answer.launches))


def launches(op: Operation | str, *args: Any, target: str | None = None, **kwargs: Any) -> list[Launch]:
    """The kernels that `op(*args, **kwargs)` would launch, in order. The CPU and torch launch none of them.

    A `target` such as "MI300X" or "gfx942" plans for a card that need not be there, and lets operands be meta
    tensors. An argument that fails amdkern's checks raises, and so does a call of over 65536 launches.
    """
    listed = _launches_in(_ask(op, args, kwargs, target, True))
    if listed is None:
        raise ValueError(f"the call makes more than {_C.MAX_RECORDED_LAUNCHES} launches, too many to list")
    return listed


def _in_words(listed: list[Launch] | None) -> str:
    if listed is None:
        return f"more than {_C.MAX_RECORDED_LAUNCHES} kernels"
    counts = Counter(launch.kernel for launch in listed)
    return ", ".join(f"{kernel} {count} times" if count > 1 else kernel for kernel, count in counts.items())


def explain(op: Operation | str, *args: Any, target: str | None = None, **kwargs: Any) -> str:
    """Say in one line what `op(*args, **kwargs)` would launch, and by what plan.

    It takes what launches() does. The text is for people, and may change between releases.
    """
    answer = _ask(op, args, kwargs, target, True)
    kernels = _in_words(_launches_in(answer))
    return answer.plan.replace(" on ", f" launches {kernels} on ", 1) if kernels else answer.plan


def workspace_size(op: Operation | str, *args: Any, target: str | None = None, **kwargs: Any) -> int:
    """The bytes that `op(*args, **kwargs)` needs in `workspace=`. Strides and alignment count too."""
    return _ask(op, args, kwargs, target, False).workspace_bytes


def tuning_key(op: Operation, *args: Any, target: str | None = None, **kwargs: Any) -> str:
    return _ask(op, args, kwargs, target, False).tuning_key
