"""Runs compilers in parallel, each only if neither build/ nor the cache has the result already."""

import fcntl
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from buildlib import cache
from buildlib.tables import ROOT

# Through these, a compiler takes options, headers or programs that its command does not show.
COMPILERS_VARIABLES = re.compile(
    r"(HIPCC|HIP_CLANG|NVCC|CCC)_\w+|CPATH|C(PLUS)?_INCLUDE_PATH|COMPILER_PATH|GCC_EXEC_PREFIX"
)
OWN_SOURCE = Path(__file__).read_bytes()  # what a job does with its command is part of its recipe

Item = TypeVar("Item")
Result = TypeVar("Result")


class BuildError(SystemExit):
    """Ends the build with a message, and no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(f"amdkern: {message}")


class CompileError(RuntimeError):
    pass


def report(message: str) -> None:
    print(f"amdkern: {message}", file=sys.stderr, flush=True)


def call(command: Sequence[str]) -> None:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise CompileError(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")


def version_of(*program: str) -> str:
    """All that a program says of its version, which tells one build of a release from another."""
    try:
        return subprocess.run(
            [*program, "--version"], cwd=ROOT, capture_output=True, text=True, errors="replace", check=False
        ).stdout
    except OSError:
        return ""


@functools.cache
def _files_by_name(folders: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in sorted(path for folder in folders for path in (ROOT / folder).rglob("*")):
        found.setdefault(path.name, []).append(relative(path))
    return found


def _read_dependencies(path: Path) -> list[str]:
    """Those in the checkout are named from its root, so that another checkout looks at its own."""
    _, _, listed = path.read_text().replace("\\\n", " ").partition(": ")
    names = (word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", listed))
    return [relative(Path(name).resolve()) if os.path.isabs(name) else name for name in names]


@dataclass(frozen=True)
class Job:
    """Its command must name files of the checkout by relative(), for the cache to serve other checkouts."""

    command: Sequence[str]  # less the options that name the output and the dependency file
    output: Path
    tool: str  # whatever else decides the result, such as the compiler's version
    inputs: Sequence[Path] = ()  # for a link, which writes no dependency file
    dependency_flags: Sequence[str] = ("-MD", "-MF", "{}")  # the file's name goes in the braces
    is_cached: bool = True

    def _recipe(self) -> str:
        fields = [value for name, value in vars(self).items() if name not in ("output", "inputs")]
        variables = sorted(item for item in os.environ.items() if COMPILERS_VARIABLES.fullmatch(item[0]))
        return hashlib.sha256(OWN_SOURCE + json.dumps([fields, variables]).encode()).hexdigest()

    def _fingerprint(self, recipe: str, inputs: Iterable[str]) -> str:
        """It covers each input's namesakes too, as a new one may come first on the search path."""
        namesakes = _files_by_name(tuple(word[2:] for word in self.command if word.startswith("-I")))
        digest = hashlib.sha256(recipe.encode())
        for name in inputs:
            with open(os.path.join(ROOT, name), "rb") as file:
                content = file.read()
            digest.update(repr((name, len(content), namesakes.get(os.path.basename(name)))).encode())
            digest.update(content)
        return digest.hexdigest()

    def _suffixes(self) -> list[str]:
        """Of the files that it makes."""
        return [self.output.suffix, ".inputs"]

    def _input_names(self) -> list[str]:
        return list(map(relative, self.inputs)) or self.output.with_suffix(".inputs").read_text().splitlines()

    def _is_current(self, recipe: str) -> bool:
        try:
            stamp = self.output.with_suffix(".stamp").read_text()
            return self.output.exists() and stamp == self._fingerprint(recipe, self._input_names())
        except OSError:
            return False

    def run(self) -> None:
        recipe, stamp = self._recipe(), self.output.with_suffix(".stamp")
        if self._is_current(recipe):
            return
        self.output.parent.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        if fingerprint := self._restore(recipe) or self._make(recipe):
            stamp.write_text(fingerprint)

    def _restore(self, recipe: str) -> str | None:
        found = self.is_cached and cache.find(
            recipe, lambda files: self._fingerprint(recipe, files[".inputs"].decode().splitlines())
        )
        if not found:
            return None
        fingerprint, files = found
        for suffix in self._suffixes():
            self.output.with_suffix(suffix).write_bytes(files[suffix])
        return fingerprint

    def _make(self, recipe: str) -> str | None:
        """No fingerprint if an input was edited meanwhile, as the compiler may have read either text."""
        started, listing = time.time_ns(), self.output.with_suffix(".d")
        if self.inputs:
            self._compile(self.command)
        else:
            self._compile(
                [*self.command, *(flag.format(relative(listing)) for flag in self.dependency_flags)]
            )
            self.output.with_suffix(".inputs").write_text("\n".join(_read_dependencies(listing)))
            listing.unlink()
        names = self._input_names()
        fingerprint = self._fingerprint(recipe, names)
        if not names or any(started < (ROOT / name).stat().st_ctime_ns for name in names):
            return None
        if self.is_cached:
            files = {suffix: self.output.with_suffix(suffix).read_bytes() for suffix in self._suffixes()}
            cache.keep(recipe, fingerprint, files)
        return fingerprint

    def _compile(self, command: Sequence[str]) -> None:
        call([*command, "-o", relative(self.output)])


@dataclass(frozen=True)
class JobWithPrologue(Job):
    """Compiles a kernel to a listing, which stays beside the output, and assembles that with a new start."""

    prologue: Sequence[str] = ()
    assemble: Sequence[str] = ()

    def _suffixes(self) -> list[str]:
        return [*super()._suffixes(), ".s"]

    def _compile(self, command: Sequence[str]) -> None:
        listing, entry = self.output.with_suffix(".s"), f"\n{self.output.stem}:"
        call([*command, "-S", "-o", relative(listing)])
        before, after = listing.read_text().split(entry)
        listing.write_text("\n\t".join([before + entry, *self.prologue]) + after)
        call([*self.assemble, relative(listing), "-o", relative(self.output)])


def relative(path: Path) -> str:
    """hipcc and nvcc pass their arguments through a shell, so the checkout's own name stays out of them."""
    return str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """For builds that several test processes may ask for at the same time."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


def run_all(jobs: Iterable[Job]) -> None:
    in_parallel(Job.run, jobs)
