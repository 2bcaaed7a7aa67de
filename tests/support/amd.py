"""The AMD targets, and what a test needs to run one on the lane model."""

import shutil
from functools import cache
from pathlib import Path

import pytest
from amdkern import _C

from buildlib import standins, tables
from buildlib.twins import TWINS
from support.processes import build_in, copy_sources, need, plant, with_built_kernels

TARGETS = {target.name: target for target in tables.targets() if target.platform == "hip"}
ORIGINALS = [name for name in TARGETS if name not in TWINS]
UNBUILT_TWINS = {name: original for name, original in TWINS.items() if name not in _C.built_targets()}
COMPILED = [name for name in TARGETS if name not in UNBUILT_TWINS]
each_target = pytest.mark.parametrize("target", COMPILED)


def need_built(target):
    need(target in _C.built_targets(), f"amdkern built for {target}, by clang 22 and lld")


def clang():
    return need(standins.find_clang(), "clang 22")


def on_library(library):
    return {"AMDKERN_HIP_LIBRARY": library, "AMDKERN_HOST_TENSORS": "hip"}


@cache
def lane_model(target):
    """The environment in which CPU tensors run on the target's lane model."""
    need_built(TWINS.get(target, target))
    return on_library(standins.lane_model(clang(), TARGETS[target]))


def lending_to_twins(tree):
    """Makes a copy of the sources give an unbuilt twin its original's code objects, which no model runs."""
    for target in ORIGINALS:
        need_built(target)
    name = f"{UNBUILT_TWINS}.get(target.name, target.name)"
    lender = f"next(each for each in tables.targets() if each.name == {name})"
    plant(tree / "buildlib/code_objects.py", "compiler.job(target,", f"compiler.job({lender},")
    return with_built_kernels(tree)


def package_with_twins(folder):
    """What run_python() takes as `package`, to have every AMD target on the lane model."""
    build_in(lending_to_twins(copy_sources(folder)), AMDKERN_TARGETS=",".join(TARGETS))
    return folder / "python"


def code_object(target, name, folder):
    """Compiles one kernel as the build does, whether or not that built the target."""
    kernel = next(kernel for kernel in tables.kernels(TARGETS[target]) if kernel.name == name)
    job = clang().job(TARGETS[target], kernel, folder)
    job.run()
    return job.output


def hipcc_with_current_clang(folder):
    """The environment that makes hipcc, of any age, drive the clang that the build would otherwise use."""
    need(shutil.which("hipcc"), "hipcc")
    (folder / "bin").mkdir(parents=True)
    for name in ("clang", "clang++", "clang++-15"):  # Debian 12's hipcc asks for the last
        (folder / "bin" / name).symlink_to(Path(clang().path).resolve())
    return {"HIP_CLANG_PATH": folder / "bin", "HIP_ROCCLR_HOME": folder}


LANES, MATRIX, DENSE = "wvsplitk_lanes_t1_bf16", "wvsplitk_matrix_wide_bf16", "dense_tile_64x64_bf16"

MX, STREAM = "scaled_e4m3_e4m3_128x128", "scaled_stream_mx8_16x32"

