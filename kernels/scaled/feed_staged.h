// Feeds the main loop through registers, which hold the next step while this one is multiplied. On the way to
// LDS, B is widened, or both operands are put into the chip's own e4m3. An A that needs no change is copied
// straight there, on chips that can.
#pragma once

#include "tile/amd/loads.h"

enum {
    PREFETCH_DISTANCE = 2, // when a turn refills, the turn that it loads is this far ahead
    GROWTH = PRODUCT == DEQUANTIZED ? 16 / B_BITS : 1,
    APPLIES_MX_SCALES = PRODUCT == DEQUANTIZED && !PROMOTES,
};

typedef struct {
    const Steps *steps;
    Lds *lds;
    int wave;
    Codec codec; // B's
    Offsets pieces[2], scales;
    Piece fetched[2][MOST_LOADS];
    uint32_t fetched_scales[MOST_LOADS];
    uint32_t flags;
} Feed;

INLINE Offsets scale_offsets(const Steps *steps) {
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < B_LOADS; i++) {
        const TileRow at = row_at(steps, OF_B, loaded_row(OF_B, i));
        offsets.of[i] =
            offset_if(steps->b.scaling == MX_SCALED && at.exists,
                      scale_offset(&steps->b.scales, at.row, loaded_piece(OF_B) * piece_k(OF_B) / MX_BLOCK));
    }
    return offsets;
}

INLINE void copy_a(const Feed *feed, int step, uint32_t mask, int stage) {
#ifdef HAS_COPY_TO_LDS
    Piece *pieces = (Piece *)stage_at(feed->lds, stage) + feed->wave * WAVE_SIZE;
    UNROLL
    for (int i = 0; i < A_LOADS; i++)
        copy_to_lds(pieces + i * THREADS, step_base(feed->steps, OF_A, step),
                    feed->pieces[OF_A].of[i] | mask);
    keep_order();
#endif
}

INLINE void fetch_side(Feed *feed, Side side, int step, uint32_t mask) {
#ifdef HAS_COPY_TO_LDS
    if (side == OF_A) return;
#endif
    UNROLL
    for (int i = 0; i < load_count(side); i++) {
        const uint32_t offset = feed->pieces[side].of[i] | mask;
        feed->fetched[side][i] = piece_or_zeros(step_base(feed->steps, side, step), offset);
        if (side == OF_B && APPLIES_MX_SCALES)
            feed->fetched_scales[i] = item_or_zero(scale_base(&feed->steps->b.scales, step * STEP_SCALES),
                                                   feed->scales.of[i] | mask, 1);
    }
}

INLINE void fetch_step(Feed *feed, int step) {
    fetch_side(feed, OF_B, step, 0);
    fetch_side(feed, OF_A, step, 0);
}

