// The main loop for MFMA and WMMA, whose operands are in registers. A step is cut into slices, each one
// matrix instruction deep. A slice is read while the one before it is multiplied, even across barriers.
#pragma once

enum { SLICES = STEP_PIECES / SLICE_PIECES };

static_assert(STRIPS % 2 == 0, "the last slice is multiplied in two halves");

typedef struct {
    Piece a[STRIPS][SLICE_LANE_PIECES], b[BLOCKS][SLICE_LANE_PIECES];
} Slice;

INLINE Slice read_slice(const Piece *stage, int wave, int index) {
    const int row = lane_id() % MATRIX_SIDE;
    const Piece *a = stage + wave_first_row(wave) * STEP_PIECES;
    const Piece *b = stage + (TILE_M + wave_first_column(wave)) * STEP_PIECES;
    Slice slice;
    UNROLL
    for (int i = 0; i < SLICE_LANE_PIECES; i++) {
        const int slot = stage_slot(row, index * SLICE_PIECES + slice_column(lane_id(), i));
        UNROLL
        for (int block = 0; block < BLOCKS; block++)
            slice.b[block][i] = b[slot + block * MATRIX_SIDE * STEP_PIECES];
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++)
            slice.a[strip][i] = a[slot + strip * STRIP_ROWS * STEP_PIECES];
    }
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
INLINE void take_turn(TileSums *sums, Slice *slice, Feed *feed, int wave, int stage, int turn, bool refill) {
    UNROLL
    for (int index = 1; index < SLICES; index++) {
        const Slice next = read_slice(feed->stages + stage * STAGE_PIECES, wave, index);
        multiply_strips(sums, slice, 0, STRIPS);
        *slice = next;
    }
    release_stage(feed, stage, turn, refill);
    multiply_strips(sums, slice, 0, STRIPS / 2);
    acquire_next_stage(feed, stage, turn, refill);
    const Slice next = read_slice(feed->stages + next_stage(stage) * STAGE_PIECES, wave, 0);
    multiply_strips(sums, slice, STRIPS / 2, STRIPS);
    *slice = next;
}

INLINE void multiply_k(TileSums *sums, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const Steps steps = steps_of(operands, first_k, end_k);
    const int wave = wave_id();
    Feed feed = start_feed(steps, lds);
    Slice slice = read_slice(feed.stages, wave, 0);
    int turn = 0, stage = 0;
    NO_UNROLL
    for (; turn + TURNS_AHEAD < steps.count; turn++, stage = next_stage(stage))
        take_turn(sums, &slice, &feed, wave, stage, turn, true);
    NO_UNROLL
    for (; turn < steps.count; turn++, stage = next_stage(stage))
        take_turn(sums, &slice, &feed, wave, stage, turn, false);
    lds_barrier(); // every wave has done with LDS
}
