"""Runs clang-format and clang-tidy over all the C. Kernels are checked as the GPU compilers see them."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from buildlib import host, standins, tables

Check = tuple[Path, list[str]]


def _host_checks() -> list[Check]:
    own, kernels, dlpack = host.include_folders()
    flags = [
        *host.FLAGS,
        f"-I{own}",
        f"-I{kernels}",
        "-isystem",
        str(dlpack),
        "-isystem",
        sysconfig.get_path("include"),
    ]
    checks = [
        (source, [*flags, *(f"-D{name}={value}" for name, value in host.MACROS.items())])
        for source in host.sources()
    ]
    for platform in ("hip", "cuda"):
        if headers := host.vendor_header_flags(platform):
            checks.append((tables.ROOT / "tests" / "declarations.c", [*headers, f"-I{own}"]))
    return checks


def _kernel_checks() -> list[Check]:
    clang, checks = standins.find_clang(), []
    for target in tables.targets():
        # The scaled kernels are slow to analyse, and differ little within a family.
        bodies = {
            (kernel.source, kernel.constants.get("PRODUCT")): kernel
            for kernel in tables.kernels(target)
            if kernel.source.parent.name != "scaled" or target.name not in ("gfx90a", "gfx1100")
        }.values()
        if target.platform == "cuda":
            cuda = [
                "-xcuda",
                "--cuda-device-only",
                f"--cuda-gpu-arch={target.name}",
                "-nocudainc",
                "-nocudalib",
            ]
            flags = [
                *cuda,
                "-Wno-unknown-cuda-version",
                "-D__CUDACC__",
                "-D__cvta_generic_to_shared(pointer)=(unsigned long)pointer",
                "-include",
                "__clang_cuda_builtin_vars.h",
                f"-I{tables.KERNELS}",
            ]
            checks += [(kernel.source, [*flags, *kernel.flags]) for kernel in bodies]
        elif target.name not in standins.TWINS:
            # As strict C through the lane model, which also shows that kernels use nothing of C++.
            flags = [*standins.host_flags(), *standins.model_flags(clang, target)]
            checks += [(kernel.source, [*flags, *standins.kernel_flags(kernel)]) for kernel in bodies]
            if target.name in ("gfx942", "gfx1250"):
                checks += [(source, flags) for source in sorted(standins.SOURCES.glob("**/*.c"))]
    return checks


def _tidy(check: Check) -> bool:
    source, flags = check
    if source.is_relative_to(tables.KERNELS):  # unrolled loops would use up the analyser's whole budget
        flags = [*flags, "-Xclang", "-analyzer-config", "-Xclang", "max-nodes=30000"]
    done = subprocess.run(
        ["clang-tidy-22", "--quiet", source, "--", *flags], capture_output=True, text=True, check=False
    )
    print(done.stdout, done.stderr if done.returncode else "", sep="", end="", flush=True)
    return done.returncode == 0


def main() -> int:
    files = [
        path for folder in ("csrc", "kernels", "tests") for path in tables.ROOT.glob(f"{folder}/**/*.[ch]")
    ]
    formatted = (
        subprocess.run(["clang-format-22", "--dry-run", "--Werror", *files], check=False).returncode == 0
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        tidy = list(pool.map(_tidy, _host_checks() + _kernel_checks()))
    print(f"clang-format: {len(files)} files; clang-tidy: {sum(tidy)} of {len(tidy)} runs clean")
    return not (formatted and all(tidy))


if __name__ == "__main__":
    sys.exit(main())
