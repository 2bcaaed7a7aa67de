// The main loop for MFMA and WMMA, whose operands are in registers. A slice is read while the one before it
// is multiplied, even across barriers.
#pragma once

#include "tile/fragments.h"

static_assert(STRIPS % 2 == 0, "the last slice is multiplied in two halves");

typedef struct {
    Piece a[STRIPS][SLICE_LANE_PIECES], b[BLOCKS][SLICE_LANE_PIECES];
} Slice;

INLINE Slice read_slice(const Feed *feed, const Places *places, int stage, int index) {
    const Piece *first = feed->stages + stage * STAGE_PIECES;
    Slice slice;
    UNROLL
    for (int block = 0; block < BLOCKS; block++)
        read_rows(slice.b[block], first, places->b[index], block * MATRIX_SIDE);
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++)
        read_rows(slice.a[strip], first, places->a[index], strip * STRIP_ROWS);
    return slice;
}

// At raised priority, so that of two waves on a SIMD one multiplies while the other loads.
INLINE void multiply_strips(TileSums *sums, const Slice *slice, int first, int end) {
    keep_order();
    raise_priority();
    UNROLL
    for (int strip = first; strip < end; strip++) {
        UNROLL
        for (int block = 0; block < BLOCKS; block++)
            slice_step(TYPE, slice->b[block], slice->a[strip], &sums->of[strip][block]);
    }
    lower_priority();
    keep_order();
}

// `slice` is the stage's first, and becomes the next stage's first.
INLINE void take_turn(TileSums *sums, Slice *slice, Feed *feed, const Places *places, int stage, int turn,
                      bool refill) {
    UNROLL
    for (int index = 1; index < SLICES; index++) {
        const Slice next = read_slice(feed, places, stage, index);
        multiply_strips(sums, slice, 0, STRIPS);
        *slice = next;
    }
    release_stage(feed, stage, turn, refill);
    multiply_strips(sums, slice, 0, STRIPS / 2);
    acquire_next_stage(feed, stage, turn, refill);
    const Slice next = read_slice(feed, places, next_stage(stage), 0);
    multiply_strips(sums, slice, STRIPS / 2, STRIPS);
    *slice = next;
}

INLINE void multiply_k(TileSums *sums, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const Steps steps = steps_of(operands, first_k, end_k);
    Feed feed = start_feed(steps, lds);
    const Places places = places_of(wave_id(), 0);
    Slice slice = read_slice(&feed, &places, 0, 0);
    int turn = 0, stage = 0;
    NO_UNROLL
    for (; turn + TURNS_AHEAD < steps.count; turn++, stage = next_stage(stage))
        take_turn(sums, &slice, &feed, &places, stage, turn, true);
    NO_UNROLL
    for (; turn < steps.count; turn++, stage = next_stage(stage))
        take_turn(sums, &slice, &feed, &places, stage, turn, false);
    lds_barrier(); // every wave has done with LDS
}
