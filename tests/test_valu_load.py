"""The decode kernels' VALU load, and that its count follows the path that a format takes."""

import pytest
from machine_code import llvm_tool
from support import amd
from support.processes import need
from valu_load import CHIPS, Case, cases, trip_cycles, valu_load

BARS = {1: 0.6, 16: 1.0}


def allowed(target, case, tokens):
    """Those over the bar are held to what they take now. docs/hardware.md says why they do."""
    is_fp4, splits_tokens = case.weight_format == "E2M1", case.token_format == "AS_FP16"
    if target == "gfx950" and "FNUZ" in case.weight_format:
        return 0.89 if tokens == 1 else 1.36 if splits_tokens else 1.03
    if (target, tokens) == ("gfx942", 1) and is_fp4 and case.token_format != "AS_BF16":
        return 0.64
    if target == "gfx1100" and tokens == 16 and splits_tokens:
        return 1.41 if is_fp4 else 1.03
    return BARS[tokens]


@pytest.mark.parametrize("target", [name for name in CHIPS if name in amd.COMPILED])
@pytest.mark.parametrize("tokens", BARS)
def test_every_format_keeps_up_with_memory(target, tokens):
    need(llvm_tool("objdump") and llvm_tool("readelf"), "llvm-objdump and llvm-readelf 22")
    amd.need_built(target)
    loads = {case: valu_load(target, case, tokens)[1] for case in cases()}
    assert not {
        case: load for case, load in loads.items() if not 0.02 < load <= allowed(target, case, tokens)
    }


@pytest.mark.parametrize(("weights", "instructions"), [("E4M3", 2), ("E5M2", 4)])
def test_a_trip_takes_only_the_arm_of_its_own_format(weights, instructions):
    add, product = "v_add_f32 v9, v9, v9", "v_mfma_f32_16x16x16_bf16 v[0:3], v[4:5], v[6:7], v[0:3]"
    listing = [
        *(
            "s_nop 0",
            "<L0>:",
            "buffer_load_dwordx4 v[4:7], v8, s[0:3], 0 offen",
            "s_barrier",
            "s_cbranch_scc1 L1",
        ),
        *("s_mov_b32 s0, 0x7a7f0008", add, "s_branch L2"),
        *("<L1>:", "s_mov_b32 s0, 0x7a7f0070", add, add, add),
        *("<L2>:", product, "s_cbranch_scc1 L0", "s_endpgm"),
    ]
    assert trip_cycles(CHIPS["gfx942"], listing, Case("MX", weights, "AS_BF16")) == 4 * instructions
