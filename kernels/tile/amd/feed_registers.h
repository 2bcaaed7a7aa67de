// The feed through registers, which hold the next step while this one is multiplied. On its way to LDS an
// operand may be transposed, dequantised or recoded. One that needs none of that is copied straight there, on
// chips that can.
//
// With one stage a step takes a second barrier, but leaves a CU that has 64 KB room for another workgroup. On
// RDNA it also keeps addresses in LDS off the VALU, which WMMA shares.
#pragma once

#include "formats/dequantize.h"
#include "formats/fp16_parts.h"
#include "tile/amd/fetch.h"
#include "tile/amd/recode.h"
#include "tile/group_scales.h"

// Beside a transposed operand there are two stages, and a copy then costs a second barrier. That does not pay
// where its place in LDS takes the VALU too.
#if COPIES_TO_LDS && (defined(HAS_SCALAR_COPY_PLACE) || !((A_LAYOUT | B_LAYOUT) & TRANSPOSED))
#define COPIES_ONE_SIDE 1
#else
#define COPIES_ONE_SIDE 0
#endif

enum {
    PREFETCH_DISTANCE = 2,
    GROWTH = 16 / B_BITS, // the pieces of bf16 that one of a dequantised B becomes
    COPIES_A = COPIES_ONE_SIDE && A_LAYOUT == K_MAJOR,
    COPIES_B = COPIES_ONE_SIDE && B_LAYOUT == K_MAJOR && PRODUCT != DEQUANTIZED,
    COPIES = COPIES_A * A_LOADS + COPIES_B * B_LOADS,
};

#define COPIED_SIDE (COPIES_A ? OF_A : OF_B)

static_assert(!COPIES_A || !COPIES_B, "feed_lds.h is for that");
static_assert(!COPIES || !CUTS_PIECES, "a copy takes whole pieces");

typedef struct {
    const Steps *steps;
    Lds *lds;
    int wave;
    Offsets offsets[2], scale_offsets;
    Fetched fetched[2];
    uint32_t scales[MOST_LOADS]; // of B's pieces, or their zero points
    uint32_t flags;
    GroupTables groups;
#if COPIES_ONE_SIDE
    Cursor next; // the step that is copied next
#endif
} Feed;

INLINE bool is_copied(Side side) { return side == OF_A ? (bool)COPIES_A : (bool)COPIES_B; }

INLINE int loaded_k(void) { return loaded_piece(OF_B) * piece_k(OF_B); }

INLINE Offsets scale_offsets_of(const Steps *steps) {
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < (PIECE_SCALES > 0 || IS_INT4) * B_LOADS; i++) {
        const TileRow at = row_at(steps, OF_B, loaded_row(OF_B, i));
        offsets.of[i] =
            offset_if(steps->b.scaling == SCALING && at.exists,
                      IS_INT4 ? zero_row_offset(steps->args, at.row) +
                                    group_offset(group_tables_of(steps->args, steps->tile).zeros, loaded_k())
                              : scale_offset(&steps->b.scales, at.row, loaded_k() / PIECE_SCALE_K));
    }
    return offsets;
}

#if COPIES_ONE_SIDE
INLINE Piece *first_of_copy(const Feed *feed, int stage, int i) {
    return (Piece *)(stage_at(feed->lds, stage) + row_place(COPIED_SIDE, 0)) + feed->wave * WAVE_SIZE +
           i * THREADS;
}

// For iterations 0 and 1, each into its own stage. `iteration` is a constant.
INLINE void prefill(Feed *feed, int iteration) {
    const Steps *steps = feed->steps;
    const char *base = step_base(steps, COPIED_SIDE, iteration ? step_at(steps, 1) : remainder_step(steps));
    const uint32_t mask = iteration ? 0 : remainder_mask(steps, COPIED_SIDE);
    UNROLL
    for (int i = 0; i < COPIES; i++) {
        uint32_t *offset = &feed->offsets[COPIED_SIDE].of[i];
        if (iteration < steps->count)
            copy_to_lds(first_of_copy(feed, nth_stage(iteration), i), base, *offset | mask);
        if (iteration) *offset = row_copy_offset(*offset);
    }
    feed->next = cursor_at(step_base(steps, COPIED_SIDE, step_at(steps, 2)));
    keep_order();
}

