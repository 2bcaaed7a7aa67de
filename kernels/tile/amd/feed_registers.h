// Feeds the main loop through registers, which hold the next step while this one is multiplied.
// With one stage a step takes a second barrier, but leaves a CU that has 64 KB room for another workgroup.
#pragma once

static_assert(STAGES <= 2, "the registers are the deepest stage");

typedef struct {
    Steps steps;
    Piece *stages;
    Piece fetched[LOADS];
} Feed;

enum { PREFETCH_DISTANCE = 2 }; // at a turn's end, the turn whose loads start is this far ahead

// A's registers are refilled before B's are written, so that some loads are always in flight. With one stage
// that would hold up the barrier that all waves wait at, and warpgroups must wait for every load anyway.
#ifdef HAS_WARPGROUPS
enum { REFILLS_A_EARLY = false };
#else
enum { REFILLS_A_EARLY = STAGES == 2 };
#endif

INLINE void fetch_a(Feed *feed, Sources sources) {
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
#ifdef TRANSPOSES_A
        feed->fetched[i] = fetch_runs(&sources, i);
#else
        feed->fetched[i] = piece_or_zeros(sources.a, sources.offset[i]);
#endif
    }
    if (REFILLS_A_EARLY) keep_order();
}

INLINE void fetch_b(Feed *feed, Sources sources) {
    UNROLL
    for (int i = A_LOADS; i < LOADS; i++) feed->fetched[i] = piece_or_zeros(sources.b, sources.offset[i]);
}

INLINE void fetch_step(Feed *feed, Sources sources) {
    fetch_a(feed, sources);
    fetch_b(feed, sources);
}

INLINE void write_a(const Feed *feed, int stage) {
    Piece *first = feed->stages + stage * STAGE_PIECES;
#ifdef TRANSPOSES_A
    write_transposed(first, feed->fetched);
#else
    UNROLL
    for (int i = 0; i < A_LOADS; i++) first[i * THREADS + thread_id()] = feed->fetched[i];
#endif
    if (REFILLS_A_EARLY) keep_order();
}

INLINE void write_b(const Feed *feed, int stage) {
    Piece *first = feed->stages + stage * STAGE_PIECES;
    UNROLL
    for (int i = A_LOADS; i < LOADS; i++) first[i * THREADS + thread_id()] = feed->fetched[i];
#ifdef HAS_WARPGROUPS
    fence_async_proxy(); // before the next loads start, as it would wait for them
#endif
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(Steps steps, Lds *lds) {
    Feed feed = {steps, lds->stages, {{0}}};
    fetch_step(&feed, remainder_sources(steps));
    write_a(&feed, 0);
    write_b(&feed, 0);
    mend_remainder(steps, feed.stages);
    if (steps.count > 1) fetch_step(&feed, sources_at(steps, 1));
    lds_barrier();
    return feed;
}

INLINE void release_stage(Feed *feed, int stage, int iteration, bool refill) {
    if (STAGES == 1) lds_barrier(); // every wave has read the stage
    write_a(feed, next_stage(stage));
    if (refill && REFILLS_A_EARLY) fetch_a(feed, sources_at(feed->steps, iteration + PREFETCH_DISTANCE));
    write_b(feed, next_stage(stage));
    if (!refill) return;
    const Sources sources = sources_at(feed->steps, iteration + PREFETCH_DISTANCE);
    if (!REFILLS_A_EARLY) fetch_a(feed, sources);
    fetch_b(feed, sources);
}

INLINE void acquire_next_stage(Feed *feed, int stage, int iteration, bool refill) {
    lds_barrier(); // every wave has written its part
}
