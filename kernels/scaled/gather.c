// The scaled GEMM for operands that no other kernel can load, such as a weight that is not stored along K.
#include "scaled/args.h"
#include "tile/fallback.h"

KERNEL(KERNEL_NAME, GATHER_WAVES *WAVE_SIZE, TileArgs) {
    const Tile tile = find_tile(&args, group_x(), GATHER_ROWS, GATHER_COLUMNS);
    await_previous_kernel();
    if (args.redoes_flagged_rows &&
        !wave_ballot(lane_id() < tile.rows && args.flagged_rows[tile.first_row + lane_id()]))
        return;
    fallback_tile(&args, tile, wave_id(), GATHER_WAVES);
}
