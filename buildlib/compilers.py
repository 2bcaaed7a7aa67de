"""Finds a compiler for each target. The test is whether it compiles a real kernel, not its version."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from buildlib.jobs import CompileError, Job, relative
from buildlib.tables import Kernel, Target

CLANG_NAMES = ("clang-22", "amdclang", "clang", "clang-23", "clang-21", "clang-20", "clang-19")
# nvcc reads all of cuda_runtime.h ahead of each kernel, for a second, unless its include guard is defined.
FEW_CUDA_HEADERS = (
    "-D__CUDA_RUNTIME_H__",
    *("-include", "device_launch_parameters.h"),
    *("-include", "sm_20_intrinsics.h"),
)


@dataclass(frozen=True)
class Compiler:
    kind: str  # hipcc, clang or nvcc
    path: str
    version: str

    def __str__(self) -> str:
        return f"{self.kind} ({self.version})" if self.kind == "hipcc" else self.version

    @property
    def program(self) -> list[str]:
        # Left to guess, hipcc hands its work to nvcc if it finds one.
        return ["env", "HIP_PLATFORM=amd", self.path] if self.kind == "hipcc" else [self.path]

    def flags(self, target: Target) -> list[str]:
        if self.kind == "nvcc":
            gencode = f"-gencode=arch=compute_{target.name[3:]},code={target.name}"
            return ["-x", "cu", "-cubin", gencode, *FEW_CUDA_HEADERS]
        mode = ["--genco"] if self.kind == "hipcc" else ["--offload-device-only"]
        return [
            *mode,
            *(
                "-x",
                "hip",
                f"--offload-arch={target.name}",
                "--no-gpu-bundle-output",
                "-nogpulib",
                "-nogpuinc",
                "-O3",
                "-Wno-constant-logical-operand",  # variants switch code off by constants
            ),
            f"-mcode-object-version={6 if target.is_generic else 5}",
        ]

    def job(self, target: Target, kernel: Kernel, folder: Path) -> Job:
        output = folder / target.name / f"{kernel.name}.{'cubin' if self.kind == 'nvcc' else 'hsaco'}"
        headers = f"-I{relative(kernel.source.parent.parent)}"
        command = [*self.program, *self.flags(target), headers, *kernel.flags, relative(kernel.source)]
        if self.kind == "nvcc":
            return Job(command, output, self.version)
        # clang's driver gives -MMD to the host pass alone, and there is none.
        dependency_flags = ("-Xclang", "-MT", "-Xclang", "kernel", "-Xclang", "-dependency-file", "-Xclang")
        return Job(command, output, self.version, dependency_flags=dependency_flags)


def which(name: str) -> str | None:
    """Searches PATH, then the usual homes of ROCm and CUDA."""
    rocm, cuda = os.environ.get("ROCM_PATH", "/opt/rocm"), os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which(name) or shutil.which(name, path=f"{rocm}/bin:{rocm}/llvm/bin:{cuda}/bin")


def _identify(kind: str, path: str) -> Compiler:
    # Asked for its version with no target, hipcc goes looking for a GPU.
    command = [
        *Compiler(kind, path, "").program,
        "--version",
        *(["--offload-arch=gfx90a"] if kind == "hipcc" else []),
    ]
    try:
        text = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout
    except OSError:
        text = ""
    version = re.search(r"(?:clang version |, V)([\d.]+)", text)
    return Compiler(
        kind,
        path,
        f"{'nvcc' if kind == 'nvcc' else 'clang'} {version[1] if version else 'of unknown version'}",
    )


@cache
def candidates(platform: str) -> list[Compiler]:
    names = ("nvcc",) if platform == "cuda" else ("hipcc", *CLANG_NAMES)
    found = {Path(path).resolve(): (name, path) for name in reversed(names) if (path := which(name))}
    in_order = sorted(found.values(), key=lambda pair: names.index(pair[0]))
    return [_identify(name if name in ("nvcc", "hipcc") else "clang", path) for name, path in in_order]


def choose(target: Target, sample: Kernel, folder: Path) -> Compiler | None:
    """The first candidate that builds `sample` for the target. Says why it passes over the others."""
    for compiler in candidates(target.platform):
        try:
            compiler.job(target, sample, folder / "probes" / Path(compiler.path).name).run()
        except (CompileError, OSError) as failure:
            lines = str(failure).splitlines()[1:] or [str(failure)]
            reason = next((line for line in lines if "error" in line.lower()), lines[-1])
            passed_over = f"{compiler.path}, {compiler.version}"
            report(f"passing over {passed_over}, which cannot build {target.name}: {reason[:160]}")
        else:
            return compiler
    return None


def report(message: str) -> None:
    print(f"amdkern: {message}", file=sys.stderr, flush=True)
