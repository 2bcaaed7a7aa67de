"""The registers that a disassembled AMD instruction names, reads and writes."""

import re
from functools import cache

Registers = frozenset[str]
NONE: Registers = frozenset()
EXEC: Registers = frozenset({"exec"})

_REGISTER = re.compile(r"\b(?:([vas])\[?(\d+)(?::(\d+))?|(vcc|exec|m0))")
_NO_RESULT = re.compile(
    r"s_(cmp|bitcmp|setreg|prefetch)|v_cmpx"
    r"|(?!v_)[a-z]+_(store|write|prefetch)|\w+_to_lds|buffer_load.* lds\b"
    r"|\w+_atomic_(?!.*(glc|sc0|RETURN))"
)
_TWO_RESULTS = re.compile(r"v_(\w+_co_|mad_[iu]64_|div_scale|swap|permlane\d+_swap)")
WRITES_EXEC = re.compile(r"v_cmpx|s_\w+_(save|wr)exec|(?!s_cmp)\w+ exec")


@cache
def _registers_of(operand: str) -> Registers:
    # A register in another bank has its real number in a comment.
    match = _REGISTER.search(operand.rpartition("/*")[2])
    if not match:
        return NONE
    file, first, last, special = match.groups()
    return frozenset(
        [special] if special else (f"{file}{n}" for n in range(int(first), int(last or first) + 1))
    )


def halves(instruction: str) -> list[str]:
    """The two operations of a dual-issue instruction, or the one of any other."""
    return instruction.split(" :: ")


def registers(operation: str) -> list[Registers]:
    """Those of each operand, in order. A constant has none."""
    return [_registers_of(operand) for operand in operation.partition(" ")[2].split(", ")]


def _result_count(operation: str) -> int:
    return 0 if _NO_RESULT.match(operation) else 2 if _TWO_RESULTS.match(operation) else 1


def written(instruction: str) -> Registers:
    results = (result for half in halves(instruction) for result in registers(half)[: _result_count(half)])
    return (EXEC if WRITES_EXEC.match(instruction) else NONE).union(*results)


def read(instruction: str) -> Registers:
    """Its sources, less a result that it adds to."""
    return NONE.union(
        *(source for half in halves(instruction) for source in registers(half)[_result_count(half) :])
    )


def named(instruction: str) -> Registers:
    return NONE.union(*(operand for half in halves(instruction) for operand in registers(half)))