// Only a widened B may end inside a piece, and a 16-byte load would read past its row.
INLINE void fetch_remainder(Feed *feed) {
    const Steps *steps = feed->steps;
    const int left = steps->remainder_k - loaded_piece(OF_B) * piece_k(OF_B);
    const uint32_t a_mask = mask_past(loaded_piece(OF_A) * piece_k(OF_A), steps->remainder_k);
    copy_a(feed, remainder_step(steps), a_mask, 0);
    fetch_side(feed, OF_A, remainder_step(steps), a_mask);
    fetch_side(feed, OF_B, remainder_step(steps), mask_past(GROWTH == 2 ? PIECE_BYTES - 1 : 0, left));
    if (GROWTH != 2 || left <= 0 || left >= PIECE_BYTES) return;
    UNROLL
    for (int i = 0; i < B_LOADS; i++)
        if (feed->pieces[OF_B].of[i] < BUFFER_REACH)
            feed->fetched[OF_B][i] =
                gather_bytes(step_base(steps, OF_B, remainder_step(steps)) + feed->pieces[OF_B].of[i], left);
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): the analyser does not follow calls as deep as load_count()
INLINE void write_as_fetched(Feed *feed, Side side, char *stage) {
    Piece *slots = (Piece *)(stage + row_place(side, 0)) + thread_id();
    if (RECODES && operand_of(feed->steps, side)->format == E4M3) {
        UNROLL
        for (int i = 0; i < load_count(side); i++)
            slots[i * THREADS] = recoded(feed->fetched[side][i], &feed->flags);
        return;
    }
    UNROLL
    for (int i = 0; i < load_count(side); i++) slots[i * THREADS] = feed->fetched[side][i];
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

INLINE void write_dequantized(Feed *feed, bool is_e4m3, char *stage) {
    const uint32_t unit = feed->steps->b.scaling == MX_SCALED ? 0 : (uint32_t)UNIT_SCALE;
    UNROLL
    for (int i = 0; i < B_LOADS; i++) {
        const Dequantized widened =
            dequantize_piece(feed->codec, is_e4m3, B_BITS, feed->fetched[OF_B][i], APPLIES_MX_SCALES,
                             feed->fetched_scales[i] | unit, &feed->flags);
        char *rows = stage + row_place(OF_B, i * THREADS / B_PIECES);
        UNROLL
        for (int j = 0; j < GROWTH; j++)
            *(Piece *)(rows + lane_place(OF_B, loaded_row(OF_B, 0), loaded_piece(OF_B) * GROWTH + j)) =
                widened.piece[j];
    }
}

// Of the thread's own pieces of A, which no other wave may read yet.
INLINE void keep_parts(const Feed *feed, Piece *pieces, int stride) {
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        pieces[i * stride] = fp16_parts(pieces[i * stride], feed->steps->takes_low_parts);
        keep_order(); // one at a time, as registers are few
    }
}

INLINE void write_stage(Feed *feed, int stage, bool has_later_copies) {
    char *to = stage_at(feed->lds, stage);
    if (PRODUCT != DEQUANTIZED)
        write_as_fetched(feed, OF_B, to);
    else if (B_BITS == 8 && has_own_branch(feed->codec))
        write_dequantized(feed, true, to);
    else
        write_dequantized(feed, false, to);
#ifdef HAS_COPY_TO_LDS
    if (has_later_copies)
        AWAIT_COPIES(1, A_LOADS);
    else
        AWAIT_COPIES(0, A_LOADS);
    if (splits_a(feed->steps)) keep_parts(feed, (Piece *)to + thread_id(), THREADS);
#else
    if (splits_a(feed->steps)) keep_parts(feed, feed->fetched[OF_A], 1);
    write_as_fetched(feed, OF_A, to);
#endif
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = {steps,
                 lds,
                 wave_id(),
                 codec_of(steps->b.format),
                 {piece_offsets(steps, OF_A), piece_offsets(steps, OF_B)},
                 scale_offsets(steps),
                 {{{0}}},
                 {0},
                 0};
    fetch_remainder(&feed);
    write_stage(&feed, 0, false);
    if (steps->count > 1) fetch_step(&feed, steps->first);
    lds_barrier();
    if (steps->count > 1) copy_a(&feed, steps->first, 0, 1);
    return feed;
}

INLINE void feed_barrier(void) {
#ifdef HAS_COPY_TO_LDS
    copy_barrier();
#else
    lds_barrier();
#endif
}

INLINE void release_b(Feed *feed, int stage, int iteration, bool refill) {}

// A's copies start before the wait for the last ones, so that some are always in flight.
INLINE void release_stage(Feed *feed, int stage, int iteration, bool refill) {
    const int step = feed->steps->first + iteration + PREFETCH_DISTANCE - 1;
    if (STAGES == 1 || (STAGES == 2 && refill)) feed_barrier(); // every wave has read the stage
    if (refill) copy_a(feed, step, 0, next_stage(next_stage(stage)));
    write_stage(feed, next_stage(stage), refill);
    if (refill) fetch_step(feed, step);
}

INLINE void acquire_next_stage(Feed *feed, bool refill) {
    feed_barrier(); // every wave has written its part
}

INLINE void refill_stage(Feed *feed, int stage, int iteration) {}
