// The main loop for MFMA and WMMA, whose operands are in registers. A slice is read while the one before it
// is multiplied, even across barriers. Products run at raised priority, so that of two waves on a SIMD one
// multiplies while the other loads.
#pragma once

#include "tile/amd/slices.h"

// With a turn for each stage in one trip, no address in LDS takes any arithmetic. But each takes a register,
// and in a smaller tile those would cost a CU one of its workgroups.
enum { UNROLLS_STAGES = STAGES > 1 && (TILE_M * TILE_N) >= (STAGES - 1) * 128 * 128 };

typedef struct {
    Piece a[STRIPS][SLICE_LANE_PIECES], b[BLOCKS][SLICE_LANE_PIECES];
} Slice;

// Where a wave reads a stage: the places count from `first`.
typedef struct {
    const Piece *first;
    Places places;
} View;

INLINE Slice read_slice(const View *view, int index) {
    Slice slice;
    UNROLL
    for (int block = 0; block < BLOCKS; block++)
        read_rows(slice.b[block], view->first, view->places.b[index], block * MATRIX_SIDE);
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++)
        read_rows(slice.a[strip], view->first, view->places.a[index], strip * STRIP_ROWS);
    return slice;
}

#ifdef SPREADS_REFILL
enum {
    PRODUCTS = STRIPS * BLOCKS,
    EARLY_PRODUCTS = REFILLS_FIRST ? PRODUCTS / 2 : 0, // of the last slice, before the next stage is awaited
};

static_assert(SLICES == 2 && LOADS <= (REFILLS_FIRST ? EARLY_PRODUCTS : PRODUCTS),
              "each copy follows a product of the last slice");

// The strip that was read last goes first, so that one wait serves them all.
INLINE void multiply_block(Accumulators *acc, const Slice *slice, int product) {
    const int strip = STRIPS - 1 - product / BLOCKS, block = product % BLOCKS;
    keep_order();
    slice_step(TYPE, slice->b[block], slice->a[strip], &acc->of[strip][block]);
}

// `slice` is the stage's first, and becomes the next stage's first.
INLINE void iterate(Accumulators *acc, Slice *slice, Feed *feed, View here, View next, int stage,
                    int iteration, bool refill) {
    const Sources ahead = sources_at(feed->steps, iteration + PREFETCH_DISTANCE);
    const Slice last = read_slice(&here, 1);
    UNROLL
    for (int i = 0; i < PRODUCTS; i++) multiply_block(acc, slice, i);
    keep_order();
    release_stage(feed, stage, iteration, refill);
    UNROLL
    for (int i = 0; i < PRODUCTS; i++) {
        if (i == EARLY_PRODUCTS) {
            keep_order();
            lower_priority();
            acquire_next_stage(feed, stage, iteration, refill);
            *slice = read_slice(&next, 0);
            raise_priority();
        }
        multiply_block(acc, &last, i);
        if (refill && i < LOADS) copy_load(feed, &ahead, stage, i);
    }
    keep_order();
}
#else
static_assert(STRIPS % 2 == 0, "the last slice is multiplied in two halves");

INLINE void multiply_strips(Accumulators *acc, const Slice *slice, int first, int end) {
    keep_order();
    raise_priority();
    UNROLL
    for (int strip = first; strip < end; strip++) {
        UNROLL
        for (int block = 0; block < BLOCKS; block++)
            slice_step(TYPE, slice->b[block], slice->a[strip], &acc->of[strip][block]);
    }
    lower_priority();
    keep_order();
}

// `slice` is the stage's first, and becomes the next stage's first.
INLINE void iterate(Accumulators *acc, Slice *slice, Feed *feed, View here, View next, int stage,
                    int iteration, bool refill) {
    UNROLL
    for (int index = 1; index < SLICES; index++) {
        const Slice ahead = read_slice(&here, index);
        multiply_strips(acc, slice, 0, STRIPS);
        *slice = ahead;
    }
    release_stage(feed, stage, iteration, refill);
    multiply_strips(acc, slice, 0, STRIPS / 2);
    acquire_next_stage(feed, stage, iteration, refill);
    const Slice ahead = read_slice(&next, 0);
    multiply_strips(acc, slice, STRIPS / 2, STRIPS);
    *slice = ahead;
}
#endif

INLINE void iterate_once(Accumulators *acc, Slice *slice, Feed *feed, const Places *of_stage_0, int stage,
                         int iteration, bool refill) {
    const View here = {feed->stages + stage * STAGE_PIECES, *of_stage_0},
               next = {feed->stages + next_stage(stage) * STAGE_PIECES, *of_stage_0};
    iterate(acc, slice, feed, here, next, stage, iteration, refill);
}

INLINE void multiply_k(Accumulators *acc, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const Steps steps = steps_of(operands, first_k, end_k);
    Feed feed = start_feed(steps, lds);
    View views[STAGES] = {{feed.stages, places_of(wave_id(), 0)}};
    UNROLL
    for (int each = 1; each < UNROLLS_STAGES * STAGES; each++) {
        views[each].first = feed.stages;
        views[each].places = places_of(wave_id(), each);
    }
    Slice slice = read_slice(&views[0], 0);
    int iteration = 0, stage = 0;
    NO_UNROLL
    for (; UNROLLS_STAGES && iteration < steps.count - PREFETCH_DISTANCE - (STAGES - 1);
         iteration += STAGES) {
        UNROLL
        for (int each = 0; each < STAGES; each++)
            iterate(acc, &slice, &feed, views[each], views[next_stage(each)], each, iteration + each, true);
    }
    NO_UNROLL
    for (; iteration + PREFETCH_DISTANCE < steps.count; iteration++, stage = next_stage(stage))
        iterate_once(acc, &slice, &feed, &views[0].places, stage, iteration, true);
    NO_UNROLL
    for (; iteration < steps.count; iteration++, stage = next_stage(stage))
        iterate_once(acc, &slice, &feed, &views[0].places, stage, iteration, false);
    lower_priority();
    lds_barrier(); // every wave has done with LDS
}
