// The usual main loop for scaled operands. One instruction may span a whole step, so a wave holds all of its
// B for a phase of the step and streams A past it a strip at a time. Each block of B is replaced as soon as
// the last strip has used it.
#pragma once

#include "tile/amd/bypass_lds.h"
#include "tile/amd/feed.h"
#include "tile/amd/fragments.h"

#if GROUP_K
#include "tile/amd/group_scales.h"
#else
#include "tile/amd/block_scales.h"
#endif

enum {
    // Where loads into registers share a counter with copies, acquiring the next stage before the last strip
    // would wait for those loads too soon.
    ACQUIRES_LATE = B_DIRECT || (PROMOTES && COPIES_TO_LDS),
    // There they also start ahead of the copies. Elsewhere they start last, as a branch after them would wait
    // for them.
    FETCHES_FIRST = ACQUIRES_LATE && COPIES_TO_LDS,
    // With an iteration for each stage in one trip, no address in LDS takes any arithmetic. That gains little
    // beside dequantising or promotion, and with the TDM a direct B has no registers to spare for it.
    UNROLLS_STAGES = STAGES > 1 && (TILE_M >= 128 || PRODUCT == NATIVE_INT8) && !IS_HUGE_TILE &&
                     PRODUCT != DEQUANTIZED && !PROMOTES && (COPIES_TO_LDS || !B_DIRECT),
};

static_assert(STRIPS >= 2, "a stage is released one strip before the next is read");

// What goes from memory straight to registers.
typedef struct {
    Direct direct;
    BlockScales block_scales;
} Bypassed;

// What a wave keeps from one iteration to the next.
typedef struct {
    const Steps *steps;
    Lds *lds;
    Places places[2];
    StepFragment a, b[BLOCKS]; // the phase's first strip, and its blocks
    uint32_t a_scale[STRIPS];
    Accumulator unpromoted;
    StepScales step_scales;
    Bypassed next;
} Wave;

INLINE void read_strip(StepFragment *fragment, const Wave *own, int stage, int phase, int strip) {
    read_fragment(fragment, stage_at(own->lds, stage), OF_A, own->places[OF_A], phase, strip * STRIP_GAP);
}

INLINE void read_block(Wave *own, int stage, int phase, int block) {
    read_fragment(&own->b[block], stage_at(own->lds, stage), OF_B, own->places[OF_B], phase,
                  block * MATRIX_SIDE);
}

// Moves now what a load has filled. Left alone, the compiler would move it after the next load into the same
// register had started, and wait for that.
#define TAKE(to, from)                                                                                       \
    do {                                                                                                     \
        (to) = (from);                                                                                       \
        HOLD(to);                                                                                            \
        HOLD(from);                                                                                          \
    } while (0)

INLINE void take_registers(Wave *own, Feed *feed, Bypassed *fetched) {
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        UNROLL
        for (int i = 0; i < B_DIRECT * lane_pieces(B_PIECES); i++)
            TAKE(own->b[block].piece[i], fetched->direct.b[block].piece[i]);
        if (FETCHES_B_SCALES) TAKE(own->b[block].scale, fetched->direct.b[block].scale);
    }
    UNROLL
    for (int i = 0; i < B_DIRECT * BLOCKS * lane_pieces(B_PIECES); i++) {
        Piece *piece = &own->b[i % BLOCKS].piece[i / BLOCKS];
        *piece = as_slice_piece(*piece);
    }
    if (B_DIRECT && is_recoded(&own->steps->b)) {
        UNROLL
        for (int i = 0; i < BLOCKS * SLICES; i++)
            own->b[i / SLICES].piece[i % SLICES] =
                recoded(own->b[i / SLICES].piece[i % SLICES], &feed->flags);
    }
    UNROLL
    for (int strip = 0; strip < FETCHES_A_SCALES * STRIPS; strip++)
        TAKE(own->a_scale[strip], fetched->direct.a_scale[strip]);
    own->step_scales = step_scales_of(&fetched->block_scales, own->steps);
}

INLINE void fetch_registers(Wave *own, int step) {
    keep_order();
    fetch_direct(&own->next.direct, own->steps, step);
    fetch_block_scales(&own->next.block_scales, own->steps, step);
    keep_order();
}

// Takes what was fetched for an iteration, and starts the same for `next_step`.
INLINE void renew_registers(Wave *own, Feed *feed, int next_step) {
    take_registers(own, feed, &own->next);
    fetch_registers(own, next_step);
}

INLINE void promote_block(Accumulators *acc, const Wave *own, int index) {
    promote(acc, &own->unpromoted, &own->step_scales, index / BLOCKS, index % BLOCKS);
}

// A product is promoted while the next one runs.
INLINE void multiply_block(Accumulators *acc, Wave *own, int strip, int block) {
    const int index = strip * BLOCKS + block;
    StepFragment a = own->a;
    if (FETCHES_A_SCALES) a.scale = own->a_scale[strip];
    Accumulator step = {{0}};
    add_product(PROMOTES ? &step : &acc->of[strip][block], &a, &own->b[block]);
    if (!PROMOTES) return;
    HOLD(step.value); // or the last product is read too soon, and the wave idles until it has ended
    keep_order();
    if (index) promote_block(acc, own, index - 1);
    // Or all of a step's products wait in registers until its end. Holding the newest would cost a no-op.
    if (index >= 2) HOLD(acc->of[(index - 2) / BLOCKS][(index - 2) % BLOCKS].value);
    keep_order();
    own->unpromoted = step;
    if (index == STRIPS * BLOCKS - 1) promote_block(acc, own, index);
}

