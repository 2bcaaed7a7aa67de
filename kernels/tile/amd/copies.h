// A thread's share of copying steps from memory straight to LDS, which the feeds and loops put in their
// order.
#pragma once

#include "tile/amd/stage.h"

// A step's copies are numbered through B, the top of A and its bottom, each with its scales after its pieces.
// Only a huge tile has a bottom, which is half of it.
enum {
    A_SCALE_LOADS = A_SCALES_IN_LDS * TILE_M * ROW_SCALE_WORDS / THREADS,
    B_SCALE_LOADS = B_SCALES_IN_LDS * TILE_N * ROW_SCALE_WORDS / THREADS,
    TOP_LOADS = A_LOADS >> IS_HUGE_TILE,
    TOP_SCALE_LOADS = A_SCALE_LOADS >> IS_HUGE_TILE,
    END_OF_B = B_LOADS + B_SCALE_LOADS,
    END_OF_TOP = END_OF_B + TOP_LOADS + TOP_SCALE_LOADS,
    COPIES = END_OF_B + A_LOADS + A_SCALE_LOADS,
    PREFETCH_DISTANCE = STAGES,
};

static_assert(B_SCALE_LOADS * THREADS == B_SCALES_IN_LDS * TILE_N * ROW_SCALE_WORDS &&
                  A_SCALE_LOADS * THREADS == A_SCALES_IN_LDS * TILE_M * ROW_SCALE_WORDS,
              "threads must take equal shares of the scales");
static_assert(STAGES >= 2, "one stage is read while another fills");

// Where a step is in memory, by side.
typedef struct {
    Cursor codes[2], scales[2];
    Source gathered[2]; // in place of the codes' cursor
} StepCursors;

typedef struct {
    const Steps *steps;
    Lds *lds;
    int pieces_place, scales_place; // of the wave's share of a copy, from the first wave's
    Offsets pieces[2], scales[2];
    uint32_t flags;
    StepCursors next; // the step that is copied next
} Feed;

INLINE int scale_loads(Side side) { return side == OF_A ? (int)A_SCALE_LOADS : (int)B_SCALE_LOADS; }

INLINE Offsets row_offsets(const Steps *steps, Side side) {
    Offsets offsets = offsets_of(steps, side);
    UNROLL
    for (int i = 0; i < load_count(side); i++) offsets.of[i] = row_copy_offset(offsets.of[i]);
    return offsets;
}

// The first of a row's scales that a thread copies. A byte a lane suits any strides, and never reads past a
// row.
INLINE int copied_scale(void) { return thread_id() % ROW_SCALE_WORDS * (SCALE_WORDS ? SCALE_RUN : 1); }

INLINE Offsets scale_offsets(const Steps *steps, Side side) {
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < scale_loads(side); i++) {
        const TileRow at = row_at(steps, side, (i * THREADS + thread_id()) / ROW_SCALE_WORDS);
        offsets.of[i] = at.exists && copied_scale() < STEP_SCALES
                            ? scale_offset(&operand_of(steps, side)->scales, at.row, copied_scale())
                            : BUFFER_REACH;
    }
    return offsets;
}

INLINE StepCursors cursors_at(const Steps *steps, int step) {
    StepCursors cursors = {{0}, {0}, {{0, {{0}}}}};
    UNROLL
    for (int i = 0; i < 2; i++) {
        const Side side = i ? OF_B : OF_A;
        const ItemView *scales = &operand_of(steps, side)->scales;
        if (!is_gathered(side)) cursors.codes[side] = cursor_at(step_base(steps, side, step));
        if (scale_loads(side))
            cursors.scales[side] =
                cursor_at(scales->data + (uint64_t)(uint32_t)step * scale_offset(scales, 0, STEP_SCALES));
    }
    return cursors;
}

INLINE void find_gathered(StepCursors *cursors, const Feed *feed, int step) {
    if (is_gathered(OF_A)) cursors->gathered[OF_A] = source_at(feed->steps, OF_A, &feed->pieces[OF_A], step);
    if (is_gathered(OF_B)) cursors->gathered[OF_B] = source_at(feed->steps, OF_B, &feed->pieces[OF_B], step);
}

// Cursors move on by themselves, but a gathered operand must be found before each iteration's copies.
INLINE void aim_copies(Feed *feed, int iteration) {
    find_gathered(&feed->next, feed, step_at(feed->steps, iteration));
}

INLINE Feed feed_of(const Steps *steps, Lds *lds) {
    const Feed feed = {steps,
                       lds,
                       wave_id() * WAVE_SIZE * PIECE_BYTES,
                       wave_id() * WAVE_SIZE * (int)sizeof(uint32_t),
                       {row_offsets(steps, OF_A), row_offsets(steps, OF_B)},
                       {scale_offsets(steps, OF_A), scale_offsets(steps, OF_B)},
                       0,
                       cursors_at(steps, step_at(steps, 1))};
    return feed;
}

