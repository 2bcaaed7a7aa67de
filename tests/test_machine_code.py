"""What the compiler made of the kernels, and that the checks of it can fail."""

import re
import shutil
import struct
import subprocess
from concurrent.futures.process import BrokenProcessPool

import hot_loops
import pytest
import torch
from amdkern import explain, mxfp8_gemm, preshuffle
from machine_code import (
    MachineCode,
    accumulator_copies,
    class_of,
    count_classes,
    find_main_loop,
    high_registers,
    k_step,
    least_cover,
    llvm_tool,
    streamed_loads,
    wide_loads,
)
from support import amd
from support.described import described_mx
from support.processes import need, plant, succeeds

from buildlib import code_objects, samples, tables

MATRIX = {
    "gfx90a": "v_mfma_f32_16x16x16",
    "gfx942": "v_mfma_f32_16x16x16",
    "gfx950": "v_mfma_f32_16x16x32",
    "gfx1250": "v_wmma_f32_16x16x32",
}
MX_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.uint8)


@pytest.fixture(autouse=True)
def _llvm():
    need(llvm_tool("objdump") and llvm_tool("readelf"), "llvm-objdump and llvm-readelf 22")


@amd.each_target
def test_kernels_have_no_fault_and_use_the_chips_instructions(target):
    amd.need_built(target)
    chip = amd.TARGETS[target]
    for kernel in tables.kernels(chip):
        assert hot_loops.faults_of(kernel, hot_loops.machine_code(target, kernel)) == [], kernel.name
    for kernel in (kernel for kernel in tables.kernels(chip) if kernel.name.startswith("wvsplitk")):
        code, element = (
            hot_loops.machine_code(target, kernel),
            {"BF16": "bf16", "FP16": "f16"}[kernel.constants["TYPE"]],
        )
        loop, whole = "\n".join(code.loop), "\n".join(code.instructions)
        assert code.metadata["wavefront_size"] == chip.wave_size
        stages_x = kernel.constants["STAGES_X"] == "1"
        assert bool(re.search(r"ds_(read|load)_b128", loop)) == stages_x, kernel.name
        if hot_loops.is_pipelined(kernel):
            assert set(re.findall(r"(?:buffer|global|flat)_load_(\w+)", loop)) in ({"dwordx4"}, {"b128"}), (
                kernel.name
            )
        if kernel.source.stem == "matrix":
            assert re.search(f"{MATRIX.get(target, 'v_wmma_f32_16x16x16')}_?{element}", loop), kernel.name
            continue
        has_dot2 = chip.dot2 == "DOT2_BOTH" or (chip.dot2, element) == ("DOT2_FP16", "f16")
        assert bool(re.search(rf"v_dot2\w*_f32_{element}", loop)) == has_dot2, kernel.name
        for step in (
            ("row_shr:8", "row_bcast:15", "row_bcast:31")
            if chip.wave_size == 64
            else ("row_xmask:8", "v_permlanex16")
        ):
            assert step in whole, kernel.name


@pytest.mark.long
@pytest.mark.parametrize("target", amd.TWINS)
def test_a_kernel_of_each_source_compiles_for_a_twin_with_no_fault(target, tmp_path):
    """`make wheel` builds the twins, and the other tests here then check all their kernels."""
    for kernel in samples.one_per_source(tables.kernels(amd.TARGETS[target])):
        code = MachineCode.read(amd.code_object(target, kernel.name, tmp_path))
        assert (code.target, hot_loops.faults_of(kernel, code)) == (target, []), kernel.name


