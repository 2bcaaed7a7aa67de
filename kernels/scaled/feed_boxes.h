// Feeds the main loop by the tensor data mover. Each wave orders one part of each step, and its edges and
// padding cost no instruction.
#pragma once

enum { TURNS_AHEAD = STAGES, BOXES = 1 + A_SCALES_IN_LDS };

static_assert(WAVES_M * WAVES_N == 4 && STAGES >= 3, "a wave has a part, and keeps a step of it in flight");

typedef struct {
    const Steps *steps;
    const char *codes, *scales; // the part's first row
    char *to;                   // in stage 0
    Box box;
    uint32_t scale_stride;
    int wave;
    uint32_t marks;
} Feed;

INLINE void copy_step(const Feed *feed, int step, int step_k, int stage) {
    if (B_DIRECT && feed->wave >= PARTS) return;
    char *to = feed->to + (uint32_t)(stage * STAGE_BYTES);
    Box box = feed->box;
    box.valid_width = box.width * step_k / STEP_K;
    copy_box_to_lds(to, feed->codes + (uint32_t)(step * box.width), box);
    const Box scales = {STEP_SCALES,        box.height, step_k / MX_BLOCK, box.valid_height,
                        feed->scale_stride, false,      box.multicast};
    if (A_SCALES_IN_LDS)
        copy_box_to_lds(to + PART_SCALES, feed->scales + (uint32_t)(step * STEP_SCALES), scales);
}

// Sources disagree on a box with no rows, so a part past the edge loads the tile's first row, and nothing
// stores its sums.
INLINE Feed feed_of(const Steps *steps, Lds *lds) {
    const int wave = wave_id();
    const bool is_b = wave >= 2;
    const ItemView codes = is_b ? steps->b.codes : steps->a.codes,
                   scales = is_b ? steps->b.scales : steps->a.scales;
    const Activation *activation = &steps->args->activation;
    const int height = (is_b ? TILE_N : TILE_M) / 2, shift = is_b ? activation->row_shift : 0;
    const bool is_up = is_b && activation->up_rows && wave % 2;
    const int place = is_up ? 0 : wave % 2 * height,
              rows = (is_b ? steps->tile.columns : steps->tile.rows) - place;
    const int64_t top = is_up ? activation->up_rows : rows > 0 ? place : 0;
    const Box box = {(is_b ? (int)B_PIECES : (int)A_PIECES) * PIECE_BYTES,
                     height,
                     0,
                     same_in_wave(rows > 0 ? lesser(rows, height) : 1),
                     (uint32_t)codes.row_stride << shift,
                     true,
                     CLUSTER > 1 && is_b ? (1 << CLUSTER) - 1 : 0};
    const Feed feed = {steps,
                       codes.data + top * codes.row_stride,
                       scales.data + top * scales.row_stride,
                       stage_at(lds, 0) + (uint32_t)(wave * PART_BYTES),
                       box,
                       (uint32_t)scales.row_stride << shift,
                       wave,
                       0};
    return feed;
}

// Returns when turn 0 is in stage 0 for all to read.
INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    const Feed feed = feed_of(steps, lds);
    if (CLUSTER > 1) cluster_barrier(feed.wave); // every workgroup has started
    copy_step(&feed, tail_step(steps), steps->tail_k, 0);
    UNROLL
    for (int turn = 1; turn < STAGES; turn++)
        if (turn < steps->count) copy_step(&feed, step_at(steps, turn), STEP_K, turn);
    prefetch_instructions();
    if (steps->count >= STAGES)
        AWAIT_BOXES((STAGES - 1) * BOXES);
    else
        AWAIT_BOXES(0);
    lds_barrier();
    return feed;
}

INLINE void release_b(Feed *feed, int stage, int turn, bool refill) {}
INLINE void refill_beside(Feed *feed, int stage, int turn, int quarter, int product) {}

// Only while every turn refills is the count of boxes in flight known.
INLINE void release_stage(Feed *feed, int stage, int turn, bool refill) {
    if (refill)
        AWAIT_BOXES((STAGES - 2) * BOXES);
    else
        AWAIT_BOXES(0);
    arrive_at_barrier();
}

INLINE void acquire_next_stage(Feed *feed, bool refill) {
    await_barrier(); // every wave has read this stage, and has its part of the next
}

INLINE void refill_stage(Feed *feed, int stage, int turn) {
    if (CLUSTER > 1) cluster_barrier(feed->wave); // and so have the workgroups that share B
    copy_step(feed, feed->steps->first + turn + TURNS_AHEAD - 1, STEP_K, stage);
}
