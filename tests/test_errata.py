"""Each rule of benchmarks/errata.py catches a planted fault, and passes its near miss.

The shipped kernels meet these rules in test_machine_code.py, which disassembles them anyway.
"""

import re
import subprocess

import errata
import hot_loops
import pytest
from machine_code import MachineCode, llvm_tool
from support import amd
from support.processes import need

from buildlib import tables

PREFETCH = "s_mov_b64 s[64:65], 0; v_nop; global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE th:TH_LOAD_RT"
SET_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1)"
MFMA = "v_mfma_f32_16x16x16{} v[0:3], v[4:5], v[6:7], v[0:3]"
MFMA_K32 = "v_mfma_f32_16x16x32_f16 v[0:3], v[4:7], v[8:11], v[0:3]"
MFMA_FP8 = "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:11], v[12:19], v[0:3]"
MFMA_FP4 = "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:7], v[12:15], v[0:3] cbsz:4 blgp:4"
WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[24:31]"
K128 = "v[0:7], v[8:23], v[24:39], v[0:7]"
WMMA_FP8 = f"v_wmma_scale_f32_16x16x128_f8f6f4 {K128}, v40, v41"
TENSOR_LOAD = "tensor_load_to_lds s[0:3], s[4:11]"
STORE = "global_store_b32 v[2:3], v4, off"
LOADS = "global_load_b32 v8, v[2:3], off; global_load_b32 v9, v[4:5], off"


def times(count, instruction="v_nop"):
    return "; ".join([instruction] * count)


