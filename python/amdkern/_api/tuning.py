"""Tuning files: each problem's best variant on each target, and how layers compare with their rivals."""

import fcntl
import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from amdkern import _C

FORMAT, VERSIONS = "amdkern-tuning", (1, 2)  # the second adds "times"
MAX_BYTES = 64 << 20

Variants = dict[str, dict[str, str]]  # by target, and then by the keys of csrc/ops/keys.c

# By target, by layer, and by its tokens or images: microseconds for each of TIMED.
Times = dict[str, dict[str, dict[str, dict[str, float]]]]
TIMED = ("amdkern", "plan", "rival")  # with the best variant, with none, and by torch or vLLM


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z0-9_]+", value))


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Files that were joined by hand may name a target twice, and JSON would keep only the last."""
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key].update(value)
        else:
            merged[key] = value
    return merged


def _are_times(value: Any, depth: int = 3) -> bool:
    if not isinstance(value, dict):
        return False
    if not depth:
        return all(type(value.get(name)) in (int, float) and value[name] > 0 for name in TIMED)
    has_sizes = depth > 1 or all(re.fullmatch(r"[0-9]{1,18}", size) for size in value)
    return has_sizes and all(_are_times(each, depth - 1) for each in value.values())


def _load(path: str) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        stored = json.loads(content, object_pairs_hook=_merged)
    except (ValueError, RecursionError) as failure:
        raise ValueError(f"it is not JSON: {failure}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError("`amdkern tune` or `amdkern profile --save` did not write it")
    if stored.get("version") not in VERSIONS:
        raise ValueError(
            f"its version is {stored.get('version')!r}, but this release reads up to {VERSIONS[-1]}"
        )
    variants = stored.get("variants")
    if not isinstance(variants, dict) or not all(
        isinstance(of_target, dict) and all(map(_is_name, of_target.values()))
        for of_target in variants.values()
    ):
        raise ValueError('its "variants" must give, for each target, the name of a variant for each problem')
    if stored["version"] > 1 and not _are_times(stored.get("times")):
        raise ValueError(
            f'its "times" must give, for each target, layer and size, those of {", ".join(TIMED)}'
        )
    return stored


def read(path: str) -> Variants:
    """Raises an OSError, or a ValueError that says what is wrong with the file."""
    variants: Variants = _load(path)["variants"]
    return variants


def load_or_new(path: str) -> dict[str, Any]:
    """The whole file, with any field that its owner added."""
    return _load(path) if Path(path).exists() else {"format": FORMAT, "version": 1, "variants": {}}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The file cannot hold the lock itself, since each save replaces it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace(path: Path, text: str) -> None:
    """In one step, so that neither a reader nor a crash meets half a file."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def times_in(stored: dict[str, Any]) -> Times:
    """Makes it a file of version 2."""
    if stored["version"] == 1 and "times" in stored:
        raise ValueError('it has a field "times" of its own')
    stored["version"] = 2
    times: Times = stored.setdefault("times", {})
    return times


def save(
    path: str, target: str, best: Mapping[str, str | None], times: Mapping[str, Any] | None = None
) -> None:
    """Adds to what the file holds, in turn with other processes. None leaves a problem to the plan."""
    real = Path(path).resolve()
    with _locked(real.parent):
        stored = load_or_new(path)
        variants = stored["variants"]
        variants[target] = {key: name for key, name in {**variants.get(target, {}), **best}.items() if name}
        for layer, sizes in (times or {}).items():
            times_in(stored).setdefault(target, {}).setdefault(layer, {}).update(sizes)
        text = json.dumps(stored, indent=1) + "\n"
        if len(text) > MAX_BYTES:
            raise ValueError(f"it would be larger than {MAX_BYTES >> 20} MiB")
        _replace(real, text)


class Tuning:
    """What the extension asks before it plans a call, and a layer before it takes one."""

    def __init__(self, path: str) -> None:
        stored = _load(path)
        self._path = path
        self._variants: Variants = stored["variants"]
        self.times: Times = stored["times"] if stored["version"] > 1 else {}

    def variant_for(self, target: str, key: str) -> str | None:
        if target not in self._variants:
            known = ", ".join(name for name, saved in self._variants.items() if saved) or "no target"
            self._variants[target] = {}
            message = (
                f"AMDKERN_TUNING: {self._path} is for {known}, so plans for {target} keep their defaults"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self._variants[target].get(key)


followed: Tuning | None = None


def use(tuning: Tuning | None) -> None:
    global followed
    followed = tuning
    _C.set_tuning(tuning)


def follow(path: str) -> None:
    try:
        use(Tuning(path))
    except (OSError, ValueError) as failure:
        message = f"AMDKERN_TUNING: {path} is ignored, and plans keep their defaults: {failure}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