INLINE void copy_next_step(Feed *feed, int stage) {
    UNROLL
    for (int i = 0; i < COPIES; i++)
        copy_row_at_cursor(first_of_copy(feed, stage, i), feed->next, &feed->offsets[COPIED_SIDE].of[i]);
    advance_cursor(&feed->next, piece_offset(&operand_of(feed->steps, COPIED_SIDE)->codes, 0, STEP_PIECES));
    keep_order();
}

INLINE void feed_barrier(void) { copy_barrier(); }
#else
INLINE void prefill(Feed *feed, int iteration) {}
INLINE void copy_next_step(Feed *feed, int stage) {}
INLINE void feed_barrier(void) { lds_barrier(); }
#endif

// `is_remainder` is a constant, here and below.
INLINE void fetch_side(Feed *feed, Side side, int step, bool is_remainder) {
    if (is_copied(side)) return;
    const Steps *steps = feed->steps;
    const uint32_t mask = is_remainder ? remainder_mask(steps, side) : 0;
    fetch_pieces(&feed->fetched[side], steps, side, source_at(steps, side, &feed->offsets[side], step),
                 is_remainder);
    UNROLL
    for (int i = 0; i < (side == OF_B && PIECE_SCALES) * B_LOADS; i++)
        feed->scales[i] = item_or_zero(scale_base(&steps->b.scales, step * (STEP_K / PIECE_SCALE_K)),
                                       feed->scale_offsets.of[i] | mask, PIECE_SCALES);
    // A piece that is cut has its zero point too.
    const uint32_t of_zeros = is_remainder ? mask_past(loaded_k(), steps->remainder_k) : 0;
    UNROLL
    for (int i = 0; i < (side == OF_B && IS_INT4) * B_LOADS; i++)
        feed->scales[i] =
            fetch_zero(&feed->groups, step * STEP_K, feed->scale_offsets.of[i] | of_zeros, true);
}

INLINE void fetch_step(Feed *feed, int step, bool is_remainder) {
    fetch_side(feed, OF_B, step, is_remainder);
    fetch_side(feed, OF_A, step, is_remainder);
}

INLINE void fetch_cut_pieces(Feed *feed, Side side) {
    if (!cut_length(feed->steps, side)) return;
    UNROLL
    for (int i = 0; i < load_count(side); i++)
        if (feed->offsets[side].of[i] < BUFFER_REACH)
            feed->fetched[side].piece[i] = load_cut_piece(feed->steps, side, feed->offsets[side].of[i]);
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): the analyser does not follow calls as deep as load_count()
INLINE void write_side(Feed *feed, Side side, char *stage) {
    if (is_copied(side)) return;
    if (!is_recoded(operand_of(feed->steps, side))) {
        write_pieces(&feed->fetched[side], side, stage);
        return;
    }
    Piece *slots = (Piece *)(stage + row_place(side, 0)) + thread_id();
    UNROLL
    for (int i = 0; i < load_count(side); i++)
        slots[i * THREADS] = recoded(feed->fetched[side].piece[i], &feed->flags);
}
// NOLINTEND(clang-analyzer-security.ArrayBound)

