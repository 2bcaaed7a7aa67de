// The main loop for a scaled tile whose accumulators are so many that a wave has a SIMD to itself, and no
// other wave to cover its stalls. It holds all of its B for a step, and streams A past it a quarter at a
// time. B is replaced during the last quarter, as soon as that has used it.
#pragma once

#include "tile/amd/feed.h"
#include "tile/amd/fragments.h"

enum { QUARTER_STRIPS = STRIPS / 4, LAST = 3 };

static_assert(PHASES == 1 && !PROMOTES, "a step has one product for each block");
static_assert(B_DIRECT + SCALES_DIRECT == 0, "its operands all come from LDS");
static_assert(QUARTER_STRIPS == 2 && BLOCKS % 2 == 0, "fragments go in pairs, whose scales take one read");

typedef struct {
    StepFragment of[2];
} Pair;

// What a wave keeps from one iteration to the next.
typedef struct {
    Feed feed;
    Lds *lds;
    Places places[2];
    Pair a, b[BLOCKS / 2]; // the quarter to multiply next, and the blocks
} Wave;

typedef struct {
    int stage;
    bool refills;
} Iteration;

// The fragment that is multiplied first is read last, so that one wait serves both.
INLINE Pair read_pair(const Wave *own, Side side, int stage, int index) {
    Pair pair = {{{{{0}}, 0}}};
    UNROLL
    for (int i = 1; i >= 0; i--)
        read_fragment(&pair.of[i], stage_at(own->lds, stage), side, own->places[side], 0,
                      (2 * index + i) * (side == OF_A ? (int)STRIP_GAP : (int)MATRIX_SIDE));
    return pair;
}

// A strip at a time, as its accumulators mostly share one of gfx1250's banks of registers.
INLINE void multiply_blocks(Accumulators *acc, Wave *own, Iteration iteration, int quarter, int first,
                            int count) {
    keep_order();
    UNROLL
    for (int i = 0; i < 2 * count; i++) {
        const int strip = i / count, block = first + i % count;
        add_product(&acc->of[2 * quarter + strip][block], &own->a.of[strip],
                    &own->b[block / 2].of[block % 2]);
        if (iteration.refills) refill_beside(&own->feed, iteration.stage, quarter, 2 * first + i);
        keep_order();
    }
}

INLINE void iterate(Accumulators *acc, Wave *own, int index, int stage, bool refills) {
    const Iteration iteration = {stage, refills};
    UNROLL
    for (int quarter = 0; quarter < LAST; quarter++) {
        const Pair ahead = read_pair(own, OF_A, stage, quarter + 1);
        multiply_blocks(acc, own, iteration, quarter, 0, BLOCKS / 2);
        if (quarter == LAST - 1) release_stage(&own->feed, stage, index, refills);
        multiply_blocks(acc, own, iteration, quarter, BLOCKS / 2, BLOCKS / 2);
        if (quarter == 0) release_b(&own->feed, stage, refills);
        own->a = ahead;
    }
    acquire_next_stage(&own->feed, refills);
    if (refills) refill_stage(&own->feed, stage, index);
    const Pair ahead = read_pair(own, OF_A, next_stage(stage), 0);
    UNROLL
    for (int block = 0; block < BLOCKS; block += 2) {
        multiply_blocks(acc, own, iteration, LAST, block, 2);
        own->b[block / 2] = read_pair(own, OF_B, next_stage(stage), block / 2);
    }
    own->a = ahead;
}

// Accumulators that fill a whole file of registers must have one to themselves, or the compiler moves
// operands there instead.
INLINE void hold_in_agprs(Accumulators *acc) {
#ifdef HAS_AGPRS
    UNROLL
    for (int i = 0; i < STRIPS * BLOCKS; i++) HOLD_IN_AGPRS(acc->of[i / BLOCKS][i % BLOCKS].value);
#endif
}

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    const int wave = wave_id();
    Wave own = {
        start_feed(steps, lds),
        lds,
        {places_of(steps, OF_A, wave_first_row(wave)), places_of(steps, OF_B, wave_first_column(wave))},
        {{{{{0}}, 0}}},
        {{{{{{0}}, 0}}}}};
    own.a = read_pair(&own, OF_A, 0, 0);
    UNROLL
    for (int i = 0; i < BLOCKS / 2; i++) own.b[i] = read_pair(&own, OF_B, 0, i);
    hold_in_agprs(acc);
    int iteration = 0, stage = 0;
    // With an iteration for each stage in one trip, no address in LDS takes any arithmetic.
    NO_UNROLL
    for (; iteration < steps->count - PREFETCH_DISTANCE - (STAGES - 1); iteration += STAGES) {
        UNROLL
        for (int each = 0; each < STAGES; each++) iterate(acc, &own, iteration + each, nth_stage(each), true);
    }
    hold_in_agprs(acc);
    NO_UNROLL
    for (; iteration + PREFETCH_DISTANCE < steps->count; iteration++, stage = next_stage(stage))
        iterate(acc, &own, iteration, stage, true);
    hold_in_agprs(acc);
    NO_UNROLL
    for (; iteration < steps->count; iteration++, stage = next_stage(stage))
        iterate(acc, &own, iteration, stage, false);
    hold_in_agprs(acc);
    lds_barrier(); // every wave has done with LDS
    return own.feed.flags;
}
