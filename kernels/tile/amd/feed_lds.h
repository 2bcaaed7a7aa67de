// The feed by copies from memory straight to LDS. A stage is refilled as soon as it has been read.
#pragma once

#include "tile/amd/copies.h"

// A loop may then start the copies one by one between its products, in place of refill_stage(). Where a
// copy's place needs a vector register, each of them would also switch register banks twice.
#if defined(HAS_SCALAR_COPY_PLACE) && !IS_SCALED
#define SPREADS_REFILL
#endif

// With two stages, a wait for the next is a wait for every copy unless some of the refill has started. So
// many copies start early, at the price of a second barrier: B's where the loop holds it, or all where it
// spreads them.
#ifdef SPREADS_REFILL
enum { EARLY_COPIES = STAGES == 2 ? (int)COPIES : 0 };
#else
enum { EARLY_COPIES = STAGES == 2 && IS_SCALED ? (int)END_OF_B : 0 };
#endif

INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    copy_remainder(&feed);
    UNROLL
    for (int iteration = 1; iteration < STAGES; iteration++) prefill(&feed, iteration, COPIES);
    if (steps->count >= STAGES)
        AWAIT_COPIES((STAGES - 1) * COPIES);
    else
        AWAIT_COPIES(0);
    complete_remainder(&feed);
    return feed;
}

INLINE void release_b(Feed *feed, int stage, bool refills) {
    if (!EARLY_COPIES || !refills) return;
    copy_barrier(); // every wave has read this stage's B
    UNROLL
    for (int number = 0; number < EARLY_COPIES; number++) copy_next(feed, stage, number);
}

INLINE void release_stage(Feed *feed, int stage, int iteration, bool refills) {
    if ((int)EARLY_COPIES == COPIES && refills) copy_barrier(); // no wave needs this stage any more
}

// Only while every iteration refills is the count of copies in flight known.
INLINE void acquire_next_stage(Feed *feed, bool refills) {
    if (refills)
        AWAIT_COPIES((STAGES - 2) * COPIES + EARLY_COPIES);
    else
        AWAIT_COPIES(0);
    copy_barrier(); // every wave has read the stage to refill, and has its share of the next
}

// An A that may be gathered goes first, so that the search for it can start before the barrier.
INLINE void refill_stage(Feed *feed, int stage, int iteration) {
    if (!IS_SCALED) copy_range(feed, stage, iteration + PREFETCH_DISTANCE, END_OF_B, COPIES);
    copy_range(feed, stage, iteration + PREFETCH_DISTANCE, EARLY_COPIES,
               IS_SCALED ? (int)COPIES : (int)END_OF_B);
}
