"""Tables, and a plot of speed-ups, from what `pytest benchmarks --benchmark-json FILE` wrote."""

import argparse
import json
import re
import statistics
from pathlib import Path
from typing import Any

Groups = dict[str, list[dict[str, Any]]]

GAIN, LOSS = "#2a7ab0", "#c8553d"


def read_groups(report: dict[str, Any]) -> Groups:
    groups: Groups = {}
    for each in report["benchmarks"]:
        groups.setdefault(each["group"], []).append({"case": each["param"], **each["extra_info"]})
    return groups


def print_tables(groups: Groups) -> None:
    for name, rows in groups.items():
        print(
            f"\n## {name}\n\n| Case | Microseconds | torch's | Speed-up | TFLOP/s | GB/s | Over the floor |"
        )
        print("|---" * 7 + "|")
        for row in rows:
            time = row["microseconds"]
            cells = [row["case"], f"{time:.1f}", f"{row['torch_microseconds']:.1f}", f"{row['speedup']:.2f}x"]
            if "floor" in row:
                rates = row["flops"] / time / 1e6, row["bytes"] / time / 1e3, time / row["floor"]
                cells += "{:.3g} {:.0f} {:.2f}".format(*rates).split()
            print("|", " | ".join(cells), "|")
        print(f"| geometric mean | | | {statistics.geometric_mean(row['speedup'] for row in rows):.2f}x |")


def labels_of(rows: list[dict[str, Any]]) -> list[str]:
    """Each case's operation and flags, less those that all have."""
    flags = [re.split(" -+", row["case"]) for row in rows]
    common = set.intersection(*map(set, flags))
    return [", ".join(flag for flag in own if flag not in common) for own in flags]


def plot(groups: Groups, title: str, path: Path) -> None:
    import matplotlib.pyplot as pyplot

    suites = {name: rows for name, rows in groups.items() if "floor" in rows[0]}
    lines = [
        line
        for name, rows in suites.items()
        for line in ((name, None), *zip(labels_of(rows), (row["speedup"] for row in rows), strict=True))
    ]
    headings = [index for index, (_, speedup) in enumerate(lines) if speedup is None]
    middle = min(headings, key=lambda index: abs(index - len(lines) / 2)) or len(lines)
    height = max(middle, len(lines) - middle)
    pyplot.rcParams.update({"font.size": 7, "svg.fonttype": "none", "svg.hashsalt": ""})
    figure, panels = pyplot.subplots(1, 2, figsize=(12, 1 + height / 7), layout="constrained")
    for panel, part in zip(panels, (lines[:middle], lines[middle:]), strict=True):
        for place, (_, speedup) in enumerate(part):
            if speedup:
                bar = panel.barh(place, speedup - 1, left=1, color=GAIN if speedup >= 1 else LOSS)
                panel.bar_label(bar, [f"{speedup:.2f}"], padding=2)
        panel.set_yticks(range(len(part)), [label for label, _ in part])
        for tick, (_, speedup) in zip(panel.get_yticklabels(), part, strict=True):
            tick.set_fontweight("normal" if speedup else "bold")
        panel.set_xscale("log", base=2)
        panel.set_xticks([0.25, 0.5, 1, 2, 4], ["0.25x", "0.5x", "1x", "2x", "4x"])
        panel.set(xlim=(0.25, 8), ylim=(height, -1))
        panel.axvline(1, color="black", linewidth=0.5)
        panel.tick_params(left=False)
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="an SVG or a PNG to write; it needs matplotlib"
    )
    arguments = parser.parse_args()
    report = json.loads(arguments.results.read_text())
    machine = report["machine_info"]
    title = f"Speed-up over torch {machine['torch']} on {machine['device']}"
    title += ", whose tile kernels AMD does not run" * ("NVIDIA" in machine["device"])
    print(title)
    print_tables(groups := read_groups(report))
    if arguments.plot:
        plot(groups, title, arguments.plot)


if __name__ == "__main__":
    main()
