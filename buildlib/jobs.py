"""Runs compilers in parallel, each only if its command or one of its inputs has changed."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from buildlib.tables import ROOT


class BuildError(SystemExit):
    """Ends the build with a message, and no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(f"amdkern: {message}")


class CompileError(RuntimeError):
    pass


def report(message: str) -> None:
    print(f"amdkern: {message}", file=sys.stderr, flush=True)


def _call(command: Sequence[str]) -> None:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise CompileError(f"{shlex.join(command)}\n{done.stdout}{done.stderr}")


@dataclass(frozen=True)
class Job:
    command: Sequence[str]  # less the options that name the output and the dependency file
    output: Path
    compiler_version: str
    inputs: Sequence[Path] = ()  # for a link, which writes no dependency file
    dependency_flags: Sequence[str] = ("-MMD", "-MF")  # the file's name follows

    def _input_paths(self) -> Sequence[Path]:
        if self.inputs:
            return self.inputs
        _, _, listed = self.output.with_suffix(".d").read_text().replace("\\\n", " ").partition(": ")
        return [ROOT / word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", listed)]

    def _fingerprint(self) -> str:
        recipe = [value for name, value in vars(self).items() if name not in ("output", "inputs")]
        digest = hashlib.sha256(json.dumps(recipe).encode())
        for path in self._input_paths():
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def is_current(self) -> bool:
        try:
            return (
                self.output.exists() and self.output.with_suffix(".stamp").read_text() == self._fingerprint()
            )
        except OSError:
            return False

    def run(self) -> None:
        if self.is_current():
            return
        stamp = self.output.with_suffix(".stamp")
        self.output.parent.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        dependencies = (
            [] if self.inputs else [*self.dependency_flags, relative(self.output.with_suffix(".d"))]
        )
        self._compile([*self.command, *dependencies])
        stamp.write_text(self._fingerprint())

    def _compile(self, command: Sequence[str]) -> None:
        _call([*command, "-o", relative(self.output)])


@dataclass(frozen=True)
class JobWithPrologue(Job):
    """Compiles a kernel to a listing, which stays beside the output, and assembles that with a new start."""

    prologue: Sequence[str] = ()
    assemble: Sequence[str] = ()

    def _compile(self, command: Sequence[str]) -> None:
        listing, entry = self.output.with_suffix(".s"), f"\n{self.output.stem}:"
        _call([*command, "-S", "-o", relative(listing)])
        before, after = listing.read_text().split(entry)
        listing.write_text("\n\t".join([before + entry, *self.prologue]) + after)
        _call([*self.assemble, relative(listing), "-o", relative(self.output)])


def relative(path: Path) -> str:
    """hipcc and nvcc pass their arguments through a shell, so the checkout's own name stays out of them."""
    return str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)


def run_all(jobs: Iterable[Job]) -> None:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for _ in pool.map(Job.run, jobs):
            pass