# Faults to plant in kernels/, to show that the checks can fail: a target, a kernel that suffers, the edit.
PLANTED = {
    "no barrier before reading": (
        "gfx942",
        MATRIX,
        "wvsplitk/stream.h",
        "lds_barrier(); // every wave has written",
        "//",
    ),
    "no barrier before overwriting": (
        "gfx1100",
        MATRIX,
        "wvsplitk/stream.h",
        "lds_barrier(); // every wave has read",
        "//",
    ),
    "no barrier before the partial sums": (
        "gfx950",
        MATRIX,
        "wvsplitk/matrix.c",
        "lds_barrier(); // the partial",
        "//",
    ),
    "no barrier after the partial sums": (
        "gfx1201",
        MATRIX,
        "wvsplitk/matrix.c",
        "lds_barrier(); // every wave",
        "//",
    ),
    "a loosened wait": (
        "gfx1151",
        MATRIX,
        "arch/amd/amd.h",
        '"workgroup", "local");\n    AWAIT_LDS();',
        '"wavefront", "local");',
    ),
    "no barrier before a stage is overwritten": (
        "gfx942",
        DENSE,
        "tile/amd/feed_registers.h",
        "feed_barrier(); // every wave has read",
        "{} //",
    ),
    "no barrier before a stage is read": (
        "gfx1201",
        DENSE,
        "tile/amd/feed_registers.h",
        "feed_barrier(); // every wave has written",
        "//",
    ),
    "no barrier between copies and reads": (
        "gfx950",
        DENSE,
        "tile/amd/feed_lds.h",
        "copy_barrier(); // every wave has read the stage",
        "//",
    ),
    "no barrier before the sums are read": (
        "gfx90a",
        DENSE,
        "tile/amd/store_tile.h",
        "lds_barrier(); // this one",
        "//",
    ),
    "no barrier before a copy beside a transposed operand": (
        "gfx950",
        "dense_transposed_128x128_bf16",
        "tile/amd/feed_registers.h",
        "(STAGES == 2 && COPIES && refills)",
        "false",
    ),
    "no barrier before streamed tokens are read": (
        "gfx942",
        STREAM,
        "scaled/stream.c",
        "lds_barrier(); // every wave has written its share",
        "//",
    ),
    "no barrier before streamed tokens are overwritten": (
        "gfx1201",
        STREAM,
        "scaled/stream.c",
        "lds_barrier(); // every wave has read",
        "{} //",
    ),
    "no barrier before the teams' sums are added": (
        "gfx950",
        STREAM,
        "scaled/stream.c",
        "lds_barrier(); // every wave has written its own",
        "//",
    ),
    "a loosened wait for copies": (
        "gfx950",
        DENSE,
        "tile/amd/feed_lds.h",
        "AWAIT_COPIES((STAGES - 2)",
        "AWAIT_COPIES((STAGES - 1)",
    ),
    "a loosened wait for async copies": (
        "gfx1250",
        DENSE,
        "arch/amd/gfx1250.h",
        "asynccnt(left)",
        "asynccnt((left) + 1)",
    ),
    "a slice's pieces from the wrong lanes": (
        "gfx1201",
        DENSE,
        "arch/amd/gfx12.h",
        "int i) { return lane / 16; }",
        "int i) { return 0; }",
    ),
    "gfx12's sums on gfx11": (
        "gfx1100",
        MATRIX,
        "arch/amd/gfx11.h",
        "2 * i + lane / 16",
        "8 * (lane / 16) + i",
    ),
    "interleaved sums on CDNA": (
        "gfx942",
        MATRIX,
        "arch/amd/cdna.h",
        "4 * (lane / 16) + i",
        "4 * i + lane / 16",
    ),
    "swapped WMMA operands": (
        "gfx1250",
        MATRIX,
        "arch/amd/gfx1250.h",
        "join_pieces(a.piece[0], a.piece[1])",
        "join_pieces(a.piece[1], a.piece[0])",
    ),
    "a loosened wait for tensor copies": (
        "gfx1250",
        MX,
        "tile/amd/feed_tdm.h",
        "AWAIT_TDM_LOADS((STAGES - 2) * STEP_LOADS)",
        "AWAIT_TDM_LOADS((STAGES - 2) * STEP_LOADS + 1)",
    ),
    "no barrier before B is refilled": (
        "gfx950",
        MX,
        "tile/amd/feed_lds.h",
        "copy_barrier(); // every wave has read this stage's B",
        "//",
    ),
    "a loosened wait in ping-pong": (
        "gfx950",
        "dense_tile_256x256_bf16",
        "tile/amd/copies.h",
        "AWAIT_COPIES(COPIES);",
        "AWAIT_COPIES(COPIES + 1);",
    ),
    "no barrier after a wave's products in ping-pong": (
        "gfx950",
        "dense_tile_256x256_bf16",
        "tile/amd/loop_ping_pong.h",
        "copy_barrier(); // the other wave has read",
        "//",
    ),
    "a loosened wait for part of a stage": (
        "gfx950",
        "scaled_e4m3_e4m3_256x256",
        "tile/amd/copies.h",
        "AWAIT_COPIES(COPIES);",
        "AWAIT_COPIES(COPIES + 1);",
    ),
    "a scale from the wrong byte": (
        "gfx950",
        MX,
        "arch/amd/gfx950_mx.h",
        "MX_STEP_BY_BYTE(0, __VA_ARGS__)",
        "MX_STEP_BY_BYTE(1, __VA_ARGS__)",
    ),
    "32 neighbouring fp8 in a lane": (
        "gfx950",
        MX,
        "tile/amd/fragments.h",
        "i / SLICE_LANE_PIECES * SLICE_PIECES + slice_column(lane, i % SLICE_LANE_PIECES)",
        "i + 2 * slice_column(lane, 0)",
    ),
    "products of unlike folds": (
        "gfx942",
        "wvsplitk_matrix_t8_bf16",
        "wvsplitk/matrix.c",
        "fold == of_weight % FOLDS",
        "fold != of_weight % FOLDS",
    ),
    "half a DPP reduction": (
        "gfx90a",
        LANES,
        "arch/amd/cdna.h",
        "value += DPP(value, ROW_BROADCAST_31, 0xC);",
        "",
    ),
}


def lane_model_with(folder, target, name, file, old, new):
    """A lane model of one kernel, with an edit to its source."""
    target = TWINS.get(target, target)
    need_built(target)
    sources = shutil.copytree(tables.KERNELS, folder / "kernels")
    plant(sources / file, old, new)
    kernels = [kernel for kernel in tables.kernels(TARGETS[target], sources) if kernel.name == name]
    return standins.lane_model(clang(), TARGETS[target], kernels, folder)


def selftest_of(kernel):
    """What run_python() takes to print the self-test's verdict on one kernel."""
    return (
        "-c",
        f"from amdkern._api import report; report._test_kernel(report.all_gpus()[0], {kernel!r})",
    )
