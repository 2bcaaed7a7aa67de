"""Keeps what compilers have made, for any checkout to reuse, in the folder that AMDKERN_BUILD_CACHE names.

An entry is RECIPE/FINGERPRINT.zip. It appears whole or not at all, so processes need no lock.
"""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile
from zlib import error as ZlibError

VERSIONS_KEPT, DAYS_KEPT = 4, 14
DIGEST = "[0-9a-f]" * 64

Files = Mapping[str, bytes]


def folder() -> Path | None:
    return Path(name).expanduser().absolute() if (name := os.environ.get("AMDKERN_BUILD_CACHE")) else None


def _last_used(entry: Path) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:  # another process has just removed it
        return 0


def _newest_first(recipe: Path) -> list[Path]:
    return sorted(recipe.glob(f"{DIGEST}.zip"), key=_last_used, reverse=True)


def find(recipe: str, fingerprint_of: Callable[[Files], str]) -> tuple[str, Files] | None:
    """The entry whose inputs, which its own files list, still have the fingerprint that it was kept under."""
    for entry in _newest_first(root / recipe) if (root := folder()) else []:
        with suppress(OSError, BadZipFile, ZlibError), ZipFile(entry) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
            if fingerprint_of(files) == entry.stem:
                os.utime(entry)
                return entry.stem, files
    return None


def keep(recipe: str, fingerprint: str, files: Files) -> None:
    """A cache that cannot be written only makes the next build slower."""
    if not (root := folder()):
        return
    with suppress(OSError):
        (root / recipe).mkdir(parents=True, exist_ok=True)
        draft = tempfile.NamedTemporaryFile(dir=root / recipe, delete=False)  # noqa: SIM115
        with draft, ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        os.replace(draft.name, root / recipe / f"{fingerprint}.zip")
        for entry in _newest_first(root / recipe)[VERSIONS_KEPT:]:
            entry.unlink()


def remove_unused() -> None:
    oldest = time.time() - DAYS_KEPT * 24 * 3600
    for recipe in root.glob(DIGEST) if (root := folder()) else []:
        with suppress(OSError):
            for entry in recipe.iterdir():
                if entry.stat().st_mtime < oldest:
                    entry.unlink()
            recipe.rmdir()  # only if that emptied it
