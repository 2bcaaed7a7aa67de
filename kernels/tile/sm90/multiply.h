// A consumer's products, where both operands are in LDS.
#pragma once

#include "tile/sm90/pipeline.h"

// Calls `function` with, as a constant last argument, the strips that hold so many rows, rounded up to four.
#define WITH_STRIPS_FOR(rows, function, ...)                                                                 \
    if (STRIPS > 4 && (rows) <= 4 * MATRIX_SIDE)                                                             \
        function(__VA_ARGS__, LESSER(4, STRIPS));                                                            \
    else if (STRIPS > 8 && (rows) <= 8 * MATRIX_SIDE)                                                        \
        function(__VA_ARGS__, LESSER(8, STRIPS));                                                            \
    else if (STRIPS > 12 && (rows) <= 12 * MATRIX_SIDE)                                                      \
        function(__VA_ARGS__, LESSER(12, STRIPS));                                                           \
    else                                                                                                     \
        function(__VA_ARGS__, STRIPS)

// 64 rows of `first` by some strips of `second`. Rows have 128 bytes.
INLINE void start_step(Format format, bool adds, const Piece *first, const Piece *second, Accumulator *acc,
                       int strips) {
    wgmma_fence();
    UNROLL
    for (int piece = 0; piece < STEP_PIECES; piece += SLICE_PIECES)
        start_product(format, strips, adds || piece, first, second, piece, piece, acc);
    wgmma_commit();
}

// From a stage that has A's rows and then B's.
INLINE void start_strips(Format format, bool adds, const Lds *lds, Accumulator *acc, int strips) {
    const Piece *stage = lds->pipeline->stages[lds->stage];
    start_step(format, adds, stage + (TILE_M + part_first_column(lds)) * STEP_PIECES, stage, acc, strips);
}

// The main loop for 16-bit operands. A step's products are queued while the last step's run.
INLINE void multiply_stages(Format format, Accumulators *acc, int count, Lds *lds, int strips) {
    hold_accumulators(acc->of[0], strips);
    NO_UNROLL
    for (int iteration = 0; iteration < count; iteration++) {
        await_filled_stage(lds);
        start_strips(format, true, lds, acc->of[0], strips);
        WGMMA_WAIT(1);
        release_stage_before(lds, iteration);
        go_to_next_stage(lds);
    }
    WGMMA_WAIT(0);
    hold_accumulators(acc->of[0], strips);
    release_stage_before(lds, true);
}