// Past an edge, any data will do, since those rows are never stored. Only padding and the end of K need
// zeros. `is_remainder` is a constant.
INLINE void copy_piece(Feed *feed, const StepCursors *from, bool is_remainder, int stage, Side side, int i) {
    Piece *first =
        (Piece *)(stage_at(feed->lds, stage) + row_place(side, 0) + feed->pieces_place) + i * THREADS;
    const uint32_t mask = is_remainder ? remainder_mask(feed->steps, side) : 0;
    if (is_gathered(side))
        copy_to_lds(first, from->gathered[side].base, from->gathered[side].offsets.of[i] | mask);
    else if (is_remainder)
        copy_at_cursor(first, from->codes[side], feed->pieces[side].of[i] | mask);
    else
        copy_row_at_cursor(first, from->codes[side], &feed->pieces[side].of[i]);
}

INLINE void copy_scale(const Feed *feed, const StepCursors *from, bool is_remainder, int stage, Side side,
                       int i) {
#if PRODUCT == NATIVE_MX
    uint32_t *first =
        (uint32_t *)(stage_at(feed->lds, stage) + scale_row_place(side, 0) + feed->scales_place);
    const uint32_t mask = is_remainder ? mask_past(copied_scale() * MX_BLOCK, feed->steps->remainder_k) : 0;
    copy_item_at_cursor(first + i * THREADS, from->scales[side], feed->scales[side].of[i] | mask,
                        SCALE_WORDS);
#endif
}

INLINE void copy_by_number(Feed *feed, const StepCursors *from, bool is_remainder, int stage, int number) {
    const int in_top = number - END_OF_B, in_bottom = number - END_OF_TOP;
    if (number < B_LOADS)
        copy_piece(feed, from, is_remainder, stage, OF_B, number);
    else if (number < END_OF_B)
        copy_scale(feed, from, is_remainder, stage, OF_B, number - B_LOADS);
    else if (in_top < TOP_LOADS)
        copy_piece(feed, from, is_remainder, stage, OF_A, in_top);
    else if (number < END_OF_TOP)
        copy_scale(feed, from, is_remainder, stage, OF_A, in_top - TOP_LOADS);
    else if (TOP_LOADS + in_bottom < A_LOADS)
        copy_piece(feed, from, is_remainder, stage, OF_A, TOP_LOADS + in_bottom);
    else
        copy_scale(feed, from, is_remainder, stage, OF_A, number - END_OF_B - A_LOADS);
}

// Adding takes fewer instructions than finding a step afresh.
INLINE void advance(Feed *feed, Side side) {
    const Operand *operand = operand_of(feed->steps, side);
    if (!is_gathered(side))
        advance_cursor(&feed->next.codes[side], piece_offset(&operand->codes, 0, memory_pieces(side)));
    if (scale_loads(side))
        advance_cursor(&feed->next.scales[side], scale_offset(&operand->scales, 0, STEP_SCALES));
}

// Starts one copy of the next step. Each side's must come in their order.
INLINE void copy_next(Feed *feed, int stage, int number) {
    copy_by_number(feed, &feed->next, false, stage, number);
    if (number == END_OF_B - 1) advance(feed, OF_B);
    if (number == COPIES - 1) advance(feed, OF_A);
}

INLINE void copy_range(Feed *feed, int stage, int iteration, int first, int end) {
    aim_copies(feed, iteration);
    UNROLL
    for (int number = first; number < end; number++) copy_next(feed, stage, number);
}

// Starts iteration 0, into stage 0.
INLINE void copy_remainder(Feed *feed) {
    StepCursors from = cursors_at(feed->steps, remainder_step(feed->steps));
    find_gathered(&from, feed, remainder_step(feed->steps));
    UNROLL
    for (int number = 0; number < COPIES; number++) copy_by_number(feed, &from, true, 0, number);
}

// Starts the copies before `end` of an iteration that has its own stage from the start, if there is one. The
// cursors move on regardless: one that depends on a branch can end up in vector registers, where no copy
// takes it.
INLINE void prefill(Feed *feed, int iteration, int end) {
    if (iteration < feed->steps->count) {
        aim_copies(feed, iteration);
        UNROLL
        for (int number = 0; number < end; number++)
            copy_by_number(feed, &feed->next, false, nth_stage(iteration), number);
    }
    if (!B_DIRECT) advance(feed, OF_B);
    if (end == COPIES) advance(feed, OF_A);
}

INLINE void write_cut_pieces(const Feed *feed, Side side) {
    if (!cut_length(feed->steps, side)) return;
    Piece *slots = (Piece *)(stage_at(feed->lds, 0) + row_place(side, 0)) + thread_id();
    UNROLL
    for (int i = 0; i < load_count(side); i++)
        if (feed->pieces[side].of[i] < BUFFER_REACH)
            slots[i * THREADS] = load_cut_piece(feed->steps, side, feed->pieces[side].of[i]);
}

// Once the thread's copies of iteration 0 have landed. Returns when all can read it.
INLINE void complete_remainder(const Feed *feed) {
    write_cut_pieces(feed, OF_A);
    write_cut_pieces(feed, OF_B);
    copy_barrier();
}

// For the loops that refill two stages in halves, which keeps a whole step of copies in flight at every wait.
// Only while every iteration refills is that count known.
INLINE void await_oldest_half(bool refills) {
    if (refills)
        AWAIT_COPIES(COPIES);
    else
        AWAIT_COPIES(0);
    copy_barrier();
}
