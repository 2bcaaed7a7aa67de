"""Which workgroup takes which tile. Any order gives the right sums, so no other test would see a poor one."""

import ctypes
import subprocess

import pytest
from support import amd

from buildlib import standins, tables

SOURCE = """
#include "tile/scheduler.h"
unsigned model_group_id(int axis) { return 0; }
int column_of(int workgroup) {
    const TileArgs args = {.rows = 1024, .columns = 4096, .schedule = {.splits = 1, .raster_rows = 1024}};
    return tile_in_order(&args, workgroup, 256, 256).first_column / 256;
}
"""


@pytest.mark.parametrize(("target", "dies"), [("gfx90a", 1), ("gfx942", 8), ("gfx950", 8), ("gfx1250", 8)])
def test_each_xcd_gets_one_run_of_tiles(target, dies, tmp_path):
    clang, chip, library = amd.clang(), amd.TARGETS[target], tmp_path / "order.so"
    kernel = next(each for each in tables.kernels(chip) if each.name == amd.DENSE)
    flags = [*standins.host_flags(), *standins.model_flags(clang, chip), *standins.kernel_flags(kernel)]
    subprocess.run(
        [clang.path, *flags, "-shared", "-o", library, "-xc", "-"], input=SOURCE, text=True, check=True
    )

    column_of = ctypes.CDLL(str(library)).column_of
    die_by_die = [column_of(workgroup) for die in range(dies) for workgroup in range(die, 64, dies)]
    assert die_by_die == [column for column in range(16) for _ in range(4)]
