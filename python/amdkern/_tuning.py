"""Tuning files: the variant that `amdkern profile --save` found best for each problem on each target."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

from amdkern import _C

FORMAT, VERSION = "amdkern-tuning", 1
MAX_BYTES = 64 << 20

Variants = dict[str, dict[str, str]]  # by target, and then by the keys of csrc/ops/keys.c


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z0-9_]+", value))


def read(path: str) -> Variants:
    """Raises an OSError, or a ValueError that says what is wrong with the file."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as failure:
        raise ValueError(f"it is not JSON: {failure}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError("`amdkern profile --save` did not write it")
    if stored.get("version") != VERSION:
        raise ValueError(f"its version is {stored.get('version')!r}, but this release reads {VERSION}")
    variants = stored.get("variants")
    if not isinstance(variants, dict) or not all(
        isinstance(of_target, dict) and all(map(_is_name, of_target.values()))
        for of_target in variants.values()
    ):
        raise ValueError('its "variants" must give, for each target, the name of a variant for each problem')
    return variants


def read_if_there(path: str) -> Variants:
    return read(path) if Path(path).exists() else {}


def save(path: str, target: str, best: Mapping[str, str | None]) -> None:
    """Adds to what the file holds, and replaces it in one step. None leaves a problem to the plan."""
    variants, real = read_if_there(path), Path(path).resolve()
    variants[target] = {key: name for key, name in {**variants.get(target, {}), **best}.items() if name}
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        draft.write_text(
            json.dumps({"format": FORMAT, "version": VERSION, "variants": variants}, indent=1) + "\n"
        )
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)


class Tuning:
    """What the extension asks before it plans a call."""

    def __init__(self, path: str) -> None:
        self._path, self._variants = path, read(path)

    def variant_for(self, target: str, key: str) -> str | None:
        if target not in self._variants:
            known = ", ".join(name for name, saved in self._variants.items() if saved) or "no target"
            self._variants[target] = {}
            message = (
                f"AMDKERN_TUNING: {self._path} is for {known}, so plans for {target} keep their defaults"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self._variants[target].get(key)


def follow(path: str) -> None:
    try:
        _C.set_tuning(Tuning(path))
    except (OSError, ValueError) as failure:
        message = f"AMDKERN_TUNING: {path} is ignored, and plans keep their defaults: {failure}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
