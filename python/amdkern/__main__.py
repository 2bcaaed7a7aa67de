"""The command line."""

import argparse
import importlib
import sys

import amdkern
from amdkern._api import report

# Their parsers import torch, which the other commands do without.
_NEEDING_TORCH = {"profile": "amdkern.profiler.command", "tune": "amdkern.profiler.models"}


def _with_torch(command: str, words: list[str]) -> int:
    try:
        module = importlib.import_module(_NEEDING_TORCH[command])
    except ModuleNotFoundError as missing:
        if missing.name not in ("torch", "tqdm"):
            raise
        advice = "pip install tqdm, and a torch that sees your GPU"
        print(f"amdkern {command}: error: it needs {missing.name}: {advice}", file=sys.stderr)
        return 2
    return int(module.main(words))


def _runs(text: str) -> int:
    if not (text.isdecimal() and 2 <= int(text) <= 1_000_000):
        raise argparse.ArgumentTypeError(f"{text!r} is no count of runs from 2 to 1000000")
    return int(text)


def main() -> int:
    if sys.argv[1:] and sys.argv[1] in _NEEDING_TORCH:
        return _with_torch(sys.argv[1], sys.argv[2:])
    parser = argparse.ArgumentParser(prog="amdkern", description="Fast inference kernels for AMD GPUs.")
    parser.add_argument("--version", action="version", version=f"amdkern {amdkern.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the built targets, the runtimes in use and the devices")
    selftest = commands.add_parser("selftest", help="check every kernel on the GPU against the CPU back end")
    selftest.add_argument("--device", type=int, metavar="INDEX", help="test this GPU alone")
    selftest.add_argument(
        "--stress",
        type=_runs,
        nargs="?",
        const=50,
        default=0,
        metavar="RUNS",
        help="run each kernel RUNS times, by default 50, on a grid that fills the chip, and compare bits",
    )
    commands.add_parser("profile", help="time and check an operation, and find its best kernel")
    commands.add_parser("tune", help="time a model's layers on amdkern and on torch, and save the winners")
    arguments = parser.parse_args()
    if arguments.command == "selftest":
        return report.selftest(arguments.device, arguments.stress)
    report.print_info()
    return 0


if __name__ == "__main__":
    sys.exit(main())
