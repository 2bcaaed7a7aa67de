"""The tables of targets and variants, read from the .def files that the C code includes."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "kernels"


@dataclass(frozen=True)
class Target:
    name: str
    platform: str
    family: str
    borrows: str
    wave_size: int
    dot2: str
    has_fp8: bool
    has_mx: bool
    chips: tuple[str, ...]

    @property
    def is_generic(self) -> bool:
        return self.name.endswith("-generic")

    @property
    def is_portable(self) -> bool:
        """It runs AMD's engine on an NVIDIA chip, to check it on silicon, and is of no use to a user."""
        return "-portable" in self.name


@dataclass(frozen=True)
class Kernel:
    """One variant for one tile and type: a source file, and the constants that it is compiled with."""

    name: str
    source: Path
    constants: dict[str, str]

    @property
    def flags(self) -> list[str]:
        return [f"-D{name}={value}" for name, value in self.constants.items()]


@cache  # shlex is slow, and each variant reads the table of tiles again
def _cells(row: str) -> tuple[str, ...]:
    return tuple(shlex.split(row.replace(",", " ")))


def read_table(path: Path) -> list[dict[str, str]]:
    """Rows look like MACRO(a, b), and the comment line just above the first one names the columns."""
    lines = path.read_text().splitlines()
    rows = [
        (number, match[1])
        for number, line in enumerate(lines)
        if (match := re.match(r"[A-Z]+\((.*)\)", line))
    ]
    columns = lines[rows[0][0] - 1].removeprefix("//").split()
    return [dict(zip(columns, _cells(row), strict=True)) for _, row in rows]


def targets() -> list[Target]:
    return [
        Target(
            row["name"],
            row["platform"].lower(),
            row["family"],
            row["borrows"],
            int(row["wave"]),
            row["dot2"],
            row["fp8"] != "NO_FP8",
            row["mx"] == "true",
            tuple(row["chips"].split()),
        )
        for row in read_table(KERNELS / "targets.def")
    ]


def target_named(name: str) -> Target:
    return next(target for target in targets() if target.name == name)


def _tiles_of_family(family: str, tile_set: str, folder: Path) -> dict[str, dict[str, str]]:
    return {
        f"{row['TILE_M']}x{row['TILE_N']}": row | {"IS_SM90": str(int(family == "HOPPER"))}
        for row in read_table(folder / "tile" / "tiles.def")
        if row.pop("family") == family and tile_set in row.pop("sets").split()
    }


def tiles(target: Target, tile_set: str = "plain", folder: Path = KERNELS) -> dict[str, dict[str, str]]:
    """The constants of each tile that the target has in a set, by names such as 128x64.

    csrc/ops/tile/plan.c follows the same rules.
    """
    own = _tiles_of_family(target.family, tile_set, folder)
    if tile_set.startswith(("fp8", "mx")):
        return own if (target.has_mx if tile_set.startswith("mx") else target.has_fp8) else {}
    return own or _tiles_of_family(target.borrows, tile_set, folder)


def kernels(target: Target, folder: Path = KERNELS) -> list[Kernel]:
    """A row of variants is compiled for each of its `types` and `tiles`, if it has those columns."""
    found, overlap = [], {"LAUNCHES_EARLY": "1"} if target.family == "HOPPER" else {}
    for table in sorted(folder.glob("*/*variants.def")):
        for row in read_table(table):
            variant, source = row.pop("name"), table.with_name(f"{row.pop('body')}.c")
            types = row.pop("types", "bf16 fp16").split()
            shapes = tiles(target, row.pop("tiles"), folder) if "tiles" in row else {"": {}}
            for tile, element in product(shapes, types or [""]):
                name = "_".join(filter(None, (table.parent.name, variant, tile, element)))
                constants = {"KERNEL_NAME": name, **row, **shapes[tile], **overlap}
                found.append(Kernel(name, source, constants | ({"TYPE": element.upper()} if element else {})))
    return sorted(found, key=lambda kernel: kernel.name)