@amd.each_target
def test_the_tile_engines_loops_use_the_chips_instructions_and_few_others(target):
    amd.need_built(target)
    load = {"gfx950": r"buffer_load_dwordx4 .* lds$", "gfx1250": "global_load_async_to_lds_b128"}
    for kernel in (
        kernel for kernel in tables.kernels(amd.TARGETS[target]) if kernel.source.stem in ("conv", "dense")
    ):
        loop = hot_loops.machine_code(target, kernel).loop
        wanted = {
            "matrix": SCALED_PRODUCTS["NATIVE_INT8"][target]
            if "int8" in kernel.name
            else MATRIX.get(target, "v_wmma_f32_16x16x16"),
            "loads": load.get(target, "buffer_load_(dwordx4|b128) "),
            "LDS reads": "ds_(read|load)_b128",
        }
        if "transposed" in kernel.name:  # that operand passes through registers, in halves
            wanted["loads"] += "|buffer_load_(dwordx2|b64|b128) "
        for kind, pattern in wanted.items():
            found = [line for line in loop if class_of(line) == kind]
            assert found, (kernel.name, kind)
            assert all(re.match(pattern, line) for line in found), (kernel.name, kind)
        assert "s_setprio 1" in loop, kernel.name
        counts = count_classes(loop)
        if target in ("gfx90a", "gfx942", "gfx950"):
            assert counts["VALU"] <= counts["matrix"], kernel.name


SCALED_PRODUCTS = {
    "NATIVE_MX": {
        "gfx950": "v_mfma_scale_f32_16x16x128_f8f6f4",
        "gfx1250": "v_wmma_scale_f32_16x16x128_f8f6f4",
    },
    "NATIVE_FP8": {
        "gfx942": "v_mfma_f32_16x16x32_fp8_fp8",
        "gfx950": "v_mfma_f32_16x16x128_f8f6f4",
        "gfx1201": "v_wmma_f32_16x16x16_fp8_fp8",
        "gfx12-generic": "v_wmma_f32_16x16x16_fp8_fp8",
        "gfx1250": "v_wmma_scale_f32_16x16x128_f8f6f4",
    },
    "NATIVE_INT8": {
        "gfx90a": "v_mfma_i32_16x16x16i8",
        "gfx942": "v_mfma_i32_16x16x32_i8",
        "gfx950": "v_mfma_i32_16x16x64_i8",
        **{name: "v_wmma_i32_16x16x16_iu8" for name in amd.TARGETS if re.match("gfx1(1|20|2-)", name)},
        "gfx1250": "v_wmma_i32_16x16x64_iu8",
    },
}


def loop_of(target, name):
    amd.need_built(target)
    kernel = next(kernel for kernel in tables.kernels(amd.TARGETS[target]) if kernel.name == name)
    return hot_loops.machine_code(target, kernel).loop


@amd.each_target
def test_scaled_loops_use_the_chips_own_products(target):
    for kernel in tables.kernels(amd.TARGETS[target]):
        if wanted := SCALED_PRODUCTS.get(kernel.constants.get("PRODUCT")):
            assert {
                line.split()[0] for line in loop_of(target, kernel.name) if class_of(line) == "matrix"
            } == {wanted[target]}


@amd.each_target
def test_int8_tiles_leave_the_valu_alone(target):
    names = [kernel.name for kernel in tables.kernels(amd.TARGETS[target])]
    loops = [count_classes(loop_of(target, name)) for name in names if name.startswith("scaled_int8_int8")]
    assert loops
    assert all(counts["VALU"] <= 0.5 * counts["matrix"] for counts in loops)


def assert_lean(target, name, valu, in_all):
    """The most VALU instructions, and the most in all, for each matrix instruction."""
    loop = loop_of(target, name)
    counts = count_classes(loop)
    to_lds = r"buffer_load_\w+ .* lds$|tensor_load_to_lds|global_load_async_to_lds"
    if "pointwise" not in name:  # which transposes its input in registers
        assert counts["loads"] == sum(bool(re.match(to_lds, line)) for line in loop) > 0
    assert counts["VALU"] <= valu * counts["matrix"]
    assert len(loop) <= in_all * counts["matrix"]


