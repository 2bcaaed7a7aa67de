// The scaled GEMM for operands that no other kernel can load, such as a weight that is not stored along K.
#include "scaled/args.h"
#include "tile/fallback.h"

KERNEL(KERNEL_NAME, GATHER_WAVES *WAVE_SIZE, TileArgs) {
    const TileArgs *given = READ_AFRESH(args); // or clang copies them to scratch
    const Tile tile = find_tile(given, group_x(), GATHER_ROWS, GATHER_COLUMNS);
    await_previous_kernel();
    if (given->redoes_flagged_rows &&
        !wave_ballot(lane_id() < tile.rows && given->flagged_rows[tile.first_row + lane_id()]))
        return;
    fallback_tile(given, tile, wave_id(), GATHER_WAVES);
}
