// The scaled GEMMs for many tokens, and the grouped GEMMs of an expert layer.
#if PERSISTENT
#include "tile/sm90/scaled/mainloop.h"

#include "tile/sm90/scaled/epilogue.h"
#else
#include "tile/amd/engine.h"

#include "scaled/finish.h"
#endif

enum { CU_WORKGROUPS = TILE_M * TILE_N > (PROMOTES ? 64 : 128) * 128 ? 1 : 2 };

typedef ScaledArgs Args;

// A cluster's tiles lie one above the other. One that is past the end has no rows, and loads the first one's.
INLINE Tile tile_of(const Args *args, int index) {
    Tile tile =
        find_tile(args, index / CLUSTER, CLUSTER * TILE_M, PERSISTENT ? args->tile.run * TILE_N : TILE_N);
    const int top = index % CLUSTER * TILE_M;
    if (top < tile.rows) tile.first_row += top;
    tile.rows = lesser(tile.rows - top, TILE_M);
    return tile;
}

INLINE void compute_one(const Args *args, Tile tile, Lds *lds) {
    if (CLUSTER == 1 && tile.rows <= 0) return;
    Steps steps = steps_of(args, tile);
    Accumulators acc = zero_accumulators(tile);
    await_previous_kernel();
    uint32_t flags = CAN_FALL_BACK ? flags_of_rows(args->flagged_rows, tile, lds) : 0;
    NO_UNROLL
    for (int parts = splits_a(&steps) ? 2 : 1; parts; parts--) {
        if (PRODUCT == DEQUANTIZED) { // or what follows from them is computed once, and waits in registers
            HOLD_SCALAR(steps.remainder_k);
            HOLD_SCALAR(steps.tile.rows);
            HOLD_SCALAR(steps.tile.columns);
        }
        flags |= multiply_k(&acc, &steps, lds);
        steps.takes_low_parts = true;
    }
    admit_after_k(&args->tile, lds);
    finish_tile(args, tile, &acc, flags, lds);
}

INLINE void compute_tile(const Args *args, Tile run, Lds *lds) {
    const int width = args->activation.up_rows ? TILE_N / 2 : TILE_N;
    NO_UNROLL
    do {
        Tile tile = run;
        if (PERSISTENT) tile.columns = lesser(run.columns, width);
        compute_one(args, tile, lds);
        run.first_column += width;
        run.columns -= width;
    } while (PERSISTENT && run.columns > 0);
}

#include "tile/kernel.h"
