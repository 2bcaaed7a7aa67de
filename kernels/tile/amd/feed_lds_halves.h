// The feed by copies for loop_one_wave.h, whose tile leaves room for only two stages. A stage is refilled in
// two halves, each as soon as it has been read: first B and the top of A, and then the bottom of A.
#pragma once

#include "tile/amd/copies.h"

static_assert(STAGES == 2 && !STRIPS_ADJOIN && A_LOADS % 2 == 0 && A_SCALE_LOADS % 2 == 0,
              "no copy may straddle the halves of A");

INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    copy_remainder(&feed);
    prefill(&feed, 1, COPIES);
    await_oldest_half(steps->count > 1);
    return feed;
}

INLINE void release_b(Feed *feed, int stage, bool refills) {
    HOLD_SCALAR(feed->pieces_place); // or each copy's place in LDS gets a register, and they run out
    HOLD_SCALAR(feed->scales_place);
    await_oldest_half(refills); // every wave has read the first half, and has its share of the second
}

INLINE void release_stage(Feed *feed, int stage, int iteration, bool refills) {}

INLINE void acquire_next_stage(Feed *feed, bool refills) {
    await_oldest_half(refills); // every wave has read the second half, and has its share of the next first
}

INLINE void refill_stage(Feed *feed, int stage, int iteration) {}

// Follows each product. It starts one copy, from the barrier that frees its half on, since nothing would
// multiply during a burst of them.
INLINE void refill_beside(Feed *feed, int stage, int quarter, int product) {
    enum { PRODUCTS = STRIPS * BLOCKS / 4 };
    const int number = quarter == 3 ? END_OF_TOP + product : (quarter - 1) * PRODUCTS + product;
    if (quarter && number < (quarter == 3 ? (int)COPIES : (int)END_OF_TOP)) copy_next(feed, stage, number);
}
