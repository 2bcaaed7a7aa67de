"""`--save`: writes a sweep's best variants as it goes, since a GPU's fault or a kill gives no warning."""

import os
import time
from pathlib import Path

from amdkern._api import tuning

REST = 20  # times as long as a save took, before the next; each rewrites the file, which may be large


class Saver:
    def __init__(self, path: str, target: str) -> None:
        """Refuses now what it could not save after the timing, which may take long."""
        try:
            tuning.load_or_new(path)
        except ValueError as failure:
            raise ValueError(f"--save would overwrite {path}, but {failure}") from None
        folder = Path(path).resolve().parent
        if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK)):
            raise ValueError(f"--save cannot write in {folder}")
        self.path, self._target, self._due = path, target, 0.0
        self._keys: set[str] = set()
        self._unsaved: dict[str, str | None] = {}

    @property
    def count(self) -> int:
        return len(self._keys)

    def add(self, key: str, variant: str | None) -> None:
        """None where the plan is best, and has no one name."""
        self._unsaved[key] = variant
        self._keys.add(key)

    def save(self) -> None:
        if not self._unsaved:
            return
        start = time.monotonic()
        try:
            tuning.save(self.path, self._target, self._unsaved)
        except (ValueError, OSError) as failure:
            raise ValueError(f"--save cannot add to {self.path}: {failure}") from None
        self._unsaved = {}
        self._due = time.monotonic() + REST * (time.monotonic() - start)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()
