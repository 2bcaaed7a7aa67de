// The main loop for a 16-bit tile whose accumulators leave no registers to read ahead into. The two waves of
// a SIMD alternate instead: one multiplies while the other reads LDS and starts copies, and they trade at
// each barrier.
//
// A step has two halves. The first reads all of B and the top of A, and the second the bottom of A. Each
// refills what the half before it read.
#pragma once

#include "tile/amd/copies.h"
#include "tile/amd/slices.h"

enum { HALF_STRIPS = STRIPS / 2 };

static_assert(STAGES == 2 && WAVES == 8, "each of four SIMDs has two waves");
static_assert(HALF_STRIPS * STRIP_ROWS * A_PIECES == TOP_LOADS * THREADS,
              "no copy may straddle the halves of A");

typedef enum { TOP, BOTTOM } Half;

typedef struct {
    Piece a[SLICES][HALF_STRIPS][SLICE_LANE_PIECES], b[SLICES][BLOCKS][SLICE_LANE_PIECES];
} Fragments;

INLINE void copy_half(Feed *feed, int iteration, int stage, Half half) {
    copy_range(feed, stage, iteration, half == TOP ? 0 : (int)END_OF_TOP,
               half == TOP ? (int)END_OF_TOP : (int)COPIES);
}

INLINE void read_half(Fragments *own, const char *lds, const Places *places, Half half) {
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
                      int iteration, Half half, bool refills) {
    read_half(own, stage_at(feed->lds, 0), places, half);
    if (half == BOTTOM && refills) copy_half(feed, iteration + PREFETCH_DISTANCE, stage, TOP);
    if (half == TOP && (refills || iteration + 1 < feed->steps->count))
        copy_half(feed, iteration + 1, next_stage(stage), BOTTOM);
    await_oldest_half(refills); // the other wave has multiplied
    multiply_half(acc, own, half);
    copy_barrier(); // the other wave has read, and has its share of what is read next
}

INLINE void iterate(Accumulators *acc, Feed *feed, Places places, int stage, int iteration, bool refills) {
    Fragments own;
    take_half(acc, &own, feed, &places, stage, iteration, TOP, refills);
    take_half(acc, &own, feed, &places, stage, iteration, BOTTOM, refills);
}

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    const int wave = wave_id();
    const bool lags = wave >= WAVES / 2;
    copy_remainder(&feed);
    prefill(&feed, 1, END_OF_TOP);
    if (steps->count > 1)
        AWAIT_COPIES(END_OF_TOP);
    else
        AWAIT_COPIES(0);
    complete_remainder(&feed);
    if (lags) bare_barrier(); // which puts it a phase behind
    const Places even = places_of(wave, 0), odd = places_of(wave, nth_stage(1));
    int iteration = 0;
    // With an iteration for each stage in one trip, no address in LDS takes any arithmetic.
    NO_UNROLL
    for (; iteration < steps->count - PREFETCH_DISTANCE - 1; iteration += 2) {
        iterate(acc, &feed, even, 0, iteration, true);
        iterate(acc, &feed, odd, nth_stage(1), iteration + 1, true);
    }
    NO_UNROLL
    for (; iteration < steps->count; iteration++)
        iterate(acc, &feed, places_of(wave, nth_stage(iteration % 2)), nth_stage(iteration % 2), iteration,
                iteration + PREFETCH_DISTANCE < steps->count);
    if (!lags) bare_barrier(); // every wave has done with LDS
    return feed.flags;
}
