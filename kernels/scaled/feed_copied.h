// Feeds the main loop by copies from memory straight to LDS.
#pragma once

#include "tile/amd/copies.h"

enum {
    PREFETCH_DISTANCE = STAGES, // when a turn refills, the turn that it loads is this far ahead
    // With two stages, a wait for the next would be a wait for every copy. But B is in registers early in its
    // turn.
    REFILLS_B_EARLY = STAGES == 2 && !B_DIRECT,
};

static_assert(PREFETCH_DISTANCE >= 2, "one stage is read while another fills");

INLINE void copy_side(Feed *feed, Side side, Step step, int stage) {
    UNROLL
    for (int i = 0; i < load_count(side); i++) copy_pieces(feed, side, step, stage, i);
    UNROLL
    for (int i = 0; i < scale_loads(side); i++) copy_scales(feed, side, step, stage, i);
}

INLINE void copy_step(Feed *feed, Step step, int stage) {
    copy_side(feed, OF_B, step, stage);
    copy_side(feed, OF_A, step, stage);
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    copy_step(&feed, last_step(steps), 0);
    UNROLL
    for (int iteration = 1; iteration < PREFETCH_DISTANCE; iteration++)
        if (iteration < steps->count)
            copy_step(&feed, whole_step(steps, step_at(steps, iteration)), iteration);
    if (steps->count >= PREFETCH_DISTANCE)
        AWAIT_COPIES(PREFETCH_DISTANCE - 1, COPIES);
    else
        AWAIT_COPIES(0, COPIES);
    copy_barrier();
    return feed;
}

INLINE void refill_side(Feed *feed, Side side, int stage) {
    copy_side(feed, side, feed->ahead, stage);
    advance(feed, side);
}

INLINE void release_b(Feed *feed, int stage, int iteration, bool refill) {
    if (!REFILLS_B_EARLY || !refill) return;
    copy_barrier(); // every wave has read this stage's B
    refill_side(feed, OF_B, stage);
}

INLINE void release_stage(Feed *feed, int stage, int iteration, bool refill) {}

// Only while every turn refills is the count of copies in flight known.
INLINE void acquire_next_stage(Feed *feed, bool refill) {
    if (!refill)
        AWAIT_COPIES(0, COPIES);
    else if (REFILLS_B_EARLY)
        AWAIT_COPIES(1, B_COPIES);
    else
        AWAIT_COPIES(PREFETCH_DISTANCE - 2, COPIES);
    copy_barrier(); // every wave has read the stage to refill, and has its part of the next
}

INLINE void refill_stage(Feed *feed, int stage, int iteration) {
    if (!REFILLS_B_EARLY && !B_DIRECT) refill_side(feed, OF_B, stage);
    refill_side(feed, OF_A, stage);
}