# By rule: a target and a listing, in which `<fault|near miss>` marks what differs.
PLANTED = {
    errata.branch_without_label: [
        ("gfx942", "<s_setpc_b64|s_getpc_b64> s[0:1]"),
        ("gfx1100", "s_nop 0; .L0: s_cbranch_scc1 <kernel|.L0>"),
    ],
    errata.lds_access_pending_at_barrier: [
        ("gfx90a", "ds_write_b32 v0, v1; s_waitcnt <vmcnt|lgkmcnt>(0); s_barrier"),
        ("gfx950", "ds_read_b32 v1, v0; ds_read_b32 v2, v0; s_waitcnt lgkmcnt(<1|0>); s_barrier"),
        ("gfx942", "<ds_write_b32|ds_bpermute_b32 v2,> v0, v1; s_barrier"),
        (
            "gfx11-generic",
            "s_nop 0; .L0: <|s_waitcnt lgkmcnt(0)>; s_barrier; ds_load_b32 v1, v0; s_cbranch_scc1 .L0",
        ),
        ("gfx1201", "ds_load_b32 v1, v0; s_wait_loadcnt_dscnt <0x1|0x100>; s_barrier_signal -1"),
        ("gfx1201", "ds_load_b32 v1, v0; s_wait_dscnt <0x10|0>; s_barrier_signal -1"),
        ("gfx1250", "ds_load_b32 v1, v0; <s_barrier_signal|s_barrier_wait> -1"),
        ("gfx1250", "ds_load_b32 v1, v0; s_barrier_signal <-1|-3>"),
        ("gfx1250", f"<ds_store_b32 v0, v1|{TENSOR_LOAD}>; s_barrier_signal -1"),
        (
            "gfx1100",
            "ds_store_b32 v0, v1; <s_and_saveexec_b32|s_mov_b32> s0, s1; s_cbranch_execz .L0;"
            "s_waitcnt lgkmcnt(0); .L0: s_barrier",
        ),
    ],
    errata.bitop3: [
        ("gfx950", "<v_bitop3_b32 v0, v1, v2, v3 bitop3:0x78|v_and_or_b32 v0, v1, v2, v3>"),
        (
            "gfx1250",
            "v_dual_mov_b32 v0, v1 :: <v_dual_bitop2_b32 v3, v2, v4 bitop3:0x14|v_dual_mov_b32 v3, v2>",
        ),
    ],
    errata.accumulator_handed_over_early: [
        ("gfx90a", f"{MFMA.format('bf16_1k')}; s_nop <6|7>; {MFMA.format('f16')}"),
        ("gfx942", f"{MFMA.format('_f16')}; {MFMA.format('_<bf16|f16>')}"),
        ("gfx942", f"{MFMA.format('_f16')}; v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[6:7], v[<2:5|0:3>]"),
        ("gfx950", f"{MFMA_FP4}; s_nop <4|5>; {MFMA_FP8}"),
        (
            "gfx942",
            f"{MFMA.format('_bf16')}; v_mfma_f32_16x16x16_f16 v[<8:11|0:3>], v[4:5], v[6:7], 0;"
            f"{MFMA.format('_f16')}",
        ),
    ],
    errata.mfma_result_used_early: [
        ("gfx90a", f"{MFMA.format('f16')}; s_nop <9|10>; v_add_f32 v8, -v3, v9"),
        (
            "gfx942",
            f"{MFMA.format('_f16')}; s_cbranch_scc1 .L0; s_nop 7; .L0: s_nop <4|5>; ds_write_b32 v8, v0",
        ),
        ("gfx950", f"{MFMA_K32}; s_nop <6|7>; v_mfma_f32_16x16x32_f16 v[12:15], v[0:3], v[8:11], 0"),
        ("gfx950", f"<{MFMA_FP8}|{MFMA_FP4}>; s_nop 10; v_mov_b32 v0, 0"),
    ],
    errata.half_written_register_used_early: [
        ("gfx942", "v_fma_mixlo_f16 v0, v1, v2, 0; <|s_nop 0>; v_mov_b32 v3, v0"),
    ],
    errata.wide_store_data_overwritten: [
        ("gfx950", "buffer_store_dwordx4 v[0:3], v4, s[0:3], s4 offen; <|s_nop 0>; v_mov_b32 v1, 0"),
        ("gfx942", "buffer_store_dwordx4 v[0:3], v4, s[0:3], <0|s4> offen; s_nop 0; v_mov_b32 v1, 0"),
        ("gfx942", "global_store_dwordx4 v[4:5], v[0:3], off; s_nop 0; v_mov_b32 <v1|v4>, 0"),
    ],
    errata.packed_fp32_takes_high_src1: [
        ("gfx950", "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel:[<0,1|1,0>,0]"),
        ("gfx950", "v_pk_add_f32 v[0:1], v[2:3], <v|s>[4:5] op_sel:[0,1]"),
    ],
    errata.dual_sources_of_one_parity: [
        ("gfx1100", "v_dual_mov_b32 v4, v0 :: v_dual_mov_b32 v5, <v2|v1>"),
        ("gfx1151", "v_dual_add_f32 v4, v0, v1 :: v_dual_mul_f32 v5, v1, <v3|v2>"),
        ("gfx11-generic", "v_dual_add_f32 v4, <v0|s0>, v1 :: v_dual_mov_b32 v5, v2"),
    ],
    errata.entry_sequence_missing: [
        ("gfx1250", f"<|{PREFETCH}>; {SET_MODE}, 1"),
        ("gfx1250", f"{PREFETCH}; <|{SET_MODE}, 0x1001>; {STORE}"),
        ("gfx1250", f"{SET_MODE}, <0x1001|1>; {PREFETCH}"),
        ("gfx1250", f"{SET_MODE}, 1; {PREFETCH.replace('v_nop', '<s_load_b32 s2, s[0:1], 0|>; v_nop')}"),
    ],
    errata.valu_in_shadow_of_wmma: [
        ("gfx1250", f"{WMMA}; {times(3)}; <s_nop 7|v_nop>; v_dual_mov_b32 v40, 0 :: v_dual_mov_b32 v9, 0"),
        ("gfx1250", f"{WMMA}; v_exp_f32 v40, <v7|v8>"),
        ("gfx1250", f"{WMMA}; v_writelane_b32 <v31|v32>, s0, 0"),
        ("gfx1250", f"{WMMA_FP8}; {times(7)}; <|v_nop>; v_mov_b32 v8, 0"),
        ("gfx1250", f".L0: v_mov_b32 v16, 0; {times(4)}; {WMMA}; <|{times(4)}>; s_cbranch_scc1 .L0"),
        ("gfx1250", f"s_set_vgpr_msb 1; {WMMA}; s_set_vgpr_msb <0x140|0x100>; v_mov_b32 v8, 0"),
    ],
    errata.valu_in_shadow_of_transcendental: [
        ("gfx1250", "v_exp_f32 v0, v1; <s_nop 0|v_nop>; v_dual_mov_b32 v2, 0 :: v_dual_mov_b32 v1, 0"),
        ("gfx1250", "v_rcp_f32 v0, v1; s_branch .L0; v_nop; .L0: <v_mov_b32|v_exp_f32> v2, v0"),
    ],
    errata.dual_fp64_beside_last_register: [
        ("gfx1250", "v_dual_add_f64 v[0:1], v[4:5], v[8:9] :: v_dual_mov_b32 v2, <v15|v14>"),
    ],
    errata.bank_switch_after_write_of_mode: [("gfx1250", f"{SET_MODE}, 1; <|s_nop 0>; s_set_vgpr_msb 1")],
    errata.too_many_tensor_copies: [
        ("gfx1250", f"{times(11, TENSOR_LOAD)}; <{TENSOR_LOAD}|>"),
        ("gfx1250", f".L0: {times(2, TENSOR_LOAD)}; s_wait_tensorcnt <10|9>; s_cbranch_scc1 .L0"),
    ],
    errata.replayable_source_overwritten: [
        ("gfx1250", f"{STORE}; s_cbranch_execz .L0; <|s_wait_xcnt 0>; v_mov_b32 v2, 0; .L0:"),
        ("gfx1250", "global_atomic_add_u32 v[2:3], v4, off; v_mov_b32 <v2|v5>, 0"),
        ("gfx1250", f"{STORE}; s_wait_<load|x>cnt 0; s_or_b32 exec_lo, exec_lo, s0"),
        ("gfx1250", f"{LOADS}; s_wait_loadcnt 1; v_mov_b32 <v4|v2>, 0"),
        ("gfx1250", f"{LOADS}; s_wait_xcnt 1; v_mov_b32 <v4|v2>, 0"),
        ("gfx1250", f"{STORE}; global_load_b32 <v8|v2>, v[6:7], off; v_mov_b32 v3, 0"),
        ("gfx1250", f"{STORE}; <|s_load_b32 s2, s[0:1], 0>; v_mov_b32 v2, 0"),
        (
            "gfx1250",
            "s_load_b32 s2, s[0:1], 0; s_load_b32 s3, s[4:5], 0; s_wait_kmcnt <1|0>; s_mov_b32 s0, 0",
        ),
    ],
    errata.instruction_that_a0_lacks: [
        ("gfx1250", f"<v_wmma_f32_16x16x128_fp8_fp8 {K128}|{WMMA_FP8}>"),
        ("gfx1250", f"<v_wmma_f32_16x16x128_f8f6f4 {K128}|{WMMA_FP8}>"),
        ("gfx1250", f"<v_wmma_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], v[0:15]|{WMMA_FP8}>"),
        ("gfx1250", "v_cvt_scale_pk8_bf16_fp4 v[0:3], v4, v5 scale_sel:<4|3>"),
        ("gfx1250", "v_cvt_f32_fp8 v0, v1 <clamp|>"),
        ("gfx1250", "<cluster|global>_load_b32 v0, v[2:3], off"),
        ("gfx1250", "s_barrier_signal<_isfirst|> -1"),
    ],
    errata.hazard_that_clang_22_ignores: [
        ("gfx1250", "v_exp_<f16|f32> v0, v1"),
        ("gfx1250", "<v_perm_pk16_b4_u4 v[0:1], v2, v3, v[4:5]|v_perm_b32 v0, v2, v3, v4>"),
    ],
}
FAULT, NEAR_MISS = r"\1", r"\2"


