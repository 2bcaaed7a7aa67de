"""Compiles every kernel for every target, and writes the C file that embeds the results."""

import hashlib
from pathlib import Path

from buildlib import selection, tables
from buildlib.compilers import FOLDER
from buildlib.jobs import relative, report, run_all


def _embed(symbol: str, path: Path) -> str:
    # The digest makes this file change with the object, which the C compiler does not see as an input.
    directives = f'.section .rodata\\n.balign 64\\n{symbol}: .incbin \\"{relative(path)}\\"\\n.previous'
    return (
        f'__asm__("{directives}"); // {hashlib.sha256(path.read_bytes()).hexdigest()}\n'
        f'extern const unsigned char {symbol}[] __attribute__((visibility("hidden")));'
    )


def build() -> Path:
    """Returns the generated C file, which defines what csrc/runtime/code_objects.h declares."""
    compilers = selection.choose()
    jobs = {
        target: [compiler.job(target, kernel, FOLDER) for kernel in tables.kernels(target)]
        for target, compiler in compilers.items()
    }
    run_all(job for target_jobs in jobs.values() for job in target_jobs)

    lines, rows = ['#include "runtime/code_objects.h"'], []
    for target, compiler in compilers.items():
        prefix, kernels = target.name.replace("-", "_"), tables.kernels(target)
        lines += [_embed(f"{prefix}_{job.output.stem}", job.output) for job in jobs[target]]
        objects = ", ".join(f'{{"{kernel.name}", {prefix}_{kernel.name}}}' for kernel in kernels)
        lines.append(f"static const CodeObject {prefix}[] = {{{objects}}};")
        rows.append(f'{{"{target.name}", "{compiler}", {prefix}, {len(kernels)}}}, ')
        report(f"built {len(kernels)} kernels for {target.name} with {compiler}")
    lines.append(f"const BuiltTarget built_targets[] = {{{''.join(rows)}{{0}}}};\n")

    source, text = FOLDER / "code_objects.c", "\n".join(lines)
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    return source
