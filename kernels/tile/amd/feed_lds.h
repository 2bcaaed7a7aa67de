// Feeds the main loop by copies from memory straight to LDS. A stage is refilled as soon as it has been read.
#pragma once

static_assert(STAGES >= 2, "one stage is read while another fills");

// The loop then calls copy_load() between its products. Where a copy's place needs a vector register, each
// of those calls would also switch register banks twice.
#ifdef HAS_SCALAR_COPY_PLACE
#define SPREADS_REFILL
// With two stages, a wait for the next is a wait for every copy unless the refill has started. So there it
// starts first, at the price of a second barrier.
enum { REFILLS_FIRST = STAGES == 2 };
#else
enum { REFILLS_FIRST = false };
#endif

enum { PREFETCH_DISTANCE = STAGES }; // at a turn's end, the turn whose loads start is this far ahead

// Unless it is a padded A, an operand is a plain matrix: a step moves its base on, and leaves its offsets.
typedef struct {
    Steps steps;
    Piece *stages;
    int wave;
    Cursor a, b; // at the turn that is copied next
    uint32_t offset[LOADS];
} Feed;

INLINE Feed feed_of(Steps steps, Lds *lds) {
    const Sources sources = sources_at(steps, 1);
    Feed feed = {steps, lds->stages, wave_id(), cursor_at(sources.a), cursor_at(sources.b), {0}};
    UNROLL
    for (int i = 0; i < LOADS; i++) feed.offset[i] = row_copy_offset(sources.offset[i]);
    return feed;
}

INLINE Piece *first_of_load(const Feed *feed, int stage, int i) {
    return feed->stages + stage * STAGE_PIECES + feed->wave * WAVE_SIZE + i * THREADS;
}

INLINE void copy_remainder(const Feed *feed) {
    const Sources sources = remainder_sources(feed->steps);
    UNROLL
    for (int i = 0; i < LOADS; i++)
        copy_to_lds(first_of_load(feed, 0, i), base_of(&sources, i), sources.offset[i]);
}

// For the turns from 1 on, and each operand's loads, in order. Only A's padding needs zeros there.
INLINE void copy_load(Feed *feed, const Sources *sources, int stage, int i) {
    if (PADS_A && i < A_LOADS) {
        copy_to_lds(first_of_load(feed, stage, i), sources->a, sources->offset[i]);
        return;
    }
    Cursor *cursor = i < A_LOADS ? &feed->a : &feed->b;
    copy_row_at_cursor(first_of_load(feed, stage, i), *cursor, &feed->offset[i]);
    if (i == A_LOADS - 1 || i == LOADS - 1) advance_cursor(cursor, step_bytes(1));
}

INLINE void copy_step(Feed *feed, int iteration, int stage) {
    const Sources sources = sources_at(feed->steps, iteration);
    UNROLL
    for (int i = 0; i < LOADS; i++) copy_load(feed, &sources, stage, i);
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(Steps steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    copy_remainder(&feed);
    UNROLL
    for (int iteration = 1; iteration < STAGES; iteration++)
        if (iteration < steps.count) copy_step(&feed, iteration, iteration);
    if (steps.count >= STAGES)
        AWAIT_COPIES(STAGES - 1, LOADS);
    else
        AWAIT_COPIES(0, LOADS);
    mend_remainder(steps, feed.stages);
    copy_barrier();
    return feed;
}

INLINE void release_stage(Feed *feed, int stage, int iteration, bool refill) {
    if (REFILLS_FIRST && refill) copy_barrier(); // no wave needs this stage any more
}

// Only while every turn refills is the count of copies in flight known.
INLINE void acquire_next_stage(Feed *feed, int stage, int iteration, bool refill) {
    if (!refill)
        AWAIT_COPIES(0, LOADS);
    else if (REFILLS_FIRST)
        AWAIT_COPIES(1, LOADS);
    else
        AWAIT_COPIES(STAGES - 2, LOADS);
    copy_barrier(); // every wave has read this stage, and has its part of the next
#ifndef SPREADS_REFILL
    if (refill) copy_step(feed, iteration + PREFETCH_DISTANCE, stage);
#endif
}
