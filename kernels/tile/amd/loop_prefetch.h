// The usual main loop for 16-bit operands. A slice is read while the one before it is multiplied, even across
// barriers. Products run at raised priority, so that of two waves on a SIMD one multiplies while the other
// loads.
#pragma once

#include "tile/amd/feed.h"
#include "tile/amd/slices.h"

// With an iteration for each stage in one trip, no address in LDS takes any arithmetic. But each takes a
// register, and in a smaller tile those would cost a CU one of its workgroups.
enum { UNROLLS_STAGES = STAGES > 1 && (TILE_M * TILE_N) >= (STAGES - 1) * 128 * 128 };

typedef struct {
    Piece a[STRIPS][SLICE_LANE_PIECES], b[BLOCKS][SLICE_LANE_PIECES];
} Slice;

INLINE Slice read_slice(const Feed *feed, const Places *places, int index) {
    Slice slice;
    UNROLL
    for (int block = 0; block < BLOCKS; block++)
        read_rows(slice.b[block], stage_at(feed->lds, 0), places->b[index], block * MATRIX_SIDE);
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++)
        read_rows(slice.a[strip], stage_at(feed->lds, 0), places->a[index], strip * STRIP_ROWS);
    return slice;
}

INLINE void multiply_slices(Accumulators *acc, const Slice *slice, int strip, int block) {
    if (EPILOGUE == INTEGERS)
        int8_step(slice->b[block], slice->a[strip], &acc->of[strip][block]);
    else
        slice_step(TYPE, slice->b[block], slice->a[strip], &acc->of[strip][block]);
}

typedef struct {
    int index, stage;
    bool refills;
    Places *here, *next; // of this stage, and of the next once they have moved by `distance` bytes
    int distance;
} Iteration;

INLINE Slice read_from_next_stage(const Feed *feed, Iteration now) {
    move_places(now.next, now.distance);
    return read_slice(feed, now.next, 0);
}

#ifdef SPREADS_REFILL
enum {
    PRODUCTS = STRIPS * BLOCKS,
    EARLY_PRODUCTS = EARLY_COPIES ? PRODUCTS / 2 : 0, // of the last slice, before the next stage is awaited
};

static_assert(SLICES == 2 && (int)COPIES <= (EARLY_COPIES ? EARLY_PRODUCTS : PRODUCTS),
              "each copy follows a product of the last slice");

// The strip that was read last goes first, so that one wait serves them all.
INLINE void multiply_block(Accumulators *acc, const Slice *slice, int product) {
    const int strip = STRIPS - 1 - product / BLOCKS, block = product % BLOCKS;
    keep_order();
    multiply_slices(acc, slice, strip, block);
}

// `slice` is the stage's first, and becomes the next stage's first.
INLINE void iterate(Accumulators *acc, Slice *slice, Feed *feed, Iteration now) {
    aim_copies(feed, now.index + PREFETCH_DISTANCE);
    const Slice last = read_slice(feed, now.here, 1);
    UNROLL
    for (int i = 0; i < PRODUCTS; i++) multiply_block(acc, slice, i);
    keep_order();
    release_stage(feed, now.stage, now.index, now.refills);
    UNROLL
    for (int i = 0; i < PRODUCTS; i++) {
        if (i == EARLY_PRODUCTS) {
            keep_order();
            lower_priority();
            acquire_next_stage(feed, now.refills);
            *slice = read_from_next_stage(feed, now);
            raise_priority();
        }
        multiply_block(acc, &last, i);
        if (now.refills && i < COPIES) copy_next(feed, now.stage, i);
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
        for (int block = 0; block < BLOCKS; block++) multiply_slices(acc, slice, strip, block);
    }
    lower_priority();
    keep_order();
}

// `slice` is the stage's first, and becomes the next stage's first.
INLINE void iterate(Accumulators *acc, Slice *slice, Feed *feed, Iteration now) {
    UNROLL
    for (int index = 1; index < SLICES; index++) {
        const Slice ahead = read_slice(feed, now.here, index);
        multiply_strips(acc, slice, 0, STRIPS);
        *slice = ahead;
    }
    release_stage(feed, now.stage, now.index, now.refills);
    multiply_strips(acc, slice, 0, STRIPS / 2);
    acquire_next_stage(feed, now.refills);
    if (now.refills) refill_stage(feed, now.stage, now.index);
    const Slice ahead = read_from_next_stage(feed, now);
    multiply_strips(acc, slice, STRIPS / 2, STRIPS);
    *slice = ahead;
}
#endif

INLINE void iterate_once(Accumulators *acc, Slice *slice, Feed *feed, Places *places, int stage, int index,
                         bool refills) {
    const Iteration now = {index, stage, refills, places, places, STAGES == 1 ? 0 : to_next_stage(stage)};
    iterate(acc, slice, feed, now);
}

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    Feed feed = start_feed(steps, lds);
    Places places[STAGES] = {places_of(wave_id(), 0)};
    UNROLL
    for (int each = 1; each < UNROLLS_STAGES * STAGES; each++)
        places[each] = places_of(wave_id(), nth_stage(each));
    Slice slice = read_slice(&feed, &places[0], 0);
    int iteration = 0, stage = 0;
    NO_UNROLL
    for (; UNROLLS_STAGES && iteration < steps->count - PREFETCH_DISTANCE - (STAGES - 1);
         iteration += STAGES) {
        UNROLL
        for (int each = 0; each < STAGES; each++) {
            const Iteration now = {
                iteration + each, nth_stage(each), true, &places[each], &places[(each + 1) % STAGES], 0};
            iterate(acc, &slice, &feed, now);
        }
    }
    NO_UNROLL
    for (; iteration + PREFETCH_DISTANCE < steps->count; iteration++, stage = next_stage(stage))
        iterate_once(acc, &slice, &feed, &places[0], stage, iteration, true);
    NO_UNROLL
    for (; iteration < steps->count; iteration++, stage = next_stage(stage))
        iterate_once(acc, &slice, &feed, &places[0], stage, iteration, false);
    lower_priority();
    lds_barrier(); // every wave has done with LDS
    return feed.flags;
}
