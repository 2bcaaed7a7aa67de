"""How the extension's own C is compiled: by setup.py, and by the checks that build it in other ways."""

import os
from importlib.metadata import distribution
from pathlib import Path

from buildlib.tables import ROOT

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


def headers() -> list[Path]:
    return sorted(
        path
        for pattern in ("csrc/**/*.h", "csrc/**/*.def", "kernels/**/*.h", "kernels/**/*.def")
        for path in ROOT.glob(pattern)
    )


def include_folders() -> list[Path]:
    dlpack = Path(str(distribution("apache-tvm-ffi").locate_file("tvm_ffi/include")))
    return [ROOT / "csrc", ROOT / "kernels", dlpack]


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
            return [*flags, "-isystem", str(folder)]
    return None
