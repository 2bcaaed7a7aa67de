// A thread's share of copying a step from memory straight to LDS.
#pragma once

#include "scaled/loads.h"

enum {
    A_SCALE_LOADS = A_SCALES_IN_LDS * TILE_M * STEP_SCALES / THREADS,
    B_SCALE_LOADS = B_SCALES_IN_LDS * TILE_N * STEP_SCALES / THREADS,
    B_COPIES = B_LOADS + B_SCALE_LOADS,
    COPIES = A_LOADS + A_SCALE_LOADS + B_COPIES,
};

typedef struct {
    const Steps *steps;
    Lds *lds;
    int wave;
    Offsets pieces[2], scales[2];
    uint32_t marks;
#if TAKES_QUARTERS
    Steps ahead; // with its operands moved to the step that is refilled next
#endif
} Feed;

INLINE int scale_loads(Side side) { return side == OF_A ? (int)A_SCALE_LOADS : (int)B_SCALE_LOADS; }

// A byte a lane, which suits any strides and never reads past a row.
INLINE Offsets scale_offsets(const Steps *steps, Side side) {
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < scale_loads(side); i++) {
        const TileRow at = row_at(steps, side, (i * THREADS + thread_id()) / STEP_SCALES);
        offsets.of[i] = at.exists
                            ? scale_offset(&factor_of(steps, side)->scales, at.row, thread_id() % STEP_SCALES)
                            : BUFFER_REACH;
    }
    return offsets;
}

INLINE Feed feed_of(const Steps *steps, Lds *lds) {
    const Feed feed = {
        steps,
        lds,
        wave_id(),
        {piece_offsets(steps, OF_A), piece_offsets(steps, OF_B)},
        {scale_offsets(steps, OF_A), scale_offsets(steps, OF_B)},
        0,
#if TAKES_QUARTERS
        *steps,
#endif
    };
    return feed;
}

// Which step to copy, and of what.
typedef struct {
    const Steps *steps;
    int index;
    bool is_tail;
} Step;

INLINE Step whole_step(const Steps *steps, int index) {
    const Step step = {steps, index, false};
    return step;
}

INLINE Step last_step(const Steps *steps) {
    const Step step = {steps, tail_step(steps), true};
    return step;
}

INLINE uint32_t mask_in(Step step, int k) { return mask_past(k, step.is_tail ? step.steps->tail_k : STEP_K); }

INLINE void copy_pieces(const Feed *feed, Side side, Step step, int stage, int i) {
    Piece *pieces = (Piece *)(stage_at(feed->lds, stage) + row_place(side, 0)) + feed->wave * WAVE_SIZE;
    const uint32_t mask = mask_in(step, loaded_piece(side) * piece_k(side));
    const char *base = step_base(step.steps, side, step.index);
    if (step.is_tail)
        copy_to_lds(pieces + i * THREADS, base, feed->pieces[side].of[i] | mask);
    else
        copy_row_to_lds(pieces + i * THREADS, base, feed->pieces[side].of[i]);
}

INLINE void copy_scales(const Feed *feed, Side side, Step step, int stage, int i) {
#if PRODUCT == NATIVE_MX
    uint32_t *scales =
        (uint32_t *)(stage_at(feed->lds, stage) + scale_row_place(side, 0)) + feed->wave * WAVE_SIZE;
    copy_byte_to_lds(scales + i * THREADS,
                     scale_base(&factor_of(step.steps, side)->scales, step.index * STEP_SCALES),
                     feed->scales[side].of[i] | mask_in(step, thread_id() % STEP_SCALES * MX_BLOCK));
#endif
}
