"""The functions that end in a call of the extension, and how to ask about a call without running it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from amdkern import _C

Operation = Callable[..., Any]
Function = TypeVar("Function", bound=Operation)

OPERATIONS: dict[str, Operation] = {}


def operation(function: Function) -> Function:
    """Lets explain and launches take the function, which must pass `stream` on to the extension."""
    OPERATIONS[function.__name__] = function
    return function


class Answer(NamedTuple):
    plan: str  # the problem, " on " and the target, and then the choices
    workspace_bytes: int
    tuning_key: str
    launches: list[tuple[Any, ...]] | None  # None if there are too many to list
    result: Any  # of use only where the operands are meta tensors


def ask(
    function: Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target: str | None,
    *,
    lists_launches: bool = False,
) -> Answer:
    return Answer(*_C.ask(function, args, kwargs, target, lists_launches))
