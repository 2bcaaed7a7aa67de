// Feeds the main loop through registers, which hold the next step while this one is multiplied.
// With one stage a step takes a second barrier, but leaves a CU that has 64 KB room for another workgroup.
#pragma once

static_assert(STAGES <= 2, "the registers are the deepest stage");

typedef struct {
    Steps steps;
    Piece *stages;
    Piece fetched[LOADS];
} Feed;

enum { TURNS_AHEAD = 2 }; // at a turn's end, the turn whose loads start is this far ahead

#ifdef TURNS_A
enum { FIRST_PLAIN_LOAD = A_LOADS };
#else
enum { FIRST_PLAIN_LOAD = 0 };
#endif

INLINE void fetch_step(Feed *feed, Sources sources) {
#ifdef TURNS_A
    UNROLL
    for (int i = 0; i < A_LOADS; i++) feed->fetched[i] = fetch_runs(&sources, i);
#endif
    UNROLL
    for (int i = FIRST_PLAIN_LOAD; i < LOADS; i++)
        feed->fetched[i] = piece_or_zeros(base_of(&sources, i), sources.offset[i]);
}

INLINE void write_stage(const Feed *feed, int stage) {
    Piece *first = feed->stages + stage * STAGE_PIECES;
#ifdef TURNS_A
    write_turned(first, feed->fetched);
#endif
    UNROLL
    for (int i = FIRST_PLAIN_LOAD; i < LOADS; i++) first[i * THREADS + thread_id()] = feed->fetched[i];
#ifdef HAS_WARPGROUPS
    show_to_products(); // before the next loads start, as it would wait for them
#endif
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(Steps steps, Lds *lds) {
    Feed feed = {steps, lds->stages, {{0}}};
    fetch_step(&feed, tail_sources(steps));
    write_stage(&feed, 0);
    mend_tail(steps, feed.stages);
    if (steps.count > 1) fetch_step(&feed, sources_at(steps, 1));
    lds_barrier();
    return feed;
}

INLINE void release_stage(Feed *feed, int stage, int turn, bool refill) {
    if (STAGES == 1) lds_barrier(); // every wave has read the stage
    write_stage(feed, next_stage(stage));
    if (refill) fetch_step(feed, sources_at(feed->steps, turn + TURNS_AHEAD));
}

INLINE void acquire_next_stage(Feed *feed, int stage, int turn, bool refill) {
    lds_barrier(); // every wave has written its part
}
