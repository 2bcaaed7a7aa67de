// The feed by gfx1250's tensor data mover (TDM). Each wave orders one part of each step, and edges and
// padding cost it no instruction.
#pragma once

#include "tile/amd/stage.h"

enum { PREFETCH_DISTANCE = STAGES, STEP_LOADS = 1 + A_SCALES_IN_LDS };

static_assert(WAVES_M * WAVES_N == 4 && STAGES >= 3, "a wave has a part, and keeps a step of it in flight");

// A part's codes or scales.
typedef struct {
    const char *next; // the step to copy
    TdmShape shape;
} TdmSource;

typedef struct {
    const Steps *steps;
    TdmSource codes, scales;
    char *to; // in stage 0
    int wave;
    bool in_groups;
    uint32_t flags;
} Feed;

INLINE void copy_source(char *to, TdmSource source, int steps_on, int step_k) {
    source.shape.valid_width = source.shape.width * step_k / STEP_K;
    tdm_load(to, source.next + (uint32_t)(steps_on * source.shape.width), source.shape);
}

INLINE void copy_step(const Feed *feed, int steps_on, int step_k, int stage) {
    if (B_DIRECT && feed->wave >= PARTS) return;
    char *to = feed->to + (uint32_t)stage;
    const int valid_k = feed->in_groups ? (int)STEP_K : step_k; // preshuffling pads with zeros
    copy_source(to, feed->codes, steps_on, valid_k);
    if (A_SCALES_IN_LDS) copy_source(to + PART_SCALES, feed->scales, steps_on, valid_k);
}

INLINE void advance(TdmSource *source, int steps) {
    source->next += (uint32_t)(steps * source->shape.width);
    HOLD_SCALAR(source->next); // or the compiler keeps a second sum for each stage
}

INLINE void copy_next_step(Feed *feed, int stage) {
    copy_step(feed, 0, STEP_K, stage);
    advance(&feed->codes, 1);
    if (A_SCALES_IN_LDS) advance(&feed->scales, 1);
}

// Which of an operand's rows a wave loads: every (1 << shift)th from `top` on.
typedef struct {
    int top, shift, height, rows;
    bool in_groups;
    int multicast;
} Part;

// AMD's documents disagree on a load with no rows, so a part past the edge loads the tile's first row, and
// nothing stores its sums.
INLINE Part part_of(const Steps *steps, int wave) {
    const Activation *activation = &steps->args->out.activation;
    const bool is_b = wave >= 2, is_up = is_b && activation->up_rows && wave % 2;
    const int height = (is_b ? TILE_N : TILE_M) / 2, place = is_up ? 0 : wave % 2 * height;
    const int rows = (is_b ? steps->tile.columns : steps->tile.rows) - place;
    const int top = rows > 0 ? place : 0;
    const Part part = {is_up ? activation->up_rows : top,
                       is_b ? activation->row_shift : 0,
                       height,
                       same_in_wave(rows > 0 ? lesser(rows, height) : 1),
                       is_b && !B_DIRECT && is_preshuffled(&steps->b),
                       CLUSTER > 1 && is_b ? (1 << CLUSTER) - 1 : 0};
    return part;
}

// `width` is a row's bytes in a step. To the TDM, a preshuffle group is one row.
INLINE TdmSource source_of(Part part, ItemView view, int width, bool pads) {
    const int merged_log2 = part.in_groups ? __builtin_ctz(SHUFFLE_ROWS) : 0;
    const TdmShape shape = {width << merged_log2,
                            part.height >> merged_log2,
                            0,
                            ((part.rows - 1) >> merged_log2) + 1,
                            part.in_groups ? (uint32_t)view.group_stride
                                           : (uint32_t)view.row_stride << part.shift,
                            part.in_groups ? (int)GROUP_RUN : width,
                            pads * (part.in_groups ? (int)GROUP_RUN_PADDING : (int)PIECE_BYTES),
                            part.multicast};
    const TdmSource source = {item_at(&view, part.top, 0), shape};
    return source;
}

// By value, as a choice between two addresses would put both in scratch memory.
INLINE ItemView either(bool is_first, ItemView first, ItemView second) { return is_first ? first : second; }

INLINE Feed feed_of(const Steps *steps, Lds *lds) {
    const int wave = wave_id();
    const bool is_b = wave >= 2;
    const Part part = part_of(steps, wave);
    const int width = (is_b ? (int)B_PIECES : (int)A_PIECES) * PIECE_BYTES;
    const ItemView codes = either(is_b, steps->b.codes, steps->a.codes),
                   scales = either(is_b, steps->b.scales, steps->a.scales);
    const Feed feed = {steps,
                       source_of(part, codes, width, true),
                       source_of(part, scales, STEP_SCALES, false),
                       stage_at(lds, 0) + (uint32_t)(wave * PART_BYTES),
                       wave,
                       part.in_groups,
                       0};
    return feed;
}

INLINE Feed start_feed(const Steps *steps, Lds *lds) {
    Feed feed = feed_of(steps, lds);
    if (CLUSTER > 1) cluster_barrier(feed.wave); // every workgroup has started
    copy_step(&feed, remainder_step(steps), steps->remainder_k, 0);
    advance(&feed.codes, steps->first);
    if (A_SCALES_IN_LDS) advance(&feed.scales, steps->first);
    UNROLL
    for (int iteration = 1; iteration < STAGES; iteration++)
        if (iteration < steps->count) copy_next_step(&feed, nth_stage(iteration));
    prefetch_instructions();
    if (steps->count >= STAGES)
        AWAIT_TDM_LOADS((STAGES - 1) * STEP_LOADS);
    else
        AWAIT_TDM_LOADS(0);
    lds_barrier();
    return feed;
}

INLINE void release_b(Feed *feed, int stage, bool refills) {}
INLINE void refill_beside(Feed *feed, int stage, int quarter, int product) {}

// The barrier is split, so that the loop can multiply between its halves. Only while every iteration refills
// is the count of loads in flight known.
INLINE void release_stage(Feed *feed, int stage, int iteration, bool refills) {
    if (refills)
        AWAIT_TDM_LOADS((STAGES - 2) * STEP_LOADS);
    else
        AWAIT_TDM_LOADS(0);
    arrive_at_barrier();
}

INLINE void acquire_next_stage(Feed *feed, bool refills) {
    await_barrier(); // every wave has read this stage, and has its part of the next
}

INLINE void refill_stage(Feed *feed, int stage, int iteration) {
    if (CLUSTER > 1) cluster_barrier(feed->wave); // the workgroups that share B have read it too
    copy_next_step(feed, stage);
}
