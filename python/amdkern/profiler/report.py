"""The profiler's results, as a table, JSON or CSV."""

import csv
import json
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


def print_json(about: dict[str, Any], rows: list[Row]) -> None:
    print(json.dumps({**about, "results": [asdict(row) for row in rows]}, indent=1))


def _as_text(value: Any) -> Any:
    """A spreadsheet would take such a cell for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def print_csv(about: dict[str, Any], rows: list[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*(each.name for each in fields(Row)), "device"])
    writer.writerows([_as_text(value) for value in (*asdict(row).values(), about["device"])] for row in rows)
