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
        start_product(IS_NATIVE ? E4M3 : (Format)TYPE, BLOCKS, !PROMOTES || index, a, b,
                      strip * STRIP_ROWS * STEP_PIECES + index * SLICE_PIECES, index * SLICE_PIECES, sums);
    end_product_batch();
}

#if PROMOTES
// While one warpgroup promotes a strip or loads, the other's product runs.
INLINE void take_turn(TileSums *sums, BlockScales *scales, Feed *feed, int warpgroup, int stage, int turn,
                      bool refill) {
    Sums step[BLOCKS] = {{{0}}};
    Factors factors;
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        start_strip(step, stage_at(feed->lds, stage), warpgroup, strip);
        if (strip == 0) {
            factors = factors_of(scales, feed->steps);
            release_stage(feed, stage, turn, refill);
            acquire_next_stage(feed, refill);
            fetch_block_scales(scales, feed->steps, step_at(feed->steps, turn + 1));
        }
        if (refill) refill_share(feed, stage, turn, strip, STRIPS);
        AWAIT_PRODUCTS(0);
        hold_sums(step, BLOCKS);
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            promote(sums, &step[block], &factors, strip, block);
            HOLD(sums->of[strip][block].value); // or all of a step's products wait in registers until its end
        }
    }
}
#else
INLINE void take_turn(TileSums *sums, BlockScales *scales, Feed *feed, int warpgroup, int stage, int turn,
                      bool refill) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++)
        start_strip(sums->of[strip], stage_at(feed->lds, stage), warpgroup, strip);
    release_stage(feed, stage, turn, refill);
    AWAIT_PRODUCTS(STRIPS); // the turn before has ended
    acquire_next_stage(feed, refill);
    if (refill) refill_stage(feed, stage, turn);
}
#endif

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(TileSums *sums, const Steps *steps, Lds *lds) {
    const int warpgroup = warpgroup_id();
    BlockScales scales = start_block_scales(steps, wave_id());
    Feed feed = start_feed(steps, lds);
    hold_sums(sums->of[0], STRIPS * BLOCKS);
    NO_UNROLL
    for (int turn = 0, stage = 0; turn < steps->count; turn++, stage = next_stage(stage))
        take_turn(sums, &scales, &feed, warpgroup, stage, turn, turn + TURNS_AHEAD < steps->count);
    AWAIT_PRODUCTS(0);
    hold_sums(sums->of[0], STRIPS * BLOCKS);
    lds_barrier(); // every warpgroup has done with LDS
    return feed.marks;
}
