// A thread's share of copying a step from memory straight to LDS.
#pragma once

#include "tile/amd/loads.h"

enum {
    A_SCALE_LOADS = A_SCALES_IN_LDS * TILE_M * STEP_SCALES / THREADS,
    B_SCALE_LOADS = B_SCALES_IN_LDS * TILE_N * STEP_SCALES / THREADS,
    B_COPIES = B_LOADS + B_SCALE_LOADS,
    COPIES = A_LOADS + A_SCALE_LOADS + B_COPIES,
};

// Where a step is in memory.
typedef struct {
    Cursor codes[2], scales[2];
    int k;
    bool is_remainder;
} Step;

typedef struct {
    const Steps *steps;
    Lds *lds;
    int pieces_place, scales_place; // of the wave's share of a copy, from the first wave's
    Offsets pieces[2], scales[2];
    uint32_t flags;
    Step ahead; // the one that is refilled next
} Feed;

INLINE Step whole_step(const Steps *steps, int index) {
    const Step step = {{cursor_at(step_base(steps, OF_A, index)), cursor_at(step_base(steps, OF_B, index))},
                       {cursor_at(scale_base(&steps->a.scales, index * STEP_SCALES)),
                        cursor_at(scale_base(&steps->b.scales, index * STEP_SCALES))},
                       STEP_K,
                       false};
    return step;
}

INLINE Step last_step(const Steps *steps) {
    Step step = whole_step(steps, remainder_step(steps));
    step.k = steps->remainder_k;
    step.is_remainder = true;
    return step;
}

INLINE int scale_loads(Side side) { return side == OF_A ? (int)A_SCALE_LOADS : (int)B_SCALE_LOADS; }

INLINE Offsets row_offsets(const Steps *steps, Side side) {
    Offsets offsets = piece_offsets(steps, side);
    UNROLL
    for (int i = 0; i < load_count(side); i++) offsets.of[i] = row_copy_offset(offsets.of[i]);
    return offsets;
}

// A byte a lane, which suits any strides and never reads past a row.
INLINE Offsets scale_offsets(const Steps *steps, Side side) {
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < scale_loads(side); i++) {
        const TileRow at = row_at(steps, side, (i * THREADS + thread_id()) / STEP_SCALES);
        offsets.of[i] =
            at.exists ? scale_offset(&operand_of(steps, side)->scales, at.row, thread_id() % STEP_SCALES)
                      : BUFFER_REACH;
    }
    return offsets;
}

INLINE Feed feed_of(const Steps *steps, Lds *lds) {
    const Feed feed = {
        steps,
        lds,
        wave_id() * WAVE_SIZE * PIECE_BYTES,
        wave_id() * WAVE_SIZE * (int)sizeof(uint32_t),
        {row_offsets(steps, OF_A), row_offsets(steps, OF_B)},
        {scale_offsets(steps, OF_A), scale_offsets(steps, OF_B)},
        0,
        whole_step(steps, step_at(steps, STAGES)),
    };
    return feed;
}

// Adding takes fewer instructions than finding a step afresh.
INLINE void advance(Feed *feed, Side side) {
    const Operand *operand = operand_of(feed->steps, side);
    advance_cursor(&feed->ahead.codes[side], piece_offset(&operand->codes, 0, memory_pieces(side)));
    if (scale_loads(side))
        advance_cursor(&feed->ahead.scales[side], scale_offset(&operand->scales, 0, STEP_SCALES));
}

INLINE void copy_pieces(Feed *feed, Side side, Step step, int stage, int i) {
    Piece *pieces = (Piece *)(stage_at(feed->lds, stage) + row_place(side, 0) + feed->pieces_place);
    const uint32_t mask = mask_past(loaded_piece(side) * piece_k(side), step.k);
    if (step.is_remainder)
        copy_at_cursor(pieces + i * THREADS, step.codes[side], feed->pieces[side].of[i] | mask);
    else
        copy_row_at_cursor(pieces + i * THREADS, step.codes[side], &feed->pieces[side].of[i]);
}

INLINE void copy_scales(const Feed *feed, Side side, Step step, int stage, int i) {
#if PRODUCT == NATIVE_MX
    uint32_t *scales =
        (uint32_t *)(stage_at(feed->lds, stage) + scale_row_place(side, 0) + feed->scales_place);
    copy_byte_at_cursor(scales + i * THREADS, step.scales[side],
                        feed->scales[side].of[i] | mask_past(thread_id() % STEP_SCALES * MX_BLOCK, step.k));
#endif
}
