"""The cases in other tools' command lines, pasted or in a log."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from amdkern.profiler import ck, hipblaslt, miopen, miopen_text
from amdkern.profiler.case import Case

MAX_CASES = 100_000
MAX_COMMAND = 1 << 16  # characters, over all its lines

_INTERPRETERS = {ck.PROGRAM: ck.interpret, hipblaslt.PROGRAM: hipblaslt.interpret}
_PROGRAM = re.compile(rf"({'|'.join(_INTERPRETERS)})(?:\.exe)?[\"']?(?=\s|$)")
_END = re.compile(r"\s\d?>|[|;&#<>`\"']")  # of a shell's command, or of a quoted one


@dataclass
class Reading:
    cases: Counter[Case] = field(default_factory=Counter)  # in order, with how often each came
    notes: dict[str, list[int]] = field(default_factory=dict)  # with the lines that each is about

    def add(self, line: int, cases: Iterable[Case], notes: Iterable[str]) -> None:
        self.cases.update(cases)
        if len(self.cases) > MAX_CASES:
            raise ValueError(f"line {line}: a log may have {MAX_CASES} different cases")
        for note in notes:
            self.notes.setdefault(note, []).append(line)


def names_gemm_tool(text: str) -> bool:
    return bool(_PROGRAM.search(text))


@lru_cache(maxsize=4096)  # a log has the same commands at every step
def _interpret(program: str, arguments: str) -> tuple[list[Case], list[str]]:
    try:
        case, notes = _INTERPRETERS[program](_END.split(arguments, maxsplit=1)[0].split())
    except ValueError as reason:
        return [], [f"skipped: {reason}"]
    return [case], notes


def _take(reading: Reading, line: int, text: str) -> None:
    _, *parts = _PROGRAM.split(text)
    for program, arguments in zip(parts[::2], parts[1::2], strict=True):
        if len(arguments) > MAX_COMMAND:
            reading.add(line, [], [f"skipped: a command may have {MAX_COMMAND} characters"])
        else:
            reading.add(line, *_interpret(program, arguments))


def _without_gemm_tools(lines: Iterable[str], reading: Reading) -> Iterator[str]:
    """Takes their commands, which go on after a backslash, and leaves blank lines in their place."""
    first, command = 0, ""
    for number, line in enumerate(lines, 1):
        text = miopen_text.plain_text(line)
        if not (command or names_gemm_tool(text)):
            yield line
            continue
        first, command = first if command else number, command + text.removesuffix("\\")
        if not text.endswith("\\") or len(command) > MAX_COMMAND:
            _take(reading, first, command)
            command = ""
        yield line if miopen_text.has_command(text) and "MIOpenDriver" in text else ""
    _take(reading, first, command)


def read(lines: Iterable[str]) -> Reading:
    reading = Reading()
    for found in miopen_text.commands(_without_gemm_tools(lines, reading)):
        cases, notes = (
            ([], [f"skipped: {found.fault}"])
            if found.fault
            else miopen.interpret(found.kind, tuple(found.words))
        )
        reading.add(found.line, cases, notes)
    return reading
