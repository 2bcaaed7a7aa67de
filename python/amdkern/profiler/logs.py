"""The lines of a log, one at a time, so that its size does not matter."""

import fileinput
import io
import json
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

MAX_LINE = 1 << 24  # characters


def _open(path: str) -> Any:
    return open(sys.stdin.fileno(), "rb") if path == "-" else fileinput.hook_compressed(path, "rb")


def lines_of(path: str) -> Iterator[str]:
    """`-` is standard input."""
    with _open(path) as file:
        try:
            encoding = json.detect_encoding(file.peek(4)[:4])  # PowerShell redirects in UTF-16
            read_line = partial(io.TextIOWrapper(file, encoding, "replace").readline, MAX_LINE + 1)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MAX_LINE:
                    raise ValueError(f"line {number}: a line may have {MAX_LINE} characters")
                yield line
        except (OSError, EOFError, zlib.error) as failure:
            raise ValueError(f"{path} cannot be read: {failure}") from None
