"""The tested clang for a machine that has none: Zig's package on PyPI holds that release of clang and lld."""

import shlex
from importlib.util import find_spec
from pathlib import Path

REQUIREMENT = "ziglang==0.17.1"


def write_drivers(folder: Path) -> Path | None:
    """Gives Zig's tools the names that clang looks for. Returns its clang, or None if it is not installed."""
    spec = find_spec("ziglang")
    if not spec or not spec.origin:
        return None
    zig, headers = (shlex.quote(str(Path(spec.origin).parent / name)) for name in ("zig", "lib/include"))
    scripts = {
        "clang": f'exec {zig} clang -B "${{0%/*}}" -isystem {headers} "$@"',
        "ld.lld": f'exec {zig} ld.lld "$@"',
        "lld": f'shift 2 # -flavor gnu\nexec {zig} ld.lld "$@"',
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return folder / "clang"
