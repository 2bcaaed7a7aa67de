// Convolution as an implicit GEMM, whose rows are output pixels. All ranks run as 3-D.
#define A_LAYOUT GATHERED
#define EPILOGUE FUSED

#include "conv/gather.h"
#include "tile/engine.h"

#if PERSISTENT
#include "conv/sm90/gather.h"
#else
INLINE Gather gather_of(const ConvArgs *args, Tile tile, int first_tap, const Lds *lds) {
    int rows[A_LOADS];
    UNROLL
    for (int i = 0; i < A_LOADS; i++) rows[i] = loaded_row(OF_A, i);
    Gather gather = find_windows(args, tile, rows, A_LOADS, first_tap);
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        gather.origin.of[i] += loaded_piece(OF_A) * PIECE_BYTES;
        // Or gfx1250 keeps the mask in another bank of registers than the offsets, and switches at each load.
        FORGET(gather.padding[i]);
    }
    return gather;
}
#endif

// The loop takes one trip, unless the filter has more taps than a mask has bits. Arguments are read afresh,
// or they would wait in registers through the main loop.
INLINE void compute_tile(const TileArgs *product, Tile tile, Lds *lds) {
    const ConvArgs *args = (const ConvArgs *)product;
    const int tap_k = (int)args->walk.tap_pieces.value * PIECE_ELEMENTS;
    Accumulators acc = {0};
    Tile taps = tile;
    NO_UNROLL
    do {
        const int first_tap = (int)divide((uint32_t)taps.first_k / PIECE_ELEMENTS, args->walk.tap_pieces) /
                              MASK_TAPS * MASK_TAPS;
        taps.end_k = at_most((int64_t)(first_tap + MASK_TAPS) * tap_k, tile.end_k);
        const ConvArgs *fresh = READ_AFRESH(*args);
        const Gather gather = gather_of(fresh, tile, first_tap, lds);
        Steps steps = steps_of(&fresh->tile, taps);
        steps.gather = &gather;
        await_previous_kernel();
        multiply_k(&acc, &steps, lds);
        taps.first_k = taps.end_k;
    } while (taps.first_k < tile.end_k);
    store_tile(product, tile, &acc, 0, lds);
}

TILE_KERNEL(ConvArgs)