INLINE void multiply_blocks(Accumulators *acc, Wave *own, int strip, int first, int end) {
    keep_order();
    UNROLL
    for (int block = first; block < end; block++) multiply_block(acc, own, strip, block);
#ifndef HAS_AGPRS
    // Or the products sink below the feed's branches, and their operands wait in registers.
    UNROLL
    for (int block = first; block < (PRODUCT == DEQUANTIZED) * end; block++)
        HOLD(acc->of[strip][block].value);
#endif
    keep_order();
}

// Multiplies the last strip, if that is still to do, while the first operands of another phase replace its
// own.
INLINE void change_phase(Accumulators *acc, Wave *own, bool multiplies, int stage, int phase) {
    StepFragment ahead = {{{0}}, 0};
    read_strip(&ahead, own, stage, phase, 0);
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        if (multiplies) multiply_blocks(acc, own, STRIPS - 1, block, block + 1);
        read_block(own, stage, phase, block);
    }
    own->a = ahead;
}

INLINE void iterate(Accumulators *acc, Wave *own, Feed *feed, int stage, int iteration, bool refills) {
    raise_priority();
    UNROLL
    for (int phase = 0; phase < PHASES; phase++) {
        const bool is_last = phase == PHASES - 1;
        UNROLL
        for (int strip = 0; strip < STRIPS - 1; strip++) {
            StepFragment ahead = {{{0}}, 0};
            read_strip(&ahead, own, stage, phase, strip + 1);
            multiply_blocks(acc, own, strip, 0, BLOCKS / 2);
            if (is_last && strip == STRIPS - 2 && !ACQUIRES_LATE)
                release_stage(feed, stage, iteration, refills);
            multiply_blocks(acc, own, strip, BLOCKS / 2, BLOCKS);
            if (is_last && strip == 0) release_b(feed, stage, refills);
            own->a = ahead;
        }
        if (is_last) continue;
        change_phase(acc, own, true, stage, phase + 1);
        enter_phase(&own->step_scales, phase + 1);
    }
    if (ACQUIRES_LATE) {
        multiply_blocks(acc, own, STRIPS - 1, 0, BLOCKS);
        release_stage(feed, stage, iteration, refills);
    }
    lower_priority();
    acquire_next_stage(feed, refills);
    // While iterations refill, no load can pass the end, and addresses then advance by additions.
    const int next_step =
        refills ? step_at(own->steps, iteration + 2) : bounded_step_at(own->steps, iteration + 2);
    if (FETCHES_FIRST) renew_registers(own, feed, next_step);
    if (refills) refill_stage(feed, stage, iteration);
    change_phase(acc, own, !ACQUIRES_LATE, next_stage(stage), 0);
    if (!FETCHES_FIRST) renew_registers(own, feed, next_step);
}

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    const int wave = wave_id();
    const StepScales no_scales = {0};
    Wave own = {
        steps,
        lds,
        {places_of(steps, OF_A, wave_first_row(wave)), places_of(steps, OF_B, wave_first_column(wave))},
        {{{0}}, 0},
        {{{{0}}, 0}},
        {0},
        {{0}},
        no_scales,
        {start_direct(steps, wave), start_block_scales(steps, wave)}};
    // The compiler counts a wait for the worse of the ways into the loop. So fetches go ahead of copies here
    // too, or every iteration would wait for all of its copies.
    Bypassed first = own.next;
    if (FETCHES_FIRST) fetch_registers(&own, bounded_step_at(steps, 1));
    Feed feed = start_feed(steps, lds);
    if (FETCHES_FIRST)
        take_registers(&own, &feed, &first);
    else
        renew_registers(&own, &feed, bounded_step_at(steps, 1));
    change_phase(acc, &own, false, 0, 0);
    int iteration = 0, stage = 0;
    NO_UNROLL
    for (; UNROLLS_STAGES && iteration < steps->count - PREFETCH_DISTANCE - (STAGES - 1);
         iteration += STAGES) {
        UNROLL
        for (int each = 0; each < STAGES; each++)
            iterate(acc, &own, &feed, nth_stage(each), iteration + each, true);
    }
    NO_UNROLL
    for (; iteration + PREFETCH_DISTANCE < steps->count; iteration++) {
        iterate(acc, &own, &feed, stage, iteration, true);
        stage = next_stage(stage);
        if (FEEDS_BY_TDM) HOLD_SCALAR(stage); // or the compiler works the next stage out twice
    }
    NO_UNROLL
    for (; iteration < steps->count; iteration++, stage = next_stage(stage))
        iterate(acc, &own, &feed, stage, iteration, false);
    lds_barrier(); // every wave has done with LDS
    return feed.flags;
}