// A B with no scales loads zeros for them, which stand for ones.
INLINE void write_dequantized(Branch branch, Feed *feed, char *stage) {
    const Operand *b = &feed->steps->b;
    const uint32_t unit = IS_INT4                                           ? zero_if_unstored(&feed->groups)
                          : SCALING != MX_SCALED || b->scaling == MX_SCALED ? 0
                                                                            : (uint32_t)UNIT_SCALE;
    UNROLL
    for (int i = 0; i < B_LOADS; i++) {
        // Or what the formats' branches share is done ahead of them all, and waits in registers.
        if (is_converted(B_CODEC, E5M2)) HOLD(feed->fetched[OF_B].piece[i]);
        const Codes codes = {feed->fetched[OF_B].piece[i], branch.format, branch.is_known, PIECE_SCALES > 0,
                             feed->scales[i] | unit,       TYPE};
        const Dequantized values = dequantize(B_CODEC, codes, &feed->flags);
        char *rows = stage + row_place(OF_B, i * THREADS / B_PIECES);
        UNROLL
        for (int j = 0; j < GROWTH; j++)
            *(Piece *)(rows + lane_place(OF_B, loaded_row(OF_B, 0), loaded_piece(OF_B) * GROWTH + j)) =
                values.piece[j];
    }
}

// Cuts the thread's own pieces of an fp16 A to one of their bf16 parts, before any other wave may read them.
INLINE void keep_parts(const Feed *feed, Piece *pieces, int stride) {
    if (!splits_a(feed->steps)) return;
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        pieces[i * stride] = fp16_parts(pieces[i * stride], feed->steps->takes_low_parts);
        keep_order(); // one at a time, as registers are few
    }
}

// The loads started a whole iteration ago, so one wait serves them all. The newest comes first.
INLINE void await_fetched(Feed *feed, Side side) {
    UNROLL
    for (int i = load_count(side) - 1; i >= 0; i--) HOLD(feed->fetched[side].piece[i]);
}

// Returns when the thread's share of the stage is there, its copies included.
INLINE void write_stage(Feed *feed, int stage, bool has_later_copies) {
    char *to = stage_at(feed->lds, stage);
    if (!COPIES && PRODUCT != DEQUANTIZED) {
        await_fetched(feed, OF_A);
        await_fetched(feed, OF_B);
    }
    if (PRODUCT != DEQUANTIZED)
        write_side(feed, OF_B, to);
    else
        IN_BRANCH(WEIGHTS_PATH, B_CODEC, feed->steps->b.format, write_dequantized, feed, to);
    if (!COPIES_A) keep_parts(feed, feed->fetched[OF_A].piece, 1);
    write_side(feed, OF_A, to);
    if (STAGES > 1 && !COPIES) keep_order(); // or the next loads would need registers of their own
#if COPIES_ONE_SIDE
    if (has_later_copies)
        AWAIT_COPIES(COPIES);
    else
        AWAIT_COPIES(0);
    if (COPIES_A) keep_parts(feed, (Piece *)to + thread_id(), THREADS);
#endif
}

INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = {steps,
                 lds,
                 wave_id(),
                 {offsets_of(steps, OF_A), offsets_of(steps, OF_B)},
                 scale_offsets_of(steps),
                 {{{{0}}}},
                 {0},
                 0,
                 group_tables_of(steps->args, steps->tile)};
    prefill(&feed, 0);
    fetch_step(&feed, remainder_step(steps), true);
    fetch_cut_pieces(&feed, OF_A);
    fetch_cut_pieces(&feed, OF_B);
    write_stage(&feed, 0, false);
    if (steps->count > 1) fetch_step(&feed, step_at(steps, 1), false);
    lds_barrier();
    prefill(&feed, 1);
    return feed;
}

INLINE void release_b(Feed *feed, int stage, bool refills) {}

// New copies start before the wait for the last ones, so that some are always in flight.
INLINE void release_stage(Feed *feed, int stage, int iteration, bool refills) {
    const int step = step_at(feed->steps, iteration + PREFETCH_DISTANCE);
    if (STAGES == 1 || (STAGES == 2 && COPIES && refills)) feed_barrier(); // every wave has read the stage
    if (refills) copy_next_step(feed, STAGES == 2 ? stage : next_stage(next_stage(stage)));
    write_stage(feed, next_stage(stage), refills);
    if (refills) fetch_step(feed, step, false);
}

INLINE void acquire_next_stage(Feed *feed, bool refills) {
    feed_barrier(); // every wave has written its share
}

INLINE void refill_stage(Feed *feed, int stage, int iteration) {}
