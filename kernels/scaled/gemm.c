// The scaled GEMMs for many tokens, and the grouped GEMMs of an expert layer.
#define IS_SCALED 1
#define EPILOGUE GATED

#include "tile/engine.h"

typedef struct {
    TileArgs tile;
} Args;

INLINE void compute_tile(const TileArgs *args, Tile tile, Lds *lds) {
    Steps steps = steps_of(args, tile);
    Accumulators acc = {0};
    await_previous_kernel();
    uint32_t flags = flags_of_rows(args, tile, lds);
    NO_UNROLL
    for (int parts = splits_a(&steps) ? 2 : 1; parts; parts--) {
        if (PRODUCT == DEQUANTIZED) { // or what follows from these is computed once, and waits in registers
            HOLD_SCALAR(steps.remainder_k);
            HOLD_SCALAR(steps.count);
            HOLD_SCALAR(steps.tile.rows);
            HOLD_SCALAR(steps.tile.columns);
            if (PROMOTES) steps.args = READ_AFRESH(*args);
        }
        flags |= multiply_k(&acc, &steps, lds);
        steps.takes_low_parts = true;
    }
    store_tile(args, tile, &acc, flags, lds);
}

TILE_KERNEL(Args)
