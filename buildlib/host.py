"""How the extension's own C is compiled: by setup.py, and by the checks that build it in other ways."""

import os
import shutil
import sysconfig
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from buildlib.jobs import Job, relative, run_all, version_of
from buildlib.tables import ROOT

FOLDER = ROOT / "build" / "host"

MACROS = {"_GNU_SOURCE": "1", "Py_LIMITED_API": "0x030A0000"}
# Sums must not depend on whether a compiler chooses to fuse a multiply and an add.
FLAGS = [
    "-std=c11",
    "-O3",
    "-g0",
    "-fopenmp",
    "-ffp-contract=off",
    "-fno-trapping-math",  # or no loop that selects between float results is vectorised
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-Wno-unused-parameter",
]
LINK_FLAGS = ["-fopenmp", "-ldl", "-lm"]


def sources() -> list[Path]:
    return sorted(ROOT.glob("csrc/**/*.c"))


@cache
def include_folders() -> tuple[Path, Path, Path]:
    """dlpack.h is copied into build/, so that commands are alike in every checkout and environment."""
    header = Path(str(distribution("apache-tvm-ffi").locate_file("tvm_ffi/include/dlpack/dlpack.h")))
    copy = ROOT / "build" / "include" / "dlpack" / header.name
    if not copy.exists() or copy.read_bytes() != header.read_bytes():
        copy.parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copy(header, f"{copy}.{os.getpid()}"), copy)  # others may be reading it
    return ROOT / "csrc", ROOT / "kernels", copy.parent.parent


def flags() -> list[str]:
    own, kernels, dlpack = map(relative, include_folders())
    macros = (f"-D{name}={value}" for name, value in MACROS.items())
    python = relative(Path(sysconfig.get_path("include")))
    return [*FLAGS, *macros, f"-I{own}", f"-I{kernels}", "-isystem", dlpack, "-isystem", python]


def objects(compiler: Sequence[str]) -> list[Path]:
    """Compiles the sources. `compiler` is setuptools' command, which follows CC and CFLAGS."""
    command, version = [*compiler, *flags(), "-c"], version_of(*compiler)
    jobs = [
        Job([*command, relative(source)], FOLDER / source.relative_to(ROOT).with_suffix(".o"), version)
        for source in sources()
    ]
    run_all(jobs)
    return [job.output for job in jobs]


def vendor_header_flags(platform: str) -> list[str] | None:
    """Flags that find the real HIP 6 or CUDA headers: the vendor's, or those from `make headers`."""
    vendor, home, marker, flags = {
        "hip": (
            "amd",
            os.environ.get("ROCM_PATH", "/opt/rocm"),
            "hip/hip_deprecated.h",
            ["-D__HIP_PLATFORM_AMD__"],
        ),
        "cuda": ("nvidia", os.environ.get("CUDA_HOME", "/usr/local/cuda"), "cuda.h", []),
    }[platform]
    for folder in (
        Path(home) / "include",
        ROOT / "build" / "headers" / "triton" / "backends" / vendor / "include",
    ):
        if (folder / marker).exists():
            return [*flags, "-isystem", relative(folder)]
    return None
