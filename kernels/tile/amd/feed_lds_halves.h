// Feeds loop_quarters.h by copies, with only two stages. A stage is refilled in two parts, each as soon as it
// has been read, so that a whole step of copies is in flight at every wait. The early part is B and the top
// of A, and the late part is the bottom of A.
#pragma once

#include "tile/amd/copies.h"

enum {
    PREFETCH_DISTANCE = STAGES,
    TOP_LOADS = A_LOADS / 2,
    LATE_COPIES = (COPIES - B_COPIES) / 2,
    EARLY_COPIES = COPIES - LATE_COPIES,
};

static_assert(STAGES == 2 && !STRIPS_ADJOIN && A_LOADS % 2 == 0 && A_SCALE_LOADS % 2 == 0,
              "no copy may straddle the halves of A");

// They are numbered through B, the top of A and its bottom, with the scales of each after its pieces.
INLINE void copy_one(Feed *feed, Step step, int stage, int index) {
    const int half = index >= EARLY_COPIES, in_half = index - B_COPIES - half * LATE_COPIES;
    if (index < B_LOADS)
        copy_pieces(feed, OF_B, step, stage, index);
    else if (index < B_COPIES)
        copy_scales(feed, OF_B, step, stage, index - B_LOADS);
    else if (in_half < TOP_LOADS)
        copy_pieces(feed, OF_A, step, stage, half * TOP_LOADS + in_half);
    else
        copy_scales(feed, OF_A, step, stage, half * A_SCALE_LOADS / 2 + in_half - TOP_LOADS);
}

INLINE void copy_step(Feed *feed, Step step, int stage) {
    UNROLL
    for (int index = 0; index < COPIES; index++) copy_one(feed, step, stage, index);
}

// Only while every turn refills is the count of copies in flight known.
INLINE void await_oldest_part(bool is_full) {
    if (is_full)
        AWAIT_COPIES(1, COPIES);
    else
        AWAIT_COPIES(0, COPIES);
    copy_barrier();
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    copy_step(&feed, last_step(steps), 0);
    if (steps->count > 1) copy_step(&feed, whole_step(steps, step_at(steps, 1)), 1);
    await_oldest_part(steps->count > 1);
    return feed;
}

INLINE void release_b(Feed *feed, int stage, int iteration, bool refill) {
    HOLD_SCALAR(feed->pieces_place); // or each copy's place in LDS gets a register, and they run out
    HOLD_SCALAR(feed->scales_place);
    await_oldest_part(refill); // every wave has read the early part, and has its share of the late one
}

INLINE void release_stage(Feed *feed, int stage, int iteration, bool refill) {}

INLINE void acquire_next_stage(Feed *feed, bool refill) {
    await_oldest_part(refill); // every wave has read the late part, and has its share of the next early one
}

INLINE void refill_stage(Feed *feed, int stage, int iteration) {}

// One copy to a product, from the barrier that frees its part on. Nothing would multiply during a burst.
INLINE void refill_beside(Feed *feed, int stage, int iteration, int quarter, int product) {
    enum { PRODUCTS = STRIPS * BLOCKS / 4 };
    const int index = quarter == 3 ? EARLY_COPIES + product : (quarter - 1) * PRODUCTS + product;
    if (!quarter || index >= (quarter == 3 ? (int)COPIES : (int)EARLY_COPIES)) return;
    copy_one(feed, feed->ahead, stage, index);
    if (index == B_COPIES - 1) advance(feed, OF_B);
    if (index == COPIES - 1) advance(feed, OF_A);
}
