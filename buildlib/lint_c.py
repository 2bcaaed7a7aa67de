"""Runs clang-format and clang-tidy over all the C. Kernels are checked as the GPU compilers see them."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from buildlib import host, samples, standins, tables
from buildlib.jobs import CompileError, Job, call, in_parallel, relative, version_of
from buildlib.twins import TWINS

FOLDER = tables.ROOT / "build" / "lint"
LINTED = ("csrc", "kernels", "tests")
TIDY = "clang-tidy-22"
AS_CUDA = [
    *("-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_90a", "-nocudainc", "-nocudalib"),
    "-Wno-unknown-cuda-version",
    "-D__CUDACC__",
    "-D__cvta_generic_to_shared(pointer)=(unsigned long)pointer",
    *("-include", "__clang_cuda_builtin_vars.h"),
    f"-I{relative(tables.KERNELS)}",
]
# Unrolled loops would use up the analyser's whole budget.
SHORT_ANALYSIS = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=30000"]
NO_ANALYSIS = "--checks=-clang-analyzer-*"


@dataclass(frozen=True)
class Verdict(Job):
    """Its output is an empty file, which says that clang-tidy found nothing."""

    def _compile(self, command: Sequence[str]) -> None:
        call(command)
        self.output.write_bytes(b"")


def _files(pattern: str) -> list[Path]:
    return sorted(path for folder in LINTED for path in (tables.ROOT / folder).rglob(pattern))


@cache
def _tool_and_settings() -> str:
    settings = [tables.ROOT / ".clang-tidy", *_files(".clang-tidy")]
    return repr([version_of(TIDY), *((relative(path), path.read_text()) for path in settings)])


def verdict(name: str, source: Path, flags: Sequence[str], options: Sequence[str] = ()) -> Verdict:
    return Verdict(
        [TIDY, "--quiet", *options, relative(source), "--", *flags],
        FOLDER / f"{name}.clean",
        _tool_and_settings(),
        # clang-tidy drops the options that start with -M.
        dependency_flags=["-Wp,-MT,verdict,-sys-header-deps,-dependency-file,{}"],
    )


def _host_checks() -> Iterator[Verdict]:
    for source in host.sources():
        yield verdict(relative(source.with_suffix("")), source, host.flags())
    for platform in ("hip", "cuda"):
        if headers := host.vendor_header_flags(platform):
            yield verdict(platform, tables.ROOT / "tests/declarations.c", [*headers, "-Icsrc"])


def _is_tiled(kernel: tables.Kernel) -> bool:
    return any(name.startswith("TILE") for name in kernel.constants)


def _kernels_to_check(target: tables.Target, covered: set[samples.Trait]) -> list[tables.Kernel]:
    """Every source for every target, but each choice within a source only once for a platform."""
    kernels = tables.kernels(target)
    if target.is_portable:  # all that is new there is the arch layer under the tile engine
        return samples.one_per_source(filter(_is_tiled, kernels))
    chosen = samples.sample(reversed(kernels), covered)
    covered.update(*map(samples.traits, chosen))
    return chosen


def _kernel_checks() -> Iterator[Verdict]:
    clang, analysed = standins.find_clang(), set()
    covered: dict[str, set[samples.Trait]] = {"hip": set(), "cuda": set()}
    for target in (target for target in tables.targets() if target.name not in TWINS):
        # AMD's go as strict C through the lane model, which also shows that kernels use nothing of C++.
        is_cuda = target.platform == "cuda"
        flags = AS_CUDA if is_cuda else [*standins.host_flags(), *standins.model_flags(clang, target)]
        for kernel in _kernels_to_check(target, covered[target.platform]):
            own = kernel.flags if is_cuda else standins.kernel_flags(kernel)
            # The analyser takes most of the time, and only the tile engine's paths differ much between chips.
            paths = kernel.name, target.name if _is_tiled(kernel) else (target.platform, target.wave_size)
            name, options = f"{target.name}/{kernel.name}", [NO_ANALYSIS] * (paths in analysed)
            analysed.add(paths)
            yield verdict(name, kernel.source, [*flags, *own, *SHORT_ANALYSIS], options)
        if target.name in ("gfx942", "gfx1250"):
            for source in sorted(standins.SOURCES.glob("**/*.c")):
                yield verdict(f"{target.name}/{relative(source.with_suffix(''))}", source, flags)


def _is_clean(job: Verdict) -> bool:
    try:
        job.run()
    except CompileError as findings:
        print(findings, flush=True)
        return False
    return True


def main() -> int:
    files = _files("*.[ch]")
    formatted = (
        subprocess.run(["clang-format-22", "--dry-run", "--Werror", *files], check=False).returncode == 0
    )
    tidy = in_parallel(_is_clean, [*_host_checks(), *_kernel_checks()])
    print(f"clang-format: {len(files)} files; clang-tidy: {sum(tidy)} of {len(tidy)} runs clean")
    return not (formatted and all(tidy))


if __name__ == "__main__":
    sys.exit(main())
