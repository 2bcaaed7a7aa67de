"""Changes to vLLM, as data, so that a part of the plugin can make all of its changes or none."""

import inspect
from collections.abc import Callable
from typing import Any

Patch = Callable[[], Any]


def expect_parameters(function: Any, known: str) -> None:
    """A new parameter may carry a meaning that amdkern would leave out, and so fails the check too."""
    found = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]
    if found != known.split():
        raise AttributeError(
            f"{function.__qualname__} takes {', '.join(found)}, and not {', '.join(known.split())}"
        )


def expect_complete(kind: type) -> None:
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        raise AttributeError(f"{kind.__name__} would need {', '.join(missing)}")
