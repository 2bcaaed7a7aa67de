// The main loop for MFMA and WMMA. One instruction may span a whole step, so a wave holds all of its B for a
// phase of the step and streams A past it a strip at a time. Each block of B is replaced as soon as the last
// strip has used it.
#pragma once

#include "tile/amd/fragments.h"

#include "tile/amd/bypass_lds.h"

enum {
    // Where loads into registers share a counter with copies, a wait before the last strip would cut theirs
    // short.
    TURNS_LATE = B_DIRECT || (PROMOTES && COPIES_PIECES),
    // There they also go ahead of the copies. Elsewhere they go last, as a branch after them would wait for
    // them.
    FETCHES_FIRST = TURNS_LATE && COPIES_PIECES,
    // With a turn for each stage in one trip, no address in LDS takes any arithmetic. That gains little
    // beside widening or promotion, and beside boxes a direct B has no registers to spare for it.
    UNROLLS_STAGES =
        STAGES > 1 && TILE_M == 128 && PRODUCT != WIDENED && !PROMOTES && (COPIES_PIECES || !B_DIRECT),
};

static_assert(STRIPS >= 2, "a stage is released one strip before the next is read");

// What goes from memory straight to registers.
typedef struct {
    Direct direct;
    BlockScales block_scales;
} Fetched;

// What a wave keeps from one turn to the next.
typedef struct {
    const Steps *steps;
    Lds *lds;
    Places places[2];
    Band a, b[BLOCKS]; // the phase's first strip, and its blocks
    uint32_t a_scale[STRIPS];
    Sums unpromoted;
    Factors factors;
    Fetched next;
} Wave;

INLINE void read_strip(Band *band, const Wave *own, int stage, int phase, int strip) {
    read_band(band, stage_at(own->lds, stage), OF_A, own->places[OF_A], phase, strip * STRIP_GAP);
}

INLINE void read_block(Wave *own, int stage, int phase, int block) {
    read_band(&own->b[block], stage_at(own->lds, stage), OF_B, own->places[OF_B], phase, block * MATRIX_SIDE);
}

// Copies now what a load has filled. Left alone, the compiler would copy after the next load, and wait for
// that.
#define TAKE(to, from)                                                                                       \
    do {                                                                                                     \
        (to) = (from);                                                                                       \
        HOLD(to);                                                                                            \
        HOLD(from);                                                                                          \
    } while (0)

INLINE void take_registers(Wave *own, Feed *feed, Fetched *fetched) {
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        UNROLL
        for (int i = 0; i < B_DIRECT * lane_pieces(B_PIECES); i++)
            TAKE(own->b[block].piece[i], fetched->direct.b[block].piece[i]);
        if (FETCHES_B_SCALES) TAKE(own->b[block].scale, fetched->direct.b[block].scale);
    }
    if (B_DIRECT && RECODES && own->steps->b.format == E4M3) {
        UNROLL
        for (int i = 0; i < BLOCKS * SLICES; i++)
            own->b[i / SLICES].piece[i % SLICES] =
                recoded(own->b[i / SLICES].piece[i % SLICES], &feed->marks);
    }
    UNROLL
    for (int strip = 0; strip < FETCHES_A_SCALES * STRIPS; strip++)
        TAKE(own->a_scale[strip], fetched->direct.a_scale[strip]);
    own->factors = factors_of(&fetched->block_scales, own->steps);
}

INLINE void fetch_registers(Wave *own, int step) {
    keep_order();
    fetch_direct(&own->next.direct, own->steps, step);
    fetch_block_scales(&own->next.block_scales, own->steps, step);
    keep_order();
}

// Takes what was fetched for a turn, and starts the same for `next_step`.
INLINE void renew_registers(Wave *own, Feed *feed, int next_step) {
    take_registers(own, feed, &own->next);
    fetch_registers(own, next_step);
}

INLINE void promote_block(TileSums *sums, const Wave *own, int index) {
    promote(sums, &own->unpromoted, &own->factors, index / BLOCKS, index % BLOCKS);
}

// A product is promoted while the next one runs.
INLINE void multiply_block(TileSums *sums, Wave *own, int strip, int block) {
    const int index = strip * BLOCKS + block;
    Band a = own->a;
    if (FETCHES_A_SCALES) a.scale = own->a_scale[strip];
    Sums step = {{0}};
    add_product(PROMOTES ? &step : &sums->of[strip][block], &a, &own->b[block]);
    if (!PROMOTES) return;
    HOLD(step.value); // or the last product is read too soon, and the wave idles until it has ended
    keep_order();
    if (index) promote_block(sums, own, index - 1);
    // Or all of a step's products wait in registers until its end. Holding the newest would cost a no-op.
    if (index >= 2) HOLD(sums->of[(index - 2) / BLOCKS][(index - 2) % BLOCKS].value);
    keep_order();
    own->unpromoted = step;
    if (index == STRIPS * BLOCKS - 1) promote_block(sums, own, index);
}

