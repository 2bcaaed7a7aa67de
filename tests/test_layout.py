"""The rules of the source tree that docs/architecture.md states."""

import graphlib
import re
import subprocess

import pytest
from support import amd

from buildlib import host, lint_c, samples, standins, tables
from buildlib.jobs import in_parallel
from buildlib.tables import KERNELS, ROOT

CSRC = ROOT / "csrc"
FILES = sorted(
    path for folder in (KERNELS, CSRC) for path in folder.rglob("*") if path.suffix in (".c", ".h", ".def")
)
OF_KERNELS = [path for path in FILES if path.is_relative_to(KERNELS)]


def includes(path):
    names = re.findall(r'^#include "(.*)"', path.read_text(), re.M)
    return {next(folder / name for folder in (KERNELS, CSRC) if (folder / name).exists()) for name in names}


def test_no_circle_of_includes():
    """A table is left out: each of its readers sees only a part of it."""
    graph = {path: includes(path) for path in FILES if path.suffix != ".def"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)


def test_the_engine_includes_no_operation():
    shared = ("arch", "common", "formats", "util", "tile")
    for path in (path for path in OF_KERNELS if path.relative_to(KERNELS).parts[0] in shared):
        assert {each.relative_to(KERNELS).parts[0] for each in includes(path)} <= set(shared), path


def test_every_kernel_file_opens_by_saying_what_it_is_for():
    assert [path for path in OF_KERNELS if not path.read_text().startswith("// ")] == []


def test_shared_kernel_code_knows_of_hopper_only_to_choose_an_engine():
    words = r"(?i)wgmma|warpgroup|\btma|TensorMap|mbarrier|producer|consumer|hopper|sm_90"
    choosers = set()
    for path in OF_KERNELS:
        if {"sm90", "arch"} & set(path.relative_to(KERNELS).parts) or path.suffix == ".def":
            continue
        assert not re.search(words, path.read_text()), path
        if re.search("PERSISTENT|SM90|sm90", path.read_text()):
            choosers.add(str(path.relative_to(KERNELS)))
    assert choosers == {"tile/engine.h", "tile/geometry.h", "conv/conv.c", "conv/gradient.c", "dense/dense.c"}


def check(flags, text, *options):
    command = [amd.clang().path, "-w", *flags, *options, "-"]
    return subprocess.run(command, input=text, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.long
def test_every_header_compiles_alone():
    """Under the constants of some kernel that includes it."""
    headers = {path for path in FILES if path.suffix == ".h"}
    cases = {path: (["-xc", *host.flags()], "") for path in headers if path.is_relative_to(CSRC)}
    targets = {target.name: target for target in tables.targets()}
    for name in ("gfx950", "gfx1250", "sm_90a", "gfx1100", "gfx1201"):
        target = targets[name]
        flags = (
            lint_c.AS_CUDA
            if name == "sm_90a"
            else ["-xc", *standins.host_flags(), *standins.model_flags(amd.clang(), target)]
        )
        kernels = tables.kernels(target)
        tall = [
            kernel
            for kernel in kernels
            if re.search(
                r"(tile|e4m3_e4m3|fp8)_256x\d+(_bf16)?$|widened8_(16|64)x64|int4_64x128_b", kernel.name
            )
        ]
        for kernel in (
            [*samples.one_per_source(kernels), *tall]
            if name != "gfx1100" and name != "gfx1201"
            else kernels[:1]
        ):
            own = [*flags, *(kernel.flags if name == "sm_90a" else standins.kernel_flags(kernel))]
            source = kernel.source.read_text()
            included = re.findall(r"kernels/(\S+\.h)", check(own, source, "-fsyntax-only", "-H").stderr)
            for header in included:
                cases.setdefault(KERNELS / header, (own, source[: source.index("#include")]))
    assert headers - set(cases) == set()

    def errors_in(path):
        flags, constants = cases[path]
        return check(flags, f'{constants}#include "{path}"\n', "-fsyntax-only").stderr

    errors = "".join(in_parallel(errors_in, sorted(cases)))
    assert not errors, errors
