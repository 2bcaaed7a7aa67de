"""What `python -m amdkern` prints: plain text, fit to paste into a bug report."""

import os
import platform
import time

import amdkern
from amdkern import _C
from amdkern._devices import GPU_PLATFORMS, DeviceInfo, all_gpus, cpu, open_runtime


def _runtime_line(name: str) -> str:
    try:
        path, version, _ = open_runtime(name)
    except RuntimeError as reason:
        return f"{name}: {reason}"
    return f"{name}: {version} at {path}"


def print_info() -> None:
    by_compiler: dict[str, list[str]] = {}
    for target, compiler in _C.built_targets().items():
        by_compiler.setdefault(compiler, []).append(target)
    sections = {
        "Built targets": [
            "cpu",
            *(f"{', '.join(names)} (by {compiler})" for compiler, names in by_compiler.items()),
        ],
        "Runtimes": [_runtime_line(name) for name in GPU_PLATFORMS],
        "Devices": [str(device) for device in (*all_gpus(), cpu())],
        "Settings": [
            f"{name}={value}"
            for name, value in sorted(os.environ.items())
            if name.startswith(("AMDKERN_", "HSA_OVERRIDE_"))
        ],
    }
    print(f"amdkern {amdkern.__version__}, Python {platform.python_version()}, {platform.platform()}")
    for title, lines in sections.items():
        if lines:
            print(f"{title}:", *lines, sep="\n  ", flush=True)


def _test_kernel(gpu: DeviceInfo, kernel: str, stress_runs: int = 0) -> bool | None:
    """None if it was skipped."""
    print(f"  {kernel:<36}", end="", flush=True)  # first, so that a crash shows which kernel it was in
    try:
        checked, wrong, first_wrong = _C.selftest(gpu.platform, gpu.index, kernel, stress_runs)
    except (RuntimeError, MemoryError) as failure:
        print(f"FAILED: {failure}")
        return False
    if not checked:
        print("skipped: this revision of the chip cannot run it, and no call takes it")
        return None
    print(f"WRONG: {wrong} of {checked} values, first at {first_wrong}" if wrong else f"ok, {checked} values")
    return not wrong


def selftest(index: int | None, stress_runs: int = 0) -> int:
    """Checks every kernel on GPU `index`, or on all that are served. Returns the exit status."""
    print_info()
    chosen = [gpu for gpu in all_gpus() if gpu.target and index in (None, gpu.index)]
    if not chosen:
        print(
            f"Nothing was tested: there is no GPU{'' if index is None else f' {index}'} that amdkern serves."
        )
        return 2
    start, results = time.monotonic(), []
    stress = f", and then {stress_runs} runs on a full grid against each other" if stress_runs else ""
    for gpu in chosen:
        print(f"Kernels on {gpu.platform}:{gpu.index}, against the CPU back end{stress}:")
        kernels = _C.launch_counts(gpu.platform, gpu.index)
        results += [_test_kernel(gpu, kernel, stress_runs) for kernel in kernels]
    seconds = time.monotonic() - start
    print(f"selftest: {results.count(True)} passed, {results.count(False)} failed, in {seconds:.1f} s")
    return int(False in results)
