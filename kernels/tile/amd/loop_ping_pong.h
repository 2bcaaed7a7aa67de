// The main loop for a tile whose sums leave no registers to read ahead into. The two waves of a SIMD take
// turns instead: one multiplies while the other reads LDS and starts copies, and they trade at each barrier.
//
// A step has two halves. The first reads all of B and the top of A, and the second the bottom of A. Each
// refills what the half before it read, so that a whole step of copies is in flight at every wait.
#pragma once

#include "tile/amd/slices.h"

enum { HALF_STRIPS = STRIPS / 2, TOP_LOADS = A_LOADS / 2 };

static_assert(STAGES == 2 && WAVES_M * WAVES_N == 8, "each of four SIMDs has two waves");
static_assert(HALF_STRIPS * STRIP_ROWS == TOP_LOADS * LOAD_ROWS, "loads must not straddle A's halves");

typedef enum { TOP, BOTTOM } Half;

typedef struct {
    Piece a[SLICES][HALF_STRIPS][SLICE_LANE_PIECES], b[SLICES][BLOCKS][SLICE_LANE_PIECES];
} Fragments;

// B goes with the top of A.
INLINE void copy_half(Feed *feed, int iteration, int stage, Half half) {
    const Sources sources = sources_at(feed->steps, iteration);
    UNROLL
    for (int i = 0; i < LOADS; i++)
        if ((i >= TOP_LOADS && i < A_LOADS) == (half == BOTTOM)) copy_load(feed, &sources, stage, i);
}

INLINE void read_half(Fragments *own, const Piece *lds, const Places *places, Half half) {
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        UNROLL
        for (int block = 0; block < (half == TOP) * BLOCKS; block++)
            read_rows(own->b[slice][block], lds, places->b[slice], block * MATRIX_SIDE);
        UNROLL
        for (int strip = 0; strip < HALF_STRIPS; strip++)
            read_rows(own->a[slice][strip], lds, places->a[slice], (half * HALF_STRIPS + strip) * STRIP_ROWS);
    }
}

INLINE void multiply_half(Accumulators *acc, const Fragments *own, Half half) {
    keep_order();
    raise_priority();
    UNROLL
    for (int slice = 0; slice < SLICES; slice++) {
        UNROLL
        for (int i = 0; i < HALF_STRIPS * BLOCKS; i++)
            slice_step(TYPE, own->b[slice][i % BLOCKS], own->a[slice][i / BLOCKS],
                       &acc->of[half * HALF_STRIPS + i / BLOCKS][i % BLOCKS]);
    }
    lower_priority();
    keep_order();
}

INLINE void take_half(Accumulators *acc, Fragments *own, Feed *feed, const Places *places, int stage,
                      int iteration, Half half, bool refill) {
    read_half(own, feed->stages, places, half);
    if (half == BOTTOM && refill) copy_half(feed, iteration + PREFETCH_DISTANCE, stage, TOP);
    if (half == TOP && (refill || iteration + 1 < feed->steps.count))
        copy_half(feed, iteration + 1, next_stage(stage), BOTTOM);
    if (refill) // only then is the count of copies in flight known
        AWAIT_COPIES(1, LOADS);
    else
        AWAIT_COPIES(0, LOADS);
    copy_barrier(); // the other wave has multiplied
    multiply_half(acc, own, half);
    copy_barrier(); // the other wave has read, and has its share of what is read next
}

INLINE void iterate(Accumulators *acc, Feed *feed, Places places, int stage, int iteration, bool refill) {
    Fragments own;
    take_half(acc, &own, feed, &places, stage, iteration, TOP, refill);
    take_half(acc, &own, feed, &places, stage, iteration, BOTTOM, refill);
}

INLINE void multiply_k(Accumulators *acc, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const Steps steps = steps_of(operands, first_k, end_k);
    Feed feed = feed_of(steps, lds);
    const bool lags = feed.wave >= WAVES_M * WAVES_N / 2;
    copy_remainder(&feed);
    if (steps.count > 1) {
        copy_half(&feed, 1, 1, TOP);
        AWAIT_COPIES(1, LOADS - TOP_LOADS);
    } else {
        AWAIT_COPIES(0, LOADS);
    }
    mend_remainder(steps, feed.stages);
    copy_barrier();
    if (lags) bare_barrier(); // which puts it a phase behind
    const Places even = places_of(feed.wave, 0), odd = places_of(feed.wave, 1);
    int iteration = 0;
    // With a turn for each stage in one trip, no address in LDS takes any arithmetic.
    NO_UNROLL
    for (; iteration < steps.count - PREFETCH_DISTANCE - 1; iteration += 2) {
        iterate(acc, &feed, even, 0, iteration, true);
        iterate(acc, &feed, odd, 1, iteration + 1, true);
    }
    NO_UNROLL
    for (; iteration < steps.count; iteration++)
        iterate(acc, &feed, places_of(feed.wave, iteration % 2), iteration % 2, iteration,
                iteration + PREFETCH_DISTANCE < steps.count);
    if (!lags) bare_barrier(); // every wave has done with LDS
}
