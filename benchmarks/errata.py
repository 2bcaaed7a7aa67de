"""Finds what AMD's silicon or its compiler is known to get wrong, in a kernel's disassembly.

Most of these depend on timing, so no simulator shows them. docs/errata.md has the source of each rule.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial

from control_flow import START, Paths
from operands import EXEC, Registers, halves, named, read, registers, written

Rule = Callable[[str, Paths], Iterator[str]]
RULES: dict[Rule, str] = {}


def rule(targets: str) -> Callable[[Rule], Rule]:
    """For targets whose names start so. A rule yields each instruction that breaks it."""

    def register(function: Rule) -> Rule:
        RULES[function] = targets
        return function

    return register


def faults(target: str, lines: list[str]) -> list[str]:
    """The first breach of each rule."""
    paths = Paths(lines)
    return [
        f"{check.__name__}: {breach}"
        for check, targets in RULES.items()
        if re.match(targets, target) and (breach := next(check(target, paths), None))
    ]


def _matching(paths: Paths, pattern: str) -> Iterator[str]:
    return filter(re.compile(pattern).match, paths.lines)


def _is_valu(line: str) -> bool:
    return line.startswith("v_")


def _wait_states(line: str) -> int:
    return int(line.split()[1], 0) + 1 if line.startswith("s_nop") else 1


def _left_by(line: str, counter: str) -> int | None:
    """How many operations of a gfx12 counter an instruction leaves in flight, if it waits for them."""
    if wait := re.match(rf"s_wait_{counter}cnt(_dscnt)? (\w+)", line):
        return int(wait[2], 0) >> (8 if wait[1] else 0)
    return None


def _vgpr(operand: Registers) -> int | None:
    return next((int(name[1:]) for name in operand if re.match(r"v\d", name)), None)


# Several families


@rule("gfx")
def branch_without_label(target: str, paths: Paths) -> Iterator[str]:
    """No fault in itself, but the other rules could not follow it."""
    return _matching(paths, r"s_(set|swap|add)_?pc|s_call|s_c?branch\w* (?!L\d+$)")


@rule("gfx")
def lds_access_pending_at_barrier(target: str, paths: Paths) -> Iterator[str]:
    """Another wave may then overwrite what this one has yet to read, or read what it has yet to write.

    Copies to LDS have counters of their own, and stay in flight on purpose. So may reads, once a wave has
    signalled a split barrier, and at a cluster's barrier.
    """
    access = re.compile(r"ds_(?!b?permute|swizzle|nop)")
    drain = re.compile(r"s_waitcnt .*lgkmcnt\(0\)|s_wait_(\w+_)?dscnt 0x(\w*0)?0$")

    for first, place in paths.find(access.pattern):
        # Accesses finish in order, so the next one speaks for this one.
        for line in paths.until(place, lambda line: access.match(line) or drain.match(line)):
            if line in ("s_barrier", "s_barrier_signal -1"):
                yield f"{first} ... {line}"


@rule("gfx")
def hazard_that_clang_22_ignores(target: str, paths: Paths) -> Iterator[str]:
    """Later compilers pad after these. No kernel has needed one, so they are simply refused."""
    return _matching(paths, r"v_perm_pk16|v_(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_b?f16")


@rule("gfx950|gfx1250")
def bitop3(target: str, paths: Paths) -> Iterator[str]:
    """clang 22 can give it a wrong truth table, which looks like any other."""
    return _matching(paths, r"v_bitop3|v_dual.*_bitop2")


# CDNA


def _mfma_passes(target: str, mfma: str) -> int:
    has_fp8_operand = "f8f6f4" in mfma and 8 in map(len, registers(mfma)[1:3])
    return (8 if target == "gfx90a" or has_fp8_operand else 4) * (2 if "_32x32x" in mfma else 1)


def _mfma_kind(mfma: str) -> tuple[str, int, int]:
    _, a, b, *_ = registers(mfma)
    return mfma.split()[0], len(a), len(b)


def _is_mfma_into(result: Registers, line: str) -> bool:
    return line.startswith("v_mfma") and registers(line)[0] == result


@rule("gfx9")
def accumulator_handed_over_early(target: str, paths: Paths) -> Iterator[str]:
    """A result is forwarded only whole, to an MFMA of the same kind."""
    for first, place in paths.find("v_mfma"):
        result = registers(first)[0]
        window = _mfma_passes(target, first) + {"gfx90a": 0, "gfx942": 1, "gfx950": 2}[target]
        successors = []  # later results, which may lie partly over it and are forwarded in their turn
        for line in paths.within(place, window, _wait_states, until=partial(_is_mfma_into, result)):
            if not line.startswith("v_mfma"):
                continue
            addend = registers(line)[3]
            if not result & addend or (addend == result and _mfma_kind(line) == _mfma_kind(first)):
                successors.append(registers(line)[0])
            elif addend not in successors:
                yield f"{first} ... {line}"


@rule("gfx9")
def mfma_result_used_early(target: str, paths: Paths) -> Iterator[str]:
    """No interlock guards it, and clang 22 can miss the shortest of several paths to its use."""
    for first, place in paths.find("v_mfma"):
        result, window = registers(first)[0], _mfma_passes(target, first) + 3 + (target == "gfx950")
        for line in paths.within(place, window, _wait_states):
            used = registers(line)[1:3] if line.startswith("v_mfma") else [named(line)]
            if any(result & operand for operand in used):
                yield f"{first} ... {line}"


@rule("gfx942|gfx950")
def half_written_register_used_early(target: str, paths: Paths) -> Iterator[str]:
    """The forwarding path does not merge the half that was kept."""
    for first, place in paths.find("v_fma_mix(lo|hi)"):
        for line in paths.within(place, 1, _wait_states):
            if _is_valu(line) and written(first) & named(line):
                yield f"{first} ... {line}"


@rule("gfx942|gfx950")
def wide_store_data_overwritten(target: str, paths: Paths) -> Iterator[str]:
    """A store of more than 8 bytes reads its data late."""
    for first, place in paths.find(r"(buffer|global|flat|scratch)_store_dwordx[34]"):
        operands, is_buffer = registers(first), first.startswith("buffer")
        data, has_scalar_offset = operands[0 if is_buffer else 1], is_buffer and operands[3]
        for line in paths.within(place, 1 if has_scalar_offset else 2, _wait_states):
            if _is_valu(line) and data & written(line):
                yield f"{first} ... {line}"


@rule("gfx950")
def packed_fp32_takes_high_src1(target: str, paths: Paths) -> Iterator[str]:
    """The low result sees zero for it in the last 16 lanes, if another wave of the SIMD is in an MFMA."""
    selecting = _matching(paths, r"v_pk_(add|mul|fma)_f32 .* op_sel:\[0,1")
    return (line for line in selecting if _vgpr(registers(line)[2]) is not None)


# RDNA3 and 3.5


@rule("gfx11")
def dual_sources_of_one_parity(target: str, paths: Paths) -> Iterator[str]:
    """As both first sources or both second ones, they can lose the interlock with a write to either."""
    for line in _matching(paths, "v_dual"):
        x, y = (map(_vgpr, registers(half)[1:3]) for half in halves(line))
        if any(None not in (a, b) and a != b and a % 2 == b % 2 for a, b in zip(x, y, strict=False)):
            yield line


# gfx1250

UNCLAUSED_ACCESS = ["s_mov_b64 s[64:65], 0", "v_nop", "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE"]
SET_REPLAY_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), "


@rule("gfx1250")
def entry_sequence_missing(target: str, paths: Paths) -> Iterator[str]:
    """The first vector access must be outside any clause, and s_wait_xcnt is placed for one mode of replay.

    The write of the mode may also switch register banks. If so it must come last, or v0 is not v0.
    """
    first = paths.lines[:4]
    mode_is_last = first[:3] == UNCLAUSED_ACCESS and first[-1].startswith(SET_REPLAY_MODE)
    if not mode_is_last and first != [f"{SET_REPLAY_MODE}1", *UNCLAUSED_ACCESS]:
        yield "; ".join(first)


def _takes_valu_slot(line: str) -> bool:
    """An s_nop does not. A copy to LDS does, by LLVM's count."""
    return _is_valu(line) or "_to_lds" in line


