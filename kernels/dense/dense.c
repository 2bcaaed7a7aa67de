// The plain GEMM, and the shortest user of the tile engine.
#include "tile/engine.h"

typedef struct {
    TileArgs tile;
} Args;

INLINE void compute_tile(const TileArgs *args, Tile tile, Lds *lds) {
    const Steps steps = steps_of(args, tile);
    Accumulators acc = {0};
    await_previous_kernel();
    const uint32_t flags = multiply_k(&acc, &steps, lds);
    store_tile(args, tile, &acc, flags, lds);
}

TILE_KERNEL(Args)