def assembled(folder, target, listing):
    need(llvm_tool("objdump") and llvm_tool("readelf"), "llvm-objdump and llvm-readelf 22")
    command = [amd.clang().path, "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-c", "-xassembler", "-"]
    source = f"kernel: {listing}; s_endpgm".replace(";", "\n")
    subprocess.run([*command, "-o", folder / "planted.o"], input=source, text=True, check=True)
    return MachineCode.read(folder / "planted.o")


@pytest.mark.parametrize(
    ("rule", "target", "listing"),
    [
        pytest.param(rule, target, listing, id=f"{rule.__name__}-{number}")
        for rule in errata.RULES
        for number, (target, listing) in enumerate(PLANTED[rule])
    ],
)
def test_a_planted_fault_breaks_its_rule_and_a_near_miss_breaks_none(tmp_path, rule, target, listing):
    if target == "gfx1250" and rule is not errata.entry_sequence_missing:
        listing = f"{SET_MODE}, 1; {PREFETCH}; {listing}"
    for choice, expected in ((FAULT, [rule.__name__]), (NEAR_MISS, [])):
        code = assembled(tmp_path, target, re.sub(r"<(.*?)\|(.*?)>", choice, listing))
        assert [
            fault.partition(":")[0] for fault in errata.faults(code.target, code.instructions)
        ] == expected


@pytest.mark.parametrize("target", amd.TARGETS)
def test_the_check_of_shipped_kernels_applies_the_rules(tmp_path, target):
    barrier = "s_barrier_signal -1" if target.startswith("gfx12") else "s_barrier"
    code = assembled(tmp_path, target, f"ds_add_u32 v0, v1; {barrier}")
    code.metadata["private_segment_fixed_size"] = 0
    assert code.target == target
    assert f"lds_access_pending_at_barrier: ds_add_u32 v0, v1 ... {barrier}" in hot_loops.faults_of(
        tables.kernels(amd.TARGETS[target])[0], code
    )
