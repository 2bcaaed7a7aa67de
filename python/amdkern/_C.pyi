from collections.abc import Callable
from typing import Any

MAX_RECORDED_LAUNCHES: int

def __getattr__(name: str) -> Callable[..., Any]:
    """The operations of csrc/ops/ops.def. Each takes every argument by position, as its binding says."""

def ask(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target: str | None,
    lists_launches: bool,
    /,
) -> tuple[str, int, str, list[tuple[Any, ...]] | None, Any]:
    """The fields of _api.operations.Answer."""

def wvsplitk_variants() -> tuple[str, ...]: ...
def weight_formats() -> list[str]: ...
def target_named(name: str | None, /) -> str | None:
    """The target that serves a card, a chip or a target, however it is spelt."""

def built_targets() -> dict[str, str]:
    """From target to the compiler that built it."""

def set_pip_hip_library(path: bytes, /) -> None: ...
def runtime(platform: str, /) -> tuple[str, str, int]:
    """Path, version and device count, or a RuntimeError that says why there is none."""

def gpu(platform: str, index: int, /) -> tuple[str, str, int, str | None, str | None]:
    """Product name, chip, compute units, and either its target or the reason why it has none."""

def cpu() -> tuple[str, int]:
    """The CPU's best variant, and its threads."""

def host_platform() -> str:
    """Where CPU tensors run."""

def launch_counts(platform: str, index: int, /) -> dict[str, int]:
    """Every kernel of a GPU's target, and how often this process has launched it there."""

def selftest(platform: str, index: int, kernel: str, stress_runs: int = 0, /) -> tuple[int, int, str]:
    """Elements checked, elements wrong, and the first wrong one in words."""

def set_tuning(tuning: object, /) -> None: ...
def set_recorder(recorder: Callable[[str, list[Any]], None] | None, /) -> None:
    """It gets the name and the arguments of each checked call that has variants, before the call runs."""

def set_batch_invariant(enabled: bool, /) -> None: ...
def is_batch_invariant() -> bool: ...
def limit_reach(bytes: int | None, /) -> None: ...
def log_enabled() -> bool: ...
def log_once(line: str, /) -> None: ...
