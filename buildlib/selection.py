"""Which targets a build is for, and which compiler builds each. As a script, it prints requirements()."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from buildlib import compilers, native, tables, zig
from buildlib.compilers import Compiler
from buildlib.jobs import BuildError, CompileError, report
from buildlib.tables import Target
from buildlib.twins import TWINS


def _names_asked_for() -> list[str]:
    return os.environ.get("AMDKERN_TARGETS", "").replace(",", " ").replace(";", " ").split()


def _native_targets() -> list[Target]:
    """The first row that lists a chip serves it, as at run time."""
    found = []
    for chip in native.chips():
        serving = [target for target in tables.targets() if chip in target.chips]
        if not serving:
            report(f"this machine has a {chip}, which amdkern has no kernels for")
        elif serving[0].platform == "cuda" and not compilers.find_nvcc():
            report(f"this machine has a {chip}, but no nvcc to build for it")
        else:
            found.append(serving[0])
    return found


def _shipped_targets() -> list[Target]:
    """All of AMD's, and sm_90a if there is a tested nvcc."""
    nvcc = compilers.find_nvcc()
    if nvcc and not nvcc.is_tested:
        report(f"passing over {nvcc}: name sm_90a in AMDKERN_TARGETS to build with it")
    shipped = [target for target in tables.targets() if not target.is_portable]
    return [target for target in shipped if target.platform == "hip" or (nvcc and nvcc.is_tested)]


GROUPS: dict[str, Callable[[], list[Target]]] = {
    "all": _shipped_targets,
    "distinct": lambda: [
        each for each in tables.targets() if each.platform == "hip" and each.name not in TWINS
    ],
    "native": _native_targets,
    "cpu": list,
}


@cache
def targets() -> list[Target]:
    known, asked = tables.targets(), _names_asked_for() or ["all"]
    names = [*GROUPS, *(target.name for target in known)]
    if unknown := [name for name in asked if name not in names]:
        raise BuildError(
            f"AMDKERN_TARGETS names {', '.join(unknown)}, but the targets are {', '.join(names)}"
        )
    grouped = [target for name in asked if name in GROUPS for target in GROUPS[name]()]
    chosen = [target for target in known if target.name in asked or target in grouped]
    if not chosen and "native" in asked:
        report("building for the CPU alone, as there is no GPU to build for")
    return chosen


def _why_not(compiler: Compiler, target: Target) -> str | None:
    """Compiles one kernel, since a clang may lack its linker, and a hipcc its ROCm."""
    probe = compiler.job(target, tables.kernels(target)[0], compilers.FOLDER / "probes" / compiler.kind)
    try:
        replace(probe, is_cached=False).run()
    except (CompileError, OSError) as failure:
        lines = str(failure).splitlines()[1:] or [str(failure)]
        reason = next((line for line in lines if "error" in line.lower()), lines[-1])
        return f"{compiler.path}, {compiler.version}, cannot build {target.name}: {reason[:160]}"
    return None


def _asked_compiler(target: Target) -> Compiler | None:
    """Only nvcc builds for NVIDIA, so to ask for that target is to ask for it."""
    if target.platform == "cuda":
        if not (nvcc := compilers.find_nvcc()):
            raise BuildError(f"no compiler builds {target.name}: install the CUDA toolkit's nvcc")
        return nvcc
    if not (name := os.environ.get("AMDKERN_COMPILER")):
        return None
    if not (compiler := compilers.find(name)):
        raise BuildError(f"AMDKERN_COMPILER is {name!r}, but there is no such program")
    return compiler


@cache
def _tested_compilers() -> list[Compiler]:
    found = compilers.system_compilers()
    for compiler in found:
        if not compiler.is_tested:
            report(f"passing over {compiler.path}: {compiler}, which AMDKERN_COMPILER can ask for")
    return [each for each in (*found, compilers.zigs_clang()) if each and each.is_tested]


def _compiler_for(target: Target) -> Compiler | None:
    if asked := _asked_compiler(target):
        if reason := _why_not(asked, target):
            raise BuildError(f"{reason}\nChoose another compiler, or leave it out of AMDKERN_TARGETS.")
        return asked
    for compiler in _tested_compilers():
        if not (reason := _why_not(compiler, target)):
            return compiler
        report(reason)
    return None


def requirements() -> list[str]:
    """What pip must install before choose() can succeed."""
    return [] if all(map(_compiler_for, targets())) else [zig.REQUIREMENT]


def choose() -> dict[Target, Compiler]:
    chosen = {}
    for target in targets():
        if not (compiler := _compiler_for(target)):
            raise BuildError(
                f"no tested compiler builds {target.name}. Install {compilers.TESTED_CLANG} and its lld, "
                f"or `pip install {zig.REQUIREMENT}`, which holds both. AMDKERN_COMPILER=hipcc asks for "
                "an untested one, and AMDKERN_TARGETS=cpu for a build with no GPU kernels."
            )
        chosen[target] = compiler
    return chosen


if __name__ == "__main__":
    print(*requirements())
