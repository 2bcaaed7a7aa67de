"""Builds the two stand-ins for libamdhip64 in tests/standins: the lane model, and hipkfd."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from buildlib import host, tables
from buildlib.compilers import Compiler, system_compilers
from buildlib.jobs import Job, locked, relative, run_all
from buildlib.twins import TWINS

SOURCES = tables.ROOT / "tests" / "standins"
BUILD = tables.ROOT / "build"


def find_clang() -> Compiler | None:
    """The model needs clang's vector types, and its hooks on loads and stores."""
    return next((each for each in system_compilers() if each.kind == "clang" and each.is_tested), None)


def host_flags() -> list[str]:
    folders = (SOURCES, *host.include_folders()[::2], tables.KERNELS)
    return [
        "-std=gnu11",
        "-O2",
        "-fPIC",
        "-D_GNU_SOURCE",
        "-U_FORTIFY_SOURCE",
        *(f"-I{relative(folder)}" for folder in folders),
    ]


def model_flags(clang: Compiler, target: tables.Target) -> list[str]:
    """The real compiler's macros for the target, so that kernels take the branches that they ship with."""
    command = [
        clang.path,
        "--target=amdgcn-amd-amdhsa",
        f"-mcpu={target.name}",
        "-nogpulib",
        "-dM",
        "-E",
        "-xc",
        os.devnull,
    ]
    defined = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    chip = target.chips[-1] if target.name == "gfx11-generic" else target.chips[0]
    return [
        f'-DMODEL_CHIP="{chip}"',
        *(f"-D{name}" for name in re.findall(r"#define (__gfx\w+|__GFX\w+)", defined)),
    ]


def kernel_flags(kernel: tables.Kernel) -> list[str]:
    return [
        f"-I{relative(kernel.source.parent.parent)}",
        "-include",
        relative(SOURCES / "lanes" / "builtins.h"),
        *kernel.flags,
    ]


def _link(
    compiler: Compiler,
    objects: Sequence[tuple[str, Path, list[str]]],
    folder: Path,
    shared: Sequence[Path] = (),
) -> Path:
    common = host_flags()
    jobs = [
        Job(
            [compiler.path, "-c", *flags, *common, relative(source)],
            folder / f"{name}.o",
            compiler.banner,
        )
        for name, source, flags in objects
    ]
    inputs = [*(job.output for job in jobs), *shared]
    command = [compiler.path, "-shared", "-Wl,-Bsymbolic", *map(relative, inputs), "-ldl", "-lm"]
    library = Job(command, folder / "libamdhip64.so", compiler.banner, inputs, is_cached=False)
    with locked(folder):
        run_all(jobs)
        library.run()
    return library.output


def lane_model(
    clang: Compiler, target: tables.Target, kernels: Sequence[tables.Kernel] = (), build: Path = BUILD
) -> Path:
    """With all of the target's kernels, unless some are given."""
    chip = model_flags(clang, target)
    # Merged or split accesses would not be the ones that the kernel makes.
    watched = [
        "-fno-vectorize",
        "-fno-slp-vectorize",
        "-mllvm",
        "-disable-vector-combine",
        "-fsanitize-coverage=func,trace-loads,trace-stores",
    ]
    # Compiling a kernel takes far longer than running it. These act after the hooks are placed.
    shortcuts = ("-fast-isel", "-regalloc=basic", "-enable-misched=0", "-disable-cgp", "-disable-lsr")
    hasty = [word for option in shortcuts for word in ("-mllvm", option)]
    # A lane has 32 KiB of stack, with its neighbour's right below.
    bounded = ["-Wframe-larger-than=16384", "-Werror=frame-larger-than"]
    model = [(path.stem, path, chip) for path in (SOURCES / "common.c", *sorted(SOURCES.glob("lanes/*.c")))]
    if not kernels and target.name in TWINS:
        twin = next(each for each in tables.targets() if each.name == TWINS[target.name])
        folder = lane_model(clang, twin, build=build).parent
        shared = [folder / f"{each.name}.o" for each in tables.kernels(target)]
        return _link(clang, model, build / "lanes" / target.name, shared)
    compiled = [
        (each.name, each.source, [*chip, *watched, *hasty, *bounded, *kernel_flags(each)])
        for each in kernels or tables.kernels(target)
    ]
    return _link(clang, model + compiled, build / "lanes" / target.name)


def hipkfd(clang: Compiler) -> Path:
    return _link(
        clang, [(name, SOURCES / f"{name}.c", []) for name in ("common", "hipkfd")], BUILD / "hipkfd"
    )