@rule("gfx1250")
def valu_in_shadow_of_wmma(target: str, paths: Paths) -> Iterator[str]:
    """The VALU runs beside a WMMA, with no interlock. The windows are A0's, which are the longest."""
    for first, place in paths.find("v_wmma"):
        result, a, b, addend, *_ = registers(first)
        is_slow = "_iu" in first or ("f8f6f4" in first and 16 in (len(a), len(b)))
        for line in paths.within(place, 8 if is_slow else 4, _takes_valu_slot):
            if not _is_valu(line) or line.startswith("v_wmma"):
                continue
            if result & named(line) or (a | b | addend) & written(line):
                yield f"{first} ... {line}"


@rule("gfx1250")
def valu_in_shadow_of_transcendental(target: str, paths: Paths) -> Iterator[str]:
    """It runs beside the next VALU instruction, unless that is one too."""
    transcendental = r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_(?!f64)"
    for first, place in paths.find(transcendental):
        for line in paths.until(place, _takes_valu_slot):
            if not _is_valu(line) or re.match(transcendental, line):
                continue
            if written(first) & read(line) or read(first) & written(line):
                yield f"{first} ... {line}"


@rule("gfx1250")
def dual_fp64_beside_last_register(target: str, paths: Paths) -> Iterator[str]:
    """The second half misreads a wave's last VGPR. They are allocated in sixteens."""
    for line in _matching(paths, r"v_dual_\w+_f64"):
        if any(number % 16 == 15 for number in filter(None, map(_vgpr, registers(halves(line)[1])[1:]))):
            yield line


