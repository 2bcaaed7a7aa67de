// The main loop for wgmma on operands that come through registers. It reads a stage from LDS, and runs on
// while the waves that issued it write the next.
#pragma once

enum { SLICE_PIECES = 2, SLICES = STEP_PIECES / SLICE_PIECES };

static_assert(WAVES_N == 1 && WAVES_M % WARPGROUP_WAVES == 0, "a warpgroup spans the tile's width");

INLINE void start_step(TileSums *sums, const Piece *stage, int warpgroup) {
    const Piece *a = stage + warpgroup * WARPGROUP_WAVES * MATRIX_SIDE * STEP_PIECES;
    const Piece *b = stage + TILE_M * STEP_PIECES;
    begin_product_batch();
    UNROLL
    for (int index = 0; index < SLICES; index++) {
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++)
            start_product((Format)TYPE, BLOCKS, true, a, b,
                          strip * STRIP_ROWS * STEP_PIECES + index * SLICE_PIECES, index * SLICE_PIECES,
                          sums->of[strip]);
    }
    end_product_batch();
}

static_assert(STAGES == 2, "a product reads its stage until it ends");

INLINE void multiply_k(TileSums *sums, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const Steps steps = steps_of(operands, first_k, end_k);
    const int warpgroup = warpgroup_id();
    Feed feed = start_feed(steps, lds);
    hold_sums(sums->of[0], STRIPS * BLOCKS);
    NO_UNROLL
    for (int turn = 0, stage = 0; turn < steps.count; turn++, stage = next_stage(stage)) {
        start_step(sums, feed.stages + stage * STAGE_PIECES, warpgroup);
        if (turn + 1 < steps.count) release_stage(&feed, stage, turn, turn + TURNS_AHEAD < steps.count);
        AWAIT_PRODUCTS(0);
        lds_barrier(); // every warpgroup has read this stage, and every wave has written the next
    }
    hold_sums(sums->of[0], STRIPS * BLOCKS);
}
