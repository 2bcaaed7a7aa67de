// The tile engine's plain form: both operands are matrices.
#include "dense/args.h"
#include "tile/tile.h"

enum { CUTS_PIECES = true, PADS_A = false };

// The offsets never change: a step moves only the two bases, which is scalar work.
typedef Sources Operands;

INLINE Sources sources_of(const Operands *operands, int step) {
    Sources sources = *operands;
    sources.a += step_bytes(step);
    sources.b += step_bytes(step);
    return sources;
}

#include "tile/engine.h"

typedef DenseArgs Args;

INLINE Tile tile_of(const Args *args, int index) {
    return tile_in_order(&args->tile, (uint32_t)index, TILE_M, TILE_N);
}

INLINE void compute_tile(const Args *args, Tile tile, Lds *lds) {
    Operands operands = {args->a + (int64_t)tile.first_row * args->a_row_bytes,
                         args->b + (int64_t)tile.first_column * args->b_row_bytes,
                         {0}};
    offset_plain_rows(operands.offset, A_LOADS, tile.rows, args->a_row_bytes);
    offset_plain_rows(operands.offset + A_LOADS, B_LOADS, tile.columns, args->b_row_bytes);

    Accumulators acc = zero_accumulators(tile);
    await_previous_kernel();
    multiply_k(&acc, &operands, tile.first_k, tile.end_k, lds);
    admit_after_k(&args->tile, lds);
    store_tile(&args->tile, tile, &acc, lds);
}

#include "tile/kernel.h"