@pytest.mark.parametrize(
    ("target", "name", "valu", "in_all"),
    [
        ("gfx950", "dense_tile_256x256_bf16", 0.05, 2.1),
        ("gfx950", "dense_tile_256x128_bf16", 0.05, 2.2),
        ("gfx950", "dense_tile_128x128_bf16", 0.05, 2.5),
        ("gfx950", "conv_uniform_256x256_bf16", 0.15, 2.6),
        ("gfx950", "conv_uniform_256x128_bf16", 0.3, 3.1),
        ("gfx950", "conv_mixed_128x128_bf16", 0.5, 3.1),
        ("gfx950", "conv_pointwise_128x128_bf16", 0.5, 3.9),
        ("gfx950", "scaled_unscaled_256x256_bf16", 0.05, 1.7),
        ("gfx950", "scaled_e4m3_e4m3_128x128", 0.05, 5.7),
        ("gfx950", "scaled_e2m1_e2m1_words_256x256", 0.05, 1.9),
        ("gfx950", "scaled_e2m1_e4m3_words_256x128", 0.1, 3.6),
        ("gfx950", "scaled_int8_int8_256x256", 0.05, 1.7),
        ("gfx1250", "dense_tile_256x128_bf16", 0.05, 3.5),
        ("gfx1250", "conv_uniform_256x128_bf16", 1.25, 6.0),
        ("gfx1250", "scaled_unscaled_128x128_bf16", 0.05, 3.7),
    ],
)
def test_the_large_tiles_loops_are_lean(target, name, valu, in_all):
    assert_lean(target, name, valu, in_all)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
