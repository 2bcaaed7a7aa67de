"""The GPU compilers: where they are, whether they are the tested ones, and their command lines."""

import os
import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from buildlib import errata, zig
from buildlib.jobs import Job, JobWithPrologue, relative, version_of
from buildlib.tables import ROOT, Kernel, Target

FOLDER = ROOT / "build" / "kernels"

# Other releases have left hazards unpadded or spilled hundreds of registers, which no probe would show.
TESTED_CLANG, TESTED_NVCC = "clang 22.1.8", "nvcc 13.0"
AMD_COMPILERS = ("hipcc", "clang-22", "amdclang", "clang")

# nvcc reads all of cuda_runtime.h ahead of each kernel, for a second, unless its include guard is defined.
FEW_CUDA_HEADERS = (
    "-D__CUDA_RUNTIME_H__",
    *("-include", "device_launch_parameters.h"),
    *("-include", "sm_20_intrinsics.h"),
)
# Left to guess, hipcc hands its work to nvcc if it finds one. In ROCm from pip it is a Python script, whose
# own package is hidden by the variables that isolate pip's build.
HIPCC_ENVIRONMENT = ("env", "-u", "PYTHONPATH", "-u", "PYTHONNOUSERSITE", "HIP_PLATFORM=amd")


@dataclass(frozen=True)
class Compiler:
    kind: str  # hipcc, clang, zig or nvcc
    path: str
    version: str = ""
    assembler: str = ""  # itself, or the clang that hipcc drives
    banner: str = ""  # all that it says of its version

    @property
    def is_tested(self) -> bool:
        return self.version in (TESTED_CLANG, TESTED_NVCC)

    def __str__(self) -> str:
        name = f"{self.kind} ({self.version})" if self.kind in ("hipcc", "zig") else self.version
        return name if self.is_tested else f"{name}, an untested compiler"

    @property
    def program(self) -> list[str]:
        return [*HIPCC_ENVIRONMENT, self.path] if self.kind == "hipcc" else [self.path]

    def flags(self, target: Target) -> list[str]:
        if self.kind == "nvcc":
            # A portable target is built for sm_90a too, as nothing else has over 48 KB of static LDS.
            return ["-x", "cu", "-cubin", "-gencode=arch=compute_90a,code=sm_90a", *FEW_CUDA_HEADERS]
        return [
            "--genco" if self.kind == "hipcc" else "--offload-device-only",
            *("-x", "hip", f"--offload-arch={target.name}", "--no-gpu-bundle-output"),
            *("-nogpulib", "-nogpuinc", "-nostdlibinc", "-O3"),
            # HIP's default lets each kernel's optimiser choose what to fuse, and so the last bits.
            "-ffp-contract=on",
            "-Wno-constant-logical-operand",  # variants switch code off by constants
            _object_version(target),
            *errata.flags(target),
        ]

    def job(self, target: Target, kernel: Kernel, folder: Path) -> Job:
        output = folder / target.name / f"{kernel.name}.{'cubin' if self.kind == 'nvcc' else 'hsaco'}"
        headers = f"-I{relative(kernel.source.parent.parent)}"
        command = [*self.program, *self.flags(target), headers, *kernel.flags, relative(kernel.source)]
        if self.kind == "nvcc":
            return Job(command, output, self.banner)
        # clang's driver gives -MD to the host pass alone, and there is none.
        options = ("-MT", "kernel", "-sys-header-deps", "-dependency-file", "{}")
        dependency_flags = [word for option in options for word in ("-Xclang", option)]
        if not (prologue := errata.prologue(target)):
            return Job(command, output, self.banner, dependency_flags=dependency_flags)
        assemble = [self.assembler, "--target=amdgcn-amd-amdhsa", f"-mcpu={target.name}"]
        return JobWithPrologue(
            command,
            output,
            self.banner,
            dependency_flags=dependency_flags,
            prologue=prologue,
            assemble=[*assemble, _object_version(target)],
        )


def _object_version(target: Target) -> str:
    return f"-mcode-object-version={6 if target.is_generic else 5}"


def _identify(kind: str, path: str) -> Compiler:
    # Asked for its version with no target, hipcc goes looking for a GPU.
    text = version_of(*Compiler(kind, path).program, *["--offload-arch=gfx90a"] * (kind == "hipcc"))
    if kind == "nvcc":
        release = re.search(r"release ([\d.]+)", text)
        return Compiler(kind, path, f"nvcc {release[1] if release else 'of unknown version'}", banner=text)
    # AMD's own builds differ from LLVM's releases of the same number.
    clang = re.search(r"((?:AMD )?clang) version ([\w.]+)", text)
    home = re.search(r"InstalledDir: (.*)", text) if kind == "hipcc" else None
    version = f"{clang[1]} {clang[2]}" if clang else "clang of unknown version"
    return Compiler(kind, path, version, f"{home[1]}/clang" if home else path, text)


@cache
def find(name: str) -> Compiler | None:
    """A program by its path, or on PATH, or in the usual homes of ROCm and CUDA."""
    rocm, cuda = os.environ.get("ROCM_PATH", "/opt/rocm"), os.environ.get("CUDA_HOME", "/usr/local/cuda")
    path = shutil.which(name) or shutil.which(name, path=f"{rocm}/bin:{rocm}/llvm/bin:{cuda}/bin")
    kind = next((kind for kind in ("hipcc", "nvcc") if kind in Path(name).name), "clang")
    return _identify(kind, os.path.abspath(path)) if path else None


def find_nvcc() -> Compiler | None:
    return find("nvcc")


def system_compilers() -> list[Compiler]:
    """Those for AMD, each under its first name."""
    found: dict[Path, Compiler] = {}
    for compiler in filter(None, map(find, AMD_COMPILERS)):
        found.setdefault(Path(compiler.path).resolve(), compiler)
    return list(found.values())


def zigs_clang() -> Compiler | None:
    path = zig.write_drivers(FOLDER / "zig")
    return _identify("zig", relative(path)) if path else None
