// The plain GEMM, and the shortest user of the tile engine.
#include "dense/args.h"
#include "tile/engine.h"

// Makes the tile's rows those of the output.
INLINE Steps steps_in_batch(const DenseArgs *args, Tile *tile) {
    uint32_t rest = (uint32_t)tile->first_row;
    Tile own = *tile;
    int64_t a = 0, b = 0;
    if (args->batch_axes) {
        own.first_row = take_digit(&rest, args->padded_rows);
        tile->first_row = (int)rest * args->product_rows + own.first_row;
        tile->rows = own.rows = lesser(args->product_rows - own.first_row, TILE_M);
    }
    NO_UNROLL
    for (int axis = 0; axis < args->batch_axes; axis++) {
        const int index = take_digit(&rest, args->axes[axis].size);
        a += index * args->axes[axis].a;
        b += index * args->axes[axis].b;
    }
    Steps steps = steps_of(&args->tile, own);
    if (PERSISTENT) {
        steps.tile.first_row += (int)a;
        steps.tile.first_column += (int)b;
    } else {
        steps.a.codes.data += a;
        steps.b.codes.data += b;
    }
    return steps;
}

INLINE void compute_tile(const TileArgs *args, Tile tile, Lds *lds) {
    const Steps steps = steps_in_batch((const DenseArgs *)args, &tile);
    Accumulators acc = {0};
    await_previous_kernel();
    const uint32_t flags = multiply_k(&acc, &steps, lds);
    store_tile(args, tile, &acc, flags, lds);
}

TILE_KERNEL(DenseArgs)