@pytest.mark.parametrize("a_type", MX_TYPES, ids=str)
@pytest.mark.parametrize("b_type", MX_TYPES, ids=str)
def test_a_large_mx_product_is_planned_onto_a_lean_loop(target, a_type, b_type):
    side = 4096
    (a, a_scale), stored = described_mx(a_type, side, side), described_mx(b_type, side, side)
    codes = torch.zeros(side, side // 2 if b_type == torch.uint8 else side, dtype=b_type)
    shuffled = preshuffle(codes, torch.zeros(side, side // 32, dtype=torch.uint8))
    in_all = 3.0 if target == "gfx1250" else (2.7, 2.5, 2.2)[[a_type, b_type].count(torch.uint8)]
    for b, b_scale in (stored, (shuffled, None)):
        name = re.search(r"variant (\w+)", explain(mxfp8_gemm, a, b, a_scale, b_scale, target=target))[1]
        # Beside fp8, whole cache lines of stored fp4 fit in LDS only with half the tile.
        is_mixed = (a_type == torch.uint8) != (b_type == torch.uint8)
        if target == "gfx950" and is_mixed and (b_scale is not None or a_type == torch.uint8):
            assert name.endswith(("words_128x256", "words_256x128"))
            assert_lean(target, f"scaled_{name}", 0.1, 3.6)
        else:
            assert_lean(target, f"scaled_{name}", 0.05, in_all)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_no_loop_drains_the_queue_that_its_copies_are_in(target):
    for kernel in filter(hot_loops.is_pipelined, tables.kernels(amd.TARGETS[target])):
        if kernel.source.stem == "shallow":  # its pixels are in LDS by then, and a trip has only one load
            continue
        if "transposed_both" in kernel.name:  # it has no copies, and one wait serves a step's fetches
            continue
        if kernel.source.stem in ("columns", "down", "small"):  # likewise, and other waves cover the wait
            continue
        loop = "\n".join(loop_of(target, kernel.name))
        assert not re.search(r"vmcnt\(0\)|s_wait_(tensor|async)cnt 0x0", loop), kernel.name


def test_gfx950s_mx_loops_load_scales_as_words():
    for kernel in tables.kernels(amd.TARGETS["gfx950"]):
        if re.search(r"_words_|stream_e\dm", kernel.name):
            loads = {line.split()[0] for line in loop_of("gfx950", kernel.name) if class_of(line) == "loads"}
            assert loads == {"buffer_load_dword", "buffer_load_dwordx4"}, kernel.name


def test_gfx942s_block_scale_loop_is_lean():
    loop = loop_of("gfx942", "scaled_fp8_as_is_128x128")
    assert len(loop) <= 3.2 * count_classes(loop)["matrix"]


@amd.each_target
def test_decode_kernels_stream_whole_pieces(target):
    amd.need_built(target)
    for kernel in filter(hot_loops.streams, tables.kernels(amd.TARGETS[target])):
        loads = streamed_loads(hot_loops.machine_code(target, kernel).loop)
        assert wide_loads(loads) == len(loads), kernel.name


@amd.each_target
def test_decode_kernels_keep_32_kib_in_flight(target):
    amd.need_built(target)
    for kernel in filter(hot_loops.streams, tables.kernels(amd.TARGETS[target])):
        code = hot_loops.machine_code(target, kernel)
        assert hot_loops.kib_in_flight(target, code) >= 32, kernel.name


@pytest.mark.parametrize("target", [name for name in amd.COMPILED if amd.TARGETS[name].family == "RDNA"])
@pytest.mark.parametrize(
    "name",
    ["dense_tile", "dense_transposed", "conv_uniform", "conv_mixed", "conv_pointwise", "scaled_unscaled"],
)
def test_rdnas_large_tiles_leave_the_valu_to_wmma(target, name):
    counts = count_classes(loop_of(target, f"{name}_128x128_bf16"))
    assert counts["VALU"] <= 0.5 * counts["matrix"]


@amd.each_target
def test_a_transposed_operand_costs_little_more_than_its_permutations(target):
    """For each matrix instruction of a 128x128 tile. gfx1250's are twice as deep as RDNA's."""
    most = {"gfx90a": 0.25, "gfx942": 0.25, "gfx1250": 1.2}.get(target, 0.5)
    for name in (
        "dense_transposed",
        "dense_transposed_a",
        "scaled_unscaled_transposed",
        "dense_transposed_both",
    ):
        counts = count_classes(loop_of(target, f"{name}_128x128_bf16"))
        assert counts["VALU"] <= most * (1 + name.endswith("both")) * counts["matrix"], name


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950"])
def test_cdna_multiplies_fp32_and_fp64_on_its_matrix_units(target):
    for name, instruction in (("fp32_128", "f32_16x16x4_?f32"), ("fp64_64", "f64_16x16x4_?f64")):
        assert re.search(f"v_mfma_{instruction}", "\n".join(loop_of(target, f"general_{name}")))


def test_gfx1250_multiplies_between_the_halves_of_its_barrier_and_prefetches_code():
    loop = "\n".join(loop_of("gfx1250", "scaled_e4m3_e4m3_256x256"))
    assert re.search("s_barrier_signal.*v_wmma.*s_barrier_wait", loop, re.S)
    code = MachineCode.read(code_objects.FOLDER / "gfx1250" / "scaled_e4m3_e4m3_256x256.hsaco")
    assert any(line.startswith("s_prefetch_inst") for line in code.instructions)


def with_banks_spelled_out(path, folder):
    """A kernel's first write of MODE may also choose banks, which the disassembler does not follow."""

    def as_switch(match):
        banks = int.from_bytes(match[1], "little") >> 12 & 0xFF  # the destination's comes first, and not last
        return struct.pack("<II", 0xBF860000 | banks >> 2 | banks % 4 << 6, 0xBF800000)

    write_of_mode = re.escape(struct.pack("<I", 0xB9800641)) + b"(....)"
    (folder / path.name).write_bytes(re.sub(write_of_mode, as_switch, path.read_bytes(), count=1, flags=re.S))
    return MachineCode.read(folder / path.name)


def test_gfx1250_switches_register_banks_where_the_compiler_meant_to(tmp_path):
    """clang 22 can misplace a switch after a barrier, and an instruction then uses the wrong register."""
    amd.need_built("gfx1250")
    chip, checked = amd.TARGETS["gfx1250"], None
    for kernel in tables.kernels(chip):
        used = high_registers(hot_loops.machine_code("gfx1250", kernel).instructions)
        if used:
            shipped = code_objects.FOLDER / "gfx1250" / f"{kernel.name}.hsaco"
            used = high_registers(with_banks_spelled_out(shipped, tmp_path).instructions)
            checked = shipped.with_suffix(".s").read_text()
            assert used == high_registers(checked.splitlines()), kernel.name

    early = re.sub(r"(\tv_.*/\*v.*\n)(\ts_set_vgpr_msb.*\n)", r"\2\1", checked)
    assemble = [
        amd.clang().path,
        "--target=amdgcn-amd-amdhsa",
        "-mcpu=gfx1250",
        "-mcode-object-version=5",
        "-xassembler",
        "-",
    ]
    subprocess.run([*assemble, "-o", tmp_path / "early.hsaco"], input=early, text=True, check=True)
    assert high_registers(
        with_banks_spelled_out(tmp_path / "early.hsaco", tmp_path).instructions
    ) != high_registers(early.splitlines())


@pytest.mark.long
@pytest.mark.parametrize("target", amd.ORIGINALS)
def test_the_report_covers_every_kernel_and_main_loops_have_no_bank_conflict(target):
    amd.lane_model(target)
    report = succeeds("benchmarks/hot_loops.py", target)
    rows = [line.split("|")[1:] for line in report.splitlines() if re.match(r"\| [a-z]+_", line)]
    assert len(rows) == len(tables.kernels(amd.TARGETS[target]))
    conflicts = hot_loops.COLUMNS.index("Conflicts, loop")
    assert {row[conflicts] for row in rows if row[conflicts].strip()} == {" 0% "}
    assert target != "gfx950" or "| *AITER bf16, 256x256* |" in report


@pytest.mark.parametrize(
    ("target", "file", "old", "new", "kernel"),
    [
        ("gfx950", "arch/amd/amd.h", "piece ^ (row & 15)", "piece", "wvsplitk_matrix_wide_bf16"),
        ("gfx1250", "arch/amd/gfx1250.h", "row / 2 % 8", "row % 8", "dense_tile_64x64_bf16"),
    ],
)
def test_a_poor_swizzle_shows_as_bank_conflicts(tmp_path, target, file, old, new, kernel):
    assert (
        hot_loops.bank_conflicts(amd.lane_model_with(tmp_path, target, kernel, file, old, new), [kernel])[
            kernel
        ][0]
        > 0.4
    )


def test_a_model_that_crashes_ends_the_report(tmp_path):
    edit = (
        "wvsplitk/stream.h",
        "WaveAccumulators acc = {0};",
        "WaveAccumulators acc = {0}; __builtin_trap();",
    )
    with pytest.raises(BrokenProcessPool):
        hot_loops.bank_conflicts(amd.lane_model_with(tmp_path, "gfx942", amd.LANES, *edit), [amd.LANES])


SKINNY, WAITED = "wvsplitk_matrix_wide_bf16", "a load is waited for"
SCRATCH = "WaveAccumulators acc = {0}; volatile int a[64]; a[lane_id()] = 1;"


@pytest.mark.parametrize(("statements", "is_fused"), [("a = a * b + c;", True), ("a *= b; a += c;", False)])
def test_only_the_source_decides_which_products_are_fused(statements, is_fused):
    """Or one epilogue would round differently in two kernels, which the lane model cannot see."""
    source = f"__attribute__((device, used)) float f(float a, float b, float c) {{ {statements} return a; }}"
    command = [*amd.clang().program, *amd.clang().flags(amd.TARGETS["gfx942"]), "-S", "-o", "-", "-"]
    listing = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert ("v_fma" in listing, "v_mul_f32" in listing) == (is_fused, not is_fused)


@pytest.mark.parametrize(
    ("target", "name", "file", "old", "new", "fault"),
    [
        ("gfx942", SKINNY, "wvsplitk/stream.h", "WaveAccumulators acc = {0};", SCRATCH, "scratch"),
        (
            "gfx950",
            SKINNY,
            "wvsplitk/skinny.h",
            "keep_order();",
            "__builtin_amdgcn_s_waitcnt(0); keep_order();",
            WAITED,
        ),
        (
            "gfx1201",
            SKINNY,
            "wvsplitk/matrix_step.h",
            "    keep_order();",
            'asm volatile("s_wait_loadcnt 0"); keep_order();',
            WAITED,
        ),
        (
            "gfx950",
            "dense_tile_128x128_bf16",
            "tile/amd/feed_lds.h",
            "AWAIT_COPIES((STAGES - 2) * COPIES + EARLY_COPIES);",
            "AWAIT_COPIES(0);",
            WAITED,
        ),
    ],
)
def test_a_planted_fault_shows_in_the_machine_code(tmp_path, target, name, file, old, new, fault):
    kernels = shutil.copytree(tables.KERNELS, tmp_path / "kernels")
    plant(kernels / file, old, new)
    kernel = next(kernel for kernel in tables.kernels(amd.TARGETS[target], kernels) if kernel.name == name)
    job = amd.clang().job(amd.TARGETS[target], kernel, tmp_path)
    job.run()
    assert any(fault in found for found in MachineCode.read(job.output).faults(pipelined=True))


MFMAS = [
    "v_mfma_f32_16x16x32_bf16 v[0:3], v[8:11], v[12:15], v[0:3]",
    "v_mfma_f32_16x16x32_bf16 v[4:7], v[8:11], v[12:15], v[4:7]",
]


@pytest.mark.parametrize(
    ("move", "is_copy"),
    [
        ("v_accvgpr_read_b32 v9, a0", True),
        ("v_mov_b64_e32 v[20:21], v[6:7]", True),
        ("v_dual_add_f32 v20, v21, v22 :: v_dual_mov_b32 v23, v2", True),
        ("v_mov_b32_e32 v20, v8", False),
    ],
)
def test_accumulator_copies_are_told_from_other_moves(move, is_copy):
    assert bool(accumulator_copies([move, *MFMAS])) == is_copy


@pytest.mark.parametrize(
    ("load", "wait", "cover"),
    [
        ("buffer_load_dwordx4 v1, s[0:3], 0 offen lds", "s_waitcnt vmcnt(0) lgkmcnt(0)", 0),
        ("buffer_load_dwordx4 v1, s[0:3], 0 offen lds", "s_waitcnt vmcnt(2)", 8),
        ("buffer_load_b128 v[8:11], v1, s[0:3], null offen", "s_wait_loadcnt_dscnt 0x100", 4),
        ("tensor_load_to_lds s[0:3], s[4:11]", "s_wait_tensorcnt 0x1", 4),
        ("global_load_async_to_lds_b128 v1, v[2:3], off", "s_wait_asynccnt 0x0", 0),
        ("tensor_load_to_lds s[0:3], s[4:11]", "s_wait_loadcnt 0x0", None),
    ],
)
def test_cover_follows_each_kind_of_load_to_its_wait(load, wait, cover):
    loop = find_main_loop(["s_nop 0", "<L0>:", load, wait, *MFMAS, *MFMAS, "s_cbranch_scc1 L0", "s_endpgm"])
    assert (len(loop), k_step(loop), least_cover(loop)) == (7, 2, cover)


def test_a_loop_includes_the_blocks_that_lie_outside_its_span_and_no_others():
    listing = [
        "s_branch L1",
        *("<L0>:", MFMAS[1], "s_cbranch_scc1 L3"),
        *("<L1>:", MFMAS[0], "s_cbranch_vccz L0", "s_branch L2"),
        *("<L3>:", "v_mov_b32_e32 v20, v0", "s_endpgm"),
        *("<L2>:", "ds_write_b128 v30, v[32:35]", "s_branch L0"),
    ]
    work = [line for line in find_main_loop(listing) if class_of(line) != "other"]
    assert work == [MFMAS[0], "ds_write_b128 v30, v[32:35]", MFMAS[1]]
