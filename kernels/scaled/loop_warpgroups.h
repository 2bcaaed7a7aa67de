// The main loop for wgmma, which reads its operands from LDS and runs on while the waves that issued it load.
#pragma once

enum { SLICE_PIECES = 2, SLICES = STEP_PIECES / SLICE_PIECES };

static_assert(WAVES_N == 1 && WAVES_M % WARPGROUP_WAVES == 0, "a warpgroup spans the tile's width");

INLINE void start_strip(Sums *sums, const char *stage, int warpgroup, int strip) {
    const Piece *a = (const Piece *)(stage + row_place(OF_A, warpgroup * WARPGROUP_WAVES * MATRIX_SIDE));
    const Piece *b = (const Piece *)(stage + row_place(OF_B, 0));
    begin_product_batch();
    UNROLL
    for (int index = 0; index < SLICES; index++)
        start_product(IS_NATIVE ? E4M3 : (Format)TYPE, BLOCKS, !PROMOTES || index, a, b, strip * STRIP_ROWS * STEP_PIECES + index * SLICE_PIECES, index * SLICE_PIECES, sums);
    end_product_batch();
}

// It runs under the turn's first products.
INLINE void turn_over(Feed *feed, int stage, int turn, bool refill) {
    release_stage(feed, stage, turn, refill);
    if (!PROMOTES) AWAIT_PRODUCTS(STRIPS); // the turn before has ended
    acquire_next_stage(feed, refill);
    if (refill) refill_stage(feed, stage, turn);
}

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(TileSums *sums, const Steps *steps, Lds *lds) {
    const int warpgroup = warpgroup_id();
    BlockScales scales = start_block_scales(steps, wave_id());
    Feed feed = start_feed(steps, lds);
    Sums step[BLOCKS] = {{{0}}};
    hold_sums(sums->of[0], STRIPS * BLOCKS);
    NO_UNROLL
    for (int turn = 0, stage = 0; turn < steps->count; turn++, stage = next_stage(stage)) {
        const bool refill = turn + TURNS_AHEAD < steps->count;
        if (!PROMOTES) {
            UNROLL
            for (int strip = 0; strip < STRIPS; strip++) start_strip(sums->of[strip], stage_at(lds, stage), warpgroup, strip);
            turn_over(&feed, stage, turn, refill);
            continue;
        }
        Factors factors;
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++) {
            hold_sums(step, BLOCKS);
            start_strip(step, stage_at(lds, stage), warpgroup, strip);
            if (strip == 0) {
                factors = factors_of(&scales, steps);
                turn_over(&feed, stage, turn, refill);
                fetch_block_scales(&scales, steps, step_at(steps, turn + 1));
            }
            AWAIT_PRODUCTS(0);
            hold_sums(step, BLOCKS);
            UNROLL
            for (int block = 0; block < BLOCKS; block++) promote(&sums->of[strip][block], &step[block], factors.of[strip]);
        }
    }
    AWAIT_PRODUCTS(0);
    hold_sums(sums->of[0], STRIPS * BLOCKS);
    lds_barrier(); // every warpgroup has done with LDS
    return feed.marks;
}
