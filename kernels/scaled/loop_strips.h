// The main loop for MFMA and WMMA. One instruction may span a whole step, so a wave holds all of its B for the step
// and streams A past it a strip at a time. Each block of B is replaced as soon as the last strip has used it.
#pragma once

enum {
    SLICES = STEP_PIECES / SLICE_PIECES,
    // Where loads into registers share a counter with copies, a wait before the last strip would cut theirs short.
    TURNS_LATE = B_DIRECT || (PROMOTES && COPIES_SHARE_COUNTER),
};

static_assert(STRIPS >= 2, "a stage is released one strip before the next is read");

// A lane's share of 16 rows over one step.
typedef struct {
    Piece piece[SLICES * SLICE_LANE_PIECES];
    uint32_t scale;
} Band;

INLINE int lane_pieces(int row_pieces) { return row_pieces / SLICE_PIECES * SLICE_LANE_PIECES; }
INLINE int band_piece(int lane, int i) { return i / SLICE_LANE_PIECES * SLICE_PIECES + slice_column(lane, i % SLICE_LANE_PIECES); }

#ifndef HAS_MX
enum { MX_SCALE_BYTES = 1 };
#endif

#include "scaled/direct.h"

// The wave's first row is apart from the rest, which is constant and so costs no arithmetic.
INLINE void read_band(Band *band, const char *stage, Side side, int wave_row, int row) {
    const char *rows = stage + row_place(side, wave_row);
    UNROLL
    for (int i = 0; i < lane_pieces(lds_pieces(side)); i++)
        band->piece[i] = *(const Piece *)(rows + lane_place(side, lane_id() % MATRIX_SIDE, band_piece(lane_id(), i)) + (row_place(side, row) - row_place(side, 0)));
    if (side == OF_A ? (bool)A_SCALES_IN_LDS : (bool)B_SCALES_IN_LDS)
        band->scale = *(const uint32_t *)(stage + scale_row_place(side, wave_row) + scale_lane_place(lane_id()) + (scale_row_place(side, row) - scale_row_place(side, 0)));
}

INLINE void add_product(Sums *sums, const Band *a, const Band *b) {
#if PRODUCT == NATIVE_MX
    MX_STEP(B_FORMAT, b->piece, b->scale, A_FORMAT, a->piece, a->scale, sums);
#elif PRODUCT == NATIVE_FP8
    fp8_step(b->piece, a->piece, sums);
#else
    UNROLL
    for (int i = 0; i < SLICES * SLICE_LANE_PIECES; i += SLICE_LANE_PIECES) slice_step(TYPE, b->piece + i, a->piece + i, sums);
#endif
}

// What a wave keeps from one turn to the next.
typedef struct {
    const Steps *steps;
    Lds *lds;
    int wave;
    Band a, b[BLOCKS]; // the stage's first strip, and its blocks
    uint32_t a_scale[STRIPS];
    Factors factors;
    Direct direct;
    BlockScales block_scales;
} Wave;

INLINE void read_strip(Band *band, const Wave *own, int stage, int strip) {
    read_band(band, stage_at(own->lds, stage), OF_A, wave_first_row(own->wave), strip * STRIP_GAP);
}

INLINE void read_block(Wave *own, int stage, int block) {
    read_band(&own->b[block], stage_at(own->lds, stage), OF_B, wave_first_column(own->wave), block * MATRIX_SIDE);
}

// Takes what was loaded into registers for a turn, and starts the same for the one after it.
INLINE void take_registers(Wave *own, Feed *feed, int turn) {
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        if (B_DIRECT) own->b[block] = own->direct.b[block];
        if (FETCHES_B_SCALES) own->b[block].scale = own->direct.b[block].scale;
    }
    if (B_DIRECT && RECODES && own->steps->b.format == E4M3) {
        UNROLL
        for (int i = 0; i < BLOCKS * SLICES; i++) own->b[i / SLICES].piece[i % SLICES] = recoded(own->b[i / SLICES].piece[i % SLICES], &feed->marks);
    }
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) own->a_scale[strip] = own->direct.a_scale[strip];
    own->factors = factors_of(&own->block_scales, own->steps);
    keep_order();
    fetch_direct(&own->direct, own->steps, step_at(own->steps, turn + 1));
    fetch_block_scales(&own->block_scales, own->steps, step_at(own->steps, turn + 1));
    keep_order();
}

INLINE void multiply_block(TileSums *sums, const Wave *own, int strip, int block) {
    Band a = own->a;
    if (FETCHES_A_SCALES) a.scale = own->a_scale[strip];
    Sums step = {{0}};
    add_product(PROMOTES ? &step : &sums->of[strip][block], &a, &own->b[block]);
    if (PROMOTES) promote(&sums->of[strip][block], &step, own->factors.of[strip]);
}

INLINE void multiply_blocks(TileSums *sums, const Wave *own, int strip, int first, int end) {
    keep_order();
    UNROLL
    for (int block = first; block < end; block++) multiply_block(sums, own, strip, block);
    keep_order();
}

INLINE void take_turn(TileSums *sums, Wave *own, Feed *feed, int stage, int turn, bool refill) {
    const int next = next_stage(stage);
    Band ahead = {{{0}}, 0};
    raise_priority();
    UNROLL
    for (int strip = 0; strip < STRIPS - 1; strip++) {
        read_strip(&ahead, own, stage, strip + 1);
        multiply_blocks(sums, own, strip, 0, BLOCKS / 2);
        if (strip == STRIPS - 2 && !TURNS_LATE) release_stage(feed, stage, turn, refill);
        multiply_blocks(sums, own, strip, BLOCKS / 2, BLOCKS);
        if (strip == 0) release_b(feed, stage, turn, refill);
        own->a = ahead;
    }
    if (TURNS_LATE) {
        multiply_blocks(sums, own, STRIPS - 1, 0, BLOCKS);
        release_stage(feed, stage, turn, refill);
    }
    lower_priority();
    acquire_next_stage(feed, refill);
    if (TURNS_LATE) take_registers(own, feed, turn + 1);
    if (refill) refill_stage(feed, stage, turn);
    read_strip(&ahead, own, next, 0);
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        if (!TURNS_LATE) multiply_blocks(sums, own, STRIPS - 1, block, block + 1);
        read_block(own, next, block);
    }
    if (!TURNS_LATE) take_registers(own, feed, turn + 1);
    own->a = ahead;
}

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(TileSums *sums, const Steps *steps, Lds *lds) {
    const int wave = wave_id();
    Wave own = {steps, lds, wave, {{{0}}, 0}, {{{{0}}, 0}}, {0}, {{{0}}}, start_direct(steps, wave), start_block_scales(steps, wave)};
    Feed feed = start_feed(steps, lds);
    take_registers(&own, &feed, 0);
    read_strip(&own.a, &own, 0, 0);
    UNROLL
    for (int block = 0; block < BLOCKS; block++) read_block(&own, 0, block);
    int turn = 0, stage = 0;
    NO_UNROLL
    for (; turn + TURNS_AHEAD < steps->count; turn++, stage = next_stage(stage)) take_turn(sums, &own, &feed, stage, turn, true);
    NO_UNROLL
    for (; turn < steps->count; turn++, stage = next_stage(stage)) take_turn(sums, &own, &feed, stage, turn, false);
    lds_barrier(); // every wave has done with LDS
    return feed.marks;
}
