// Feeds the main loop by copies from memory straight to LDS. A stage is refilled as soon as it has been read.
#pragma once

static_assert(STAGES >= 2, "one stage is read while another fills");

typedef struct {
    Steps steps;
    Piece *stages;
    int wave;
} Feed;

enum { TURNS_AHEAD = STAGES }; // at a turn's end, the turn whose loads start is this far ahead

// Zeros count only in the tail and in A's padding. Elsewhere a mask is for a row past the edge.
INLINE void copy_load(Piece *first, const Sources *sources, int i, bool is_tail) {
    if (is_tail || (PADS_A && i < A_LOADS))
        copy_to_lds(first + i * THREADS, base_of(sources, i), sources->offset[i]);
    else
        copy_row_to_lds(first + i * THREADS, base_of(sources, i), sources->offset[i]);
}

INLINE void copy_step(const Feed *feed, Sources sources, int stage, bool is_tail) {
    Piece *first = feed->stages + stage * STAGE_PIECES + feed->wave * WAVE_SIZE;
    UNROLL
    for (int i = 0; i < LOADS; i++) copy_load(first, &sources, i, is_tail);
    end_copy_batch();
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(Steps steps, Lds *lds) {
    const Feed feed = {steps, lds->stages, wave_id()};
    copy_step(&feed, tail_sources(steps), 0, true);
    UNROLL
    for (int turn = 1; turn < STAGES; turn++)
        if (turn < steps.count) copy_step(&feed, sources_at(steps, turn), turn, false);
    if (steps.count >= STAGES)
        AWAIT_COPIES(STAGES - 1, LOADS);
    else
        AWAIT_COPIES(0, LOADS);
    mend_tail(steps, feed.stages);
    copy_barrier();
    return feed;
}

// `is_full` says that no turn has gone without its loads, so that the count of those in flight is known.
INLINE void await_next_stage(bool is_full) {
    if (is_full)
        AWAIT_COPIES(STAGES - 2, LOADS);
    else
        AWAIT_COPIES(0, LOADS);
}

INLINE void release_stage(Feed *feed, int stage, int turn, bool refill) {}

INLINE void acquire_next_stage(Feed *feed, int stage, int turn, bool refill) {
    await_next_stage(refill);
    copy_barrier(); // every wave has read this stage, and has its part of the next
    if (refill) copy_step(feed, sources_at(feed->steps, turn + TURNS_AHEAD), stage, false);
}
