// A thread's share of copying a step from memory straight to LDS.
#pragma once

#include "scaled/loads.h"

enum {
    A_SCALE_LOADS = A_SCALES_IN_LDS * TILE_M * STEP_SCALES / THREADS,
    B_SCALE_LOADS = B_SCALES_IN_LDS * TILE_N * STEP_SCALES / THREADS,
    B_COPIES = B_LOADS + B_SCALE_LOADS,
    COPIES = A_LOADS + A_SCALE_LOADS + B_COPIES,
};

// Of one step, for each side.
typedef struct {
    const char *codes[2], *scales[2];
} Bases;

typedef struct {
    const Steps *steps;
    Lds *lds;
    int wave;
    Offsets pieces[2], scales[2];
    uint32_t marks;
    Bases refilled; // for feed_halves.h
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
    const Feed feed = {steps,
                       lds,
                       wave_id(),
                       {piece_offsets(steps, OF_A), piece_offsets(steps, OF_B)},
                       {scale_offsets(steps, OF_A), scale_offsets(steps, OF_B)},
                       0,
                       {{0}, {0}}};
    return feed;
}

INLINE const char *step_scale_base(const Steps *steps, Side side, int step) {
    return scale_base(&factor_of(steps, side)->scales, step * STEP_SCALES);
}

INLINE uint32_t tail_mask(const Feed *feed, bool is_tail, int k) {
    return mask_past(k, is_tail ? feed->steps->tail_k : STEP_K);
}

INLINE void copy_pieces(const Feed *feed, Side side, const char *base, bool is_tail, int stage, int i) {
    Piece *pieces = (Piece *)(stage_at(feed->lds, stage) + row_place(side, 0)) + feed->wave * WAVE_SIZE;
    const uint32_t offset =
        feed->pieces[side].of[i] | tail_mask(feed, is_tail, loaded_piece(side) * piece_k(side));
    if (is_tail)
        copy_to_lds(pieces + i * THREADS, base, offset);
    else
        copy_row_to_lds(pieces + i * THREADS, base, offset);
}

INLINE void copy_scales(const Feed *feed, Side side, const char *base, bool is_tail, int stage, int i) {
#if PRODUCT == NATIVE_MX
    uint32_t *scales =
        (uint32_t *)(stage_at(feed->lds, stage) + scale_row_place(side, 0)) + feed->wave * WAVE_SIZE;
    copy_byte_to_lds(scales + i * THREADS, base,
                     feed->scales[side].of[i] |
                         tail_mask(feed, is_tail, thread_id() % STEP_SCALES * MX_BLOCK));
#endif
}
