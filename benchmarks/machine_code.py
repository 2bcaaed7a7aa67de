"""Reads an AMD code object: its resources from the metadata, and its main loop from llvm-objdump."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from collections import Counter, deque
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from control_flow import loops_of
from operands import Registers, halves, registers

from buildlib import cache as build_cache
from buildlib.jobs import version_of

# The first that matches a mnemonic is its class. What is left is "other": waits, barriers and branches too.
CLASSES = {
    "matrix": r"v_(mfma|smfmac|wmma|swmmac)",
    "VALU": r"v_",
    "LDS reads": r"ds_(read|load)",
    "LDS writes": r"ds_(write|store)",
    "loads": r"(buffer|global|flat|tensor|cluster)_load",
}


@cache
def llvm_tool(name: str) -> str | None:
    return (
        shutil.which(f"llvm-{name}-22")
        or shutil.which(f"llvm-{name}")
        or shutil.which(f"/opt/rocm/llvm/bin/llvm-{name}")
    )


def _run(name: str, *arguments: object) -> str:
    command = [llvm_tool(name) or f"llvm-{name}", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:  # a pipe would wake us for each line
        subprocess.run(command, stdout=output, check=True)
        output.seek(0)
        return output.read()


@cache
def _reader() -> bytes:
    """All that decides what _dump() makes of a file."""
    return version_of(llvm_tool("objdump") or "llvm-objdump").encode() + Path(__file__).read_bytes()


def _dump(path: Path) -> tuple[str, list[str]]:
    """A code object's notes and instructions. Several processes want them, so they are cached."""
    key = hashlib.sha256(_reader() + path.read_bytes()).hexdigest()
    if found := build_cache.find(key, lambda files: key):
        return found[1]["notes"].decode(), found[1]["lines"].decode().splitlines()
    notes = _run("readelf", "--file-header", "--notes", path)
    listing = _run("objdump", "-d", "--symbolize-operands", "--no-leading-addr", "--no-show-raw-insn", path)
    spaced = re.sub(r"// [0-9A-F]+:.*", "", listing.partition(">:\n")[2]).splitlines()
    lines = [" ".join(words) for words in map(str.split, spaced) if words]
    build_cache.keep(key, key, {"notes": notes.encode(), "lines": "\n".join(lines).encode()})
    return notes, lines


@cache
def _class_of_mnemonic(mnemonic: str) -> str:
    return next((name for name, pattern in CLASSES.items() if re.match(pattern, mnemonic)), "other")


def class_of(instruction: str) -> str:
    return _class_of_mnemonic(instruction.partition(" ")[0])


def count_classes(instructions: list[str]) -> Counter[str]:
    return Counter(map(class_of, instructions))


def wide_loads(instructions: list[str]) -> int:
    return sum(
        class_of(line) == "loads" and bool(re.match(r"tensor|\S+(x4|b128) ", line)) for line in instructions
    )


def streamed_loads(instructions: list[str]) -> list[str]:
    """Those marked as read only once, which a decode kernel's weights are."""
    return [line for line in instructions if re.match(r"buffer_load.* (nt|slc|th:TH_LOAD_NT)\b", line)]


def _multiplies_on_valu(loop: list[str]) -> bool:
    return bool(wide_loads(loop)) and any(re.match(r"v_(dual_|pk_)?(fma|dot2)", line) for line in loop)


def find_main_loop(lines: list[str]) -> list[str]:
    """The busiest innermost loop that multiplies or reads LDS: by 16-byte loads, then by arithmetic."""
    has_dot2 = any(line.startswith("v_dot2") for line in lines)
    work = "matrix" if count_classes(lines)["matrix"] and not has_dot2 else "LDS reads"
    loops = {
        blocks: loop
        for blocks, loop in loops_of(lines).items()
        if count_classes(loop)[work] or (work != "matrix" and _multiplies_on_valu(loop))
    }
    return max(
        (loop for blocks, loop in loops.items() if not any(inner < blocks for inner in loops)),
        key=lambda loop: (
            wide_loads(loop),
            count_classes(loop)[work],
            bool(count_classes(loop)["loads"]),
            -len(loop),
        ),
        default=[],
    )


def _matrix_operands(loop: list[str]) -> list[list[Registers]]:
    return [registers(instruction) for instruction in loop if class_of(instruction) == "matrix"]


