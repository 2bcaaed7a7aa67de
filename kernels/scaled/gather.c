// The scaled GEMM for operands that no other kernel can load, such as a weight that is not stored along K.
#include "scaled/args.h"
#include "tile/fallback.h"

KERNEL(KERNEL_NAME, GATHER_WAVES *WAVE_SIZE, TileArgs) {
    const Tile tile = find_tile(&args, group_x(), GATHER_ROWS, GATHER_COLUMNS);
    await_previous_kernel();
    fallback_tile(&args, tile, wave_id(), GATHER_WAVES);
}
