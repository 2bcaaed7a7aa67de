"""The profiler's results, as a table, JSON or CSV."""

import csv
import json
import math
import statistics
import sys
from dataclasses import asdict, dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Row:
    case: str
    variant: str = ""
    is_plan: bool = True  # and not a candidate that --variants tried
    count: int = 1  # how often a log has the case
    microseconds: float | None = None
    tflop_per_s: float | None = None
    gb_per_s: float | None = None
    floor_share: float | None = None
    torch_microseconds: float | None = None
    speedup: float | None = None
    status: str = "ok"  # or "unchecked", "wrong" or "failed"
    detail: str = ""


# The table's numbers: each one's heading, field and format.
_COLUMNS = (
    ("us", "microseconds", "{:.1f}"),
    ("TFLOP/s", "tflop_per_s", "{:.4g}"),
    ("GB/s", "gb_per_s", "{:.0f}"),
    ("of floor", "floor_share", "{:.0%}"),
    ("torch us", "torch_microseconds", "{:.1f}"),
    ("speed-up", "speedup", "{:.2f}x"),
)


def summary_of(rows: list[Row]) -> list[str]:
    """Of a sweep's plans: against torch, and against their candidates. Only right results count."""
    right = [row for row in rows if row.microseconds and row.status in ("ok", "unchecked")]
    best: dict[str, float] = {}
    for row in (row for row in right if not row.is_plan):
        best[row.case] = min(best.get(row.case, math.inf), row.microseconds or math.inf)
    plans, lines = [row for row in right if row.is_plan], []
    if len(speedups := [(row.speedup, row.case) for row in plans if row.speedup]) > 1:
        mean = statistics.geometric_mean(speedup for speedup, _ in speedups)
        lines.append("Speed-up: geometric mean {:.2f}x, and least {:.2f}x in {}".format(mean, *min(speedups)))
    if (
        len(near := [(row.microseconds or 0) <= 1.1 * best[row.case] for row in plans if row.case in best])
        > 1
    ):
        lines.append(f"The plan is within 10% of the best variant in {sum(near)} of {len(near)} cases")
    return lines


def print_table(about: dict[str, Any], rows: list[Row]) -> None:
    print(f"amdkern {about['amdkern']}, torch {about['torch']}, {about['device']}")
    print("{timer} timer; floor from {gb_per_s:.0f} GB/s and {tflop_per_s:.4g} TFLOP/s".format(**about))
    columns = [column for column in _COLUMNS if any(getattr(row, column[1]) is not None for row in rows)]
    width = max(len(row.variant) for row in rows) + len(" (plan)")
    print(f"\n  {'variant':<{width}}", *(f"{heading:>9}" for heading, _, _ in columns), " check")
    for row in rows:
        if row.is_plan:
            print(row.case + (f"  ({row.count} times)" if row.count > 1 else ""))
        numbers = ((getattr(row, name), form) for _, name, form in columns)
        cells = (f"{'' if value is None else form.format(value):>9}" for value, form in numbers)
        variant = f"{row.variant} (plan)".lstrip() if row.is_plan else row.variant
        print(f"  {variant:<{width}}", *cells, "", ": ".join(filter(None, (row.status, row.detail))))
    if summary := summary_of(rows):
        print("", *summary, sep="\n")


def print_json(about: dict[str, Any], rows: list[Row]) -> None:
    print(json.dumps({**about, "results": [asdict(row) for row in rows]}, indent=1))


def _as_text(value: Any) -> Any:
    """A spreadsheet would take such a cell for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def print_csv(about: dict[str, Any], rows: list[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*(each.name for each in fields(Row)), "device"])
    writer.writerows([_as_text(value) for value in (*asdict(row).values(), about["device"])] for row in rows)
