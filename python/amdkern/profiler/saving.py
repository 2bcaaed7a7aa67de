"""Writes a tuning file as the timing goes, since a GPU's fault or a kill gives no warning."""

import os
import time
from pathlib import Path
from typing import Any

from amdkern._api import tuning

REST = 20  # times as long as a save took, before the next; each rewrites the file, which may be large


class Saver:
    def __init__(self, path: str, target: str, who: str = "--save", has_times: bool = False) -> None:
        """Refuses now what it could not save after the timing, which may take long."""
        try:
            stored = tuning.load_or_new(path)
            if has_times:
                tuning.times_in(stored)
        except ValueError as failure:
            raise ValueError(f"{who} would overwrite {path}, but {failure}") from None
        folder = Path(path).resolve().parent
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK)):
            raise ValueError(f"{who} cannot write in {folder}")
        self.path, self._target, self._who, self._due = path, target, who, 0.0
        self._times: dict[str, dict[str, Any]] = {}
        self._keys: set[str] = set()
        self._unsaved: dict[str, str | None] = {}

    @property
    def count(self) -> int:
        return len(self._keys)

    def add(self, key: str, variant: str | None) -> None:
        """None where the plan is best, and has no one name."""
        self._unsaved[key] = variant
        self._keys.add(key)

    def add_times(self, layer: str, size: int, times: dict[str, Any]) -> None:
        self._times.setdefault(layer, {})[str(size)] = times

    def save(self) -> None:
        if not (self._unsaved or self._times):
            return
        start = time.monotonic()
        try:
            tuning.save(self.path, self._target, self._unsaved, self._times)
        except (ValueError, OSError) as failure:
            raise ValueError(f"{self._who} cannot add to {self.path}: {failure}") from None
        self._unsaved, self._times = {}, {}
        self._due = time.monotonic() + REST * (time.monotonic() - start)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()