def accumulator_copies(loop: list[str]) -> list[str]:
    """Moves that read a register while it holds a matrix instruction's result, and all moves of AGPRs."""
    copies, holding = [], set()
    for trip in range(2):  # the second sees what the first carries round
        for half in (half for instruction in loop for half in halves(instruction)):
            written, *read = registers(half)
            is_copy = half.startswith("v_accvgpr") or (
                re.match(r"v_(dual_|pk_)?mov", half) and holding & set().union(*read)
            )
            if is_copy and trip:
                copies.append(half)
            if class_of(half) == "matrix":
                holding |= written
            elif class_of(half) in ("VALU", "LDS reads", "loads"):
                holding -= written
    return copies


def k_step(loop: list[str]) -> int:
    """The matrix instructions in one step of K: one for each accumulator, so those that start a chain."""
    chains, written = 0, set()
    for result, _, _, addend, *_ in _matrix_operands(loop):
        chains += not addend & written
        written |= result
    return chains


def _counter_of(load: str) -> str:
    return "tensor" if load.startswith("tensor") else "async" if "async" in load else "load"


def _waits_of(instruction: str) -> dict[str, int]:
    """How many loads of each kind an instruction leaves in flight."""
    if combined := re.match(r"s_waitcnt .*\bvmcnt\((\d+)\)", instruction):
        return {"load": int(combined[1])}
    if single := re.match(r"s_wait_(load|async|tensor)cnt(_dscnt)? (\w+)", instruction):
        return {single[1]: int(single[3], 0) >> (8 if single[2] else 0)}
    return {}


def least_cover(loop: list[str]) -> int | None:
    """The fewest matrix instructions between a load and its wait, or None if none is waited for."""
    in_flight: dict[str, deque[int]] = {"load": deque(), "async": deque(), "tensor": deque()}
    issued, covers = 0, []
    trip = [(instruction, class_of(instruction), _waits_of(instruction)) for instruction in loop]
    for instruction, kind, waits in trip * 8:  # enough trips for the deepest pipeline
        issued += kind == "matrix"
        if kind == "loads":
            in_flight[_counter_of(instruction)].append(issued)
        for counter, left in waits.items():
            while len(in_flight[counter]) > left:
                covers.append(issued - in_flight[counter].popleft())
    return min(covers, default=None)


def high_registers(lines: list[str]) -> list[tuple[str, ...]]:
    """Each instruction that uses a register past the first 256, and those that it uses.

    In a compiler's listing they are the ones that it meant. In a disassembly the bank switches decide.
    """
    found = ((line.split()[0], *re.findall(r"/\*(v.*?)\*/", line)) for line in lines if "/*v" in line)
    return [(re.sub("_e(32|64)", "", name), *high) for name, *high in found]


@dataclass(frozen=True)
class MachineCode:
    target: str
    metadata: dict[str, int]
    instructions: list[str]
    loop: list[str]

    @classmethod
    def read(cls, path: Path) -> "MachineCode":
        notes, lines = _dump(path)
        return cls(
            re.search(r"Flags:.* (gfx[\w-]+)", notes)[1],
            {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", notes, re.M)},
            lines,
            find_main_loop(lines),
        )

    @property
    def scratch_bytes(self) -> int:
        return self.metadata["private_segment_fixed_size"]

    def faults(self, *, pipelined: bool, has_loop: bool = True, refills_halves: bool = False) -> list[str]:
        """What CI refuses. `pipelined` is for a kernel that should overlap loads with arithmetic.

        One that `refills_halves` loads each half of a trip's operands while it multiplies the other.
        """
        found = [f"{self.scratch_bytes} bytes of scratch"] if self.scratch_bytes else []
        if has_loop and not self.loop:
            found.append("no main loop was found")
        if has_loop and (copies := accumulator_copies(self.loop)):
            found.append(f"accumulator copy: {copies[0]}")
        cover, step = least_cover(self.loop), k_step(self.loop)
        if refills_halves:
            step = min(step, count_classes(self.loop)["matrix"] // 2)
        if pipelined and cover is not None and cover < step:
            found.append(f"a load is waited for after {cover} matrix instructions, of a K step of {step}")
        return found