INLINE void multiply_blocks(TileSums *sums, Wave *own, int strip, int first, int end) {
    keep_order();
    UNROLL
    for (int block = first; block < end; block++) multiply_block(sums, own, strip, block);
#ifndef HAS_SUM_REGISTERS
    // Or the products sink below the feed's branches, and their operands wait in registers.
    UNROLL
    for (int block = first; block < (PRODUCT == WIDENED) * end; block++) HOLD(sums->of[strip][block].value);
#endif
    keep_order();
}

// Multiplies the last strip, if that is still to do, while the first operands of another phase replace its
// own.
INLINE void change_phase(TileSums *sums, Wave *own, bool multiplies, int stage, int phase) {
    Band ahead = {{{0}}, 0};
    read_strip(&ahead, own, stage, phase, 0);
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        if (multiplies) multiply_blocks(sums, own, STRIPS - 1, block, block + 1);
        read_block(own, stage, phase, block);
    }
    own->a = ahead;
}

INLINE void take_turn(TileSums *sums, Wave *own, Feed *feed, int stage, int turn, bool refill) {
    raise_priority();
    UNROLL
    for (int phase = 0; phase < PHASES; phase++) {
        const bool is_last = phase == PHASES - 1;
        UNROLL
        for (int strip = 0; strip < STRIPS - 1; strip++) {
            Band ahead = {{{0}}, 0};
            read_strip(&ahead, own, stage, phase, strip + 1);
            multiply_blocks(sums, own, strip, 0, BLOCKS / 2);
            if (is_last && strip == STRIPS - 2 && !TURNS_LATE) release_stage(feed, stage, turn, refill);
            multiply_blocks(sums, own, strip, BLOCKS / 2, BLOCKS);
            if (is_last && strip == 0) release_b(feed, stage, turn, refill);
            own->a = ahead;
        }
        if (!is_last) change_phase(sums, own, true, stage, phase + 1);
    }
    if (TURNS_LATE) {
        multiply_blocks(sums, own, STRIPS - 1, 0, BLOCKS);
        release_stage(feed, stage, turn, refill);
    }
    lower_priority();
    acquire_next_stage(feed, refill);
    // While turns refill, no load can pass the end, and addresses then advance by additions.
    const int next_step = refill ? own->steps->first + turn + 1 : step_at(own->steps, turn + 2);
    if (FETCHES_FIRST) renew_registers(own, feed, next_step);
    if (refill) refill_stage(feed, stage, turn);
    change_phase(sums, own, !TURNS_LATE, next_stage(stage), 0);
    if (!FETCHES_FIRST) renew_registers(own, feed, next_step);
}

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(TileSums *sums, const Steps *steps, Lds *lds) {
    const int wave = wave_id();
    Wave own = {
        steps,
        lds,
        {places_of(steps, OF_A, wave_first_row(wave)), places_of(steps, OF_B, wave_first_column(wave))},
        {{{0}}, 0},
        {{{{0}}, 0}},
        {0},
        {{0}},
        {{{0}}, {0}},
        {start_direct(steps, wave), start_block_scales(steps, wave)}};
    // The compiler counts a wait for the worse of the ways into the loop. So fetches go ahead of copies here
    // too, or every turn would wait for all of its copies.
    Fetched first = own.next;
    if (FETCHES_FIRST) fetch_registers(&own, step_at(steps, 1));
    Feed feed = start_feed(steps, lds);
    if (FETCHES_FIRST)
        take_registers(&own, &feed, &first);
    else
        renew_registers(&own, &feed, step_at(steps, 1));
    change_phase(sums, &own, false, 0, 0);
    int turn = 0, stage = 0;
    NO_UNROLL
    for (; UNROLLS_STAGES && turn < steps->count - TURNS_AHEAD - (STAGES - 1); turn += STAGES) {
        UNROLL
        for (int each = 0; each < STAGES; each++) take_turn(sums, &own, &feed, each, turn + each, true);
    }
    NO_UNROLL
    for (; turn + TURNS_AHEAD < steps->count; turn++, stage = next_stage(stage))
        take_turn(sums, &own, &feed, stage, turn, true);
    NO_UNROLL
    for (; turn < steps->count; turn++, stage = next_stage(stage))
        take_turn(sums, &own, &feed, stage, turn, false);
    lds_barrier(); // every wave has done with LDS
    return feed.marks;
}