@rule("gfx1250")
def bank_switch_after_write_of_mode(target: str, paths: Paths) -> Iterator[str]:
    """The switch is dropped."""
    for first, place in paths.find(r"s_setreg_imm32_b32 hwreg\(HW_REG_WAVE_MODE"):
        for line in paths.within(place, 1, _wait_states):
            if line.startswith("s_set_vgpr_msb"):
                yield f"{first} ... {line}"


@rule("gfx1250")
def too_many_tensor_copies(target: str, paths: Paths) -> Iterator[str]:
    """At most ten may be in flight when a wave starts another."""
    limit = 10

    def advance(in_flight: int, line: str) -> int:
        if line.startswith("s_wait_tensorcnt"):
            return min(in_flight, _left_by(line, "tensor"))
        return min(in_flight + line.startswith("tensor_"), limit + 1)

    if any(_matching(paths, "tensor_")):
        for in_flight, line in paths.follow(START, 0, advance):
            if in_flight > limit and line.startswith("tensor_"):
                yield line


@rule("gfx1250")
def replayable_source_overwritten(target: str, paths: Paths) -> Iterator[str]:
    """An access is replayed after a page fault, so its sources must last until its address is translated.

    A taken branch waits for all translations, which leaves only the path that falls through. LLVM does not
    count copies to LDS among such accesses, and nor does this.
    """
    access = re.compile(r"(buffer|global|flat|scratch)_(load|store|atomic)_(?!async)|s_(buffer_)?load")
    drain = re.compile(r"s_(branch|endpgm|barrier_|sendmsg)")
    pending: list[tuple[str, Registers]] = []  # all scalar or all vector: each kind waits for the other
    for line in paths.lines:
        if access.match(line):
            is_scalar = line.startswith("s_")
            if pending and pending[0][0].startswith("s_") != is_scalar:
                pending = []
            elif not is_scalar:  # an access that overwrites another's source waits for it
                clashes = [count for count, (_, sources) in enumerate(pending, 1) if sources & written(line)]
                pending = pending[max(clashes, default=0) :]
            pending.append((line, read(line) if is_scalar else read(line) | EXEC))
        elif not pending:
            continue
        elif drain.match(line):
            pending = []
        elif line.startswith("s_wait"):
            pending = pending[_translated_at(line, [first for first, _ in pending]) :]
        else:
            overwritten = written(line)
            yield from (f"{first} ... {line}" for first, sources in pending if sources & overwritten)


def _translated_at(wait: str, accesses: list[str]) -> int:
    """How many of the oldest. Vector accesses are translated in order, and scalar ones in any."""
    if accesses[0].startswith("s_"):
        return len(accesses) if 0 in (_left_by(wait, "x"), _left_by(wait, "km")) else 0
    if (left := _left_by(wait, "x")) is not None:
        return max(len(accesses) - left, 0)
    loads = [count for count, line in enumerate(accesses, 1) if "_load_" in line]
    left = _left_by(wait, "load")
    return loads[-1 - left] if left is not None and left < len(loads) else 0


@rule("gfx1250")
def instruction_that_a0_lacks(target: str, paths: Paths) -> Iterator[str]:
    """Or cannot run safely. A0 is the first stepping, which LLVM calls gfx1250-strict."""
    patterns = (
        r"v_wmma\w+_16x16x128_(fp|bf)8",
        r"v_wmma\w+_32x16x128_f4",
        r"v_wmma_f32_16x16x128_f8f6f4",  # its trap handler can resume only the scaled form
        r"v_cvt_scale_pk.* scale_sel:([4-9]|1\d)",  # blocks of 16
        r"v_cvt\w+_fp8.* clamp",  # e5m3
        r"cluster_load",
        r"s_barrier_signal_isfirst",
    )
    return _matching(paths, "|".join(patterns))
