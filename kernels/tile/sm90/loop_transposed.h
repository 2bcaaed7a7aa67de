// The main loop for wgmma on operands that come through registers. It reads a stage from LDS, and runs on
// while the waves that issued it write the next.
#pragma once

enum { SLICE_PIECES = 2, SLICES = STEP_PIECES / SLICE_PIECES };

static_assert(WAVES_N == 1 && WAVES_M % WARPGROUP_WAVES == 0, "a warpgroup spans the tile's width");

INLINE void start_step(Accumulators *acc, const Piece *stage, int warpgroup) {
    const Piece *a = stage + warpgroup * WARPGROUP_WAVES * MATRIX_SIDE * STEP_PIECES;
    const Piece *b = stage + TILE_M * STEP_PIECES;
    wgmma_fence();
    UNROLL
    for (int index = 0; index < SLICES; index++) {
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++)
            start_product((Format)TYPE, BLOCKS, true, a, b,
                          strip * STRIP_ROWS * STEP_PIECES + index * SLICE_PIECES, index * SLICE_PIECES,
                          acc->of[strip]);
    }
    wgmma_commit();
}

static_assert(STAGES == 2, "a product reads its stage until it ends");

INLINE void multiply_k(Accumulators *acc, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const Steps steps = steps_of(operands, first_k, end_k);
    const int warpgroup = warpgroup_id();
    Feed feed = start_feed(steps, lds);
    hold_accumulators(acc->of[0], STRIPS * BLOCKS);
    NO_UNROLL
    for (int iteration = 0, stage = 0; iteration < steps.count; iteration++, stage = next_stage(stage)) {
        start_step(acc, feed.stages + stage * STAGE_PIECES, warpgroup);
        if (iteration + 1 < steps.count)
            release_stage(&feed, stage, iteration, iteration + PREFETCH_DISTANCE < steps.count);
        WGMMA_WAIT(0);
        lds_barrier(); // every warpgroup has read this stage, and every wave has written the next
    }
    hold_accumulators(acc->of[0], STRIPS * BLOCKS);
}
