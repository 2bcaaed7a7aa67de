// What the loader of a resident workgroup does. Its ith load of a panel or of B fills their slot
// i * LOAD_THREADS + thread_id(). A thread has one row's scales.
//
// A loader's wave is alone with its chain of instructions, and that chain bounds the large tiles. So all that
// can be is worked out once for a tile, and a step only adds to addresses.
#pragma once

#include "scaled/ring_stage.h"

enum {
    A_LOADS = PANEL_PIECES / LOAD_THREADS,
    B_LOADS = TILE_N * B_PIECES / LOAD_THREADS,
};

// An address that moves along K.
typedef struct {
    const char *at;
    uint32_t gap; // to the next step's
} Walk;

// A thread's loads in the next step. An offset with the bit BUFFER_REACH stands for zeros.
typedef struct {
    int thread;
    Walk a, b, scale, half;
    uint32_t a_offset[A_LOADS], b_offset[B_LOADS];
    uint32_t has_scale, has_half;
} Loads;

INLINE int own_a_piece(int thread) { return thread % STEP_PIECES ^ row_swizzle(thread / STEP_PIECES); }
INLINE int own_b_piece(int thread) { return thread % B_PIECES ^ b_swizzle(thread / B_PIECES); }

INLINE Walk walk_of_codes(const ItemView *codes, int step, int pieces) {
    const Walk walk = {piece_base(codes, step * pieces), pieces * (uint32_t)codes->run_stride};
    return walk;
}

INLINE Walk walk_of_block_scales(const ItemView *scales, int step, uint32_t offset) {
    const Walk walk = {opaque_address(block_scale_base(scales, step) + offset),
                       (uint32_t)scales->item_stride};
    return walk;
}

// K is split at whole runs of scales, so a tile starts with one.
INLINE Walk walk_of_mx_scales(const ItemView *scales, int step, int row) {
    const Walk walk = {opaque_address(scale_base(scales, step * STEP_SCALES) + row_bytes(scales, row)),
                       scale_offset(scales, 0, STEP_SCALES)};
    return walk;
}

INLINE Loads first_loads(const Steps *steps) {
    // By way of a shuffle, or the compiler asks the hardware for it again in every step.
    const int thread = (int)from_lane((uint32_t)thread_afresh(), (uint32_t)lane_id());
    Loads loads = {thread, walk_of_codes(&steps->a.codes, steps->first, A_PIECES),
                   walk_of_codes(&steps->b.codes, steps->first, B_PIECES)};
    if (HAS_MX_SCALES) {
        const TileRow at = row_at(steps, OF_B, thread);
        loads.scale = walk_of_mx_scales(&steps->b.scales, steps->first, at.row);
        loads.has_scale = opaque_offset(steps->b.scaling == MX_SCALED && at.exists);
    } else if (PROMOTES) {
        loads.scale =
            walk_of_block_scales(&steps->a.scales, steps->first, row_bytes(&steps->a.scales, thread));
        loads.has_scale = opaque_offset(steps->a.scaling == BLOCK_SCALED && thread < steps->tile.rows);
        loads.half = walk_of_block_scales(&steps->b.scales, steps->first,
                                          offset_of_half(steps->args, steps->tile, thread));
        loads.has_half = opaque_offset(steps->b.scaling == BLOCK_SCALED && thread < 2);
    }
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        const TileRow at = row_at(steps, OF_A, (i * LOAD_THREADS + thread) / STEP_PIECES);
        loads.a_offset[i] = offset_if(at.exists, piece_offset(&steps->a.codes, at.row, own_a_piece(thread)));
    }
    UNROLL
    for (int i = 0; i < B_LOADS; i++) {
        const TileRow at = row_at(steps, OF_B, (i * LOAD_THREADS + thread) / B_PIECES);
        loads.b_offset[i] = offset_if(at.exists, piece_offset(&steps->b.codes, at.row, own_b_piece(thread)));
    }
    return loads;
}

INLINE void go_to_next_step(Loads *loads, const Steps *steps) {
    loads->a.at += loads->a.gap;
    loads->b.at += loads->b.gap;
    loads->half.at += loads->half.gap;
    loads->scale.at += loads->scale.gap;
    if (HAS_MX_SCALES && STEP_SCALES < (int)SCALE_RUN) // the halves of a run take turns
        loads->scale.gap = (uint32_t)steps->b.scales.run_stride - loads->scale.gap;
}

// Nothing past the scales is read.
INLINE void copy_scales(uint32_t *to, const char *first, int bytes, bool exist) {
    copy_start_of_word(to, first - byte_in_word(first), exist ? byte_in_word(first) + bytes : 0);
}

INLINE void copy_mx_scales(const Steps *steps, const Loads *loads, bool share_word, int count,
                           uint32_t *own) {
    if (TILE_N < LOAD_THREADS && loads->thread >= TILE_N) return;
    if (share_word && count == SCALE_RUN) {
        copy_start_of_word(own, loads->scale.at, loads->has_scale ? SCALE_RUN : 0);
    } else if (share_word) {
        copy_scales(own, loads->scale.at, count, loads->has_scale);
    } else {
        NO_UNROLL
        for (int i = 0; i < STEP_SCALES; i++)
            copy_scales(own + i * TILE_N, loads->scale.at + i * steps->b.scales.item_stride, 1,
                        loads->has_scale && i < count);
    }
}

INLINE void copy_block_scales(const Steps *steps, const Loads *loads, uint32_t *own) {
    static_assert(!PROMOTES || TILE_M <= LOAD_THREADS, "a thread has one row");
    if (TILE_M == LOAD_THREADS || loads->thread < TILE_M)
        copy_start_of_word(own, loads->scale.at, loads->has_scale ? sizeof(float) : 0);
    if (!loads->has_half) return;
    if (steps->b.scale_format == AS_FP32)
        copy_start_of_word(own + TILE_M, loads->half.at, sizeof(float));
    else
        copy_scales(own + TILE_M, loads->half.at, steps->b.scale_format == E8M0 ? 1 : 2, true);
}

// `piece` is its place in a row that has `row_bytes` in this step.
INLINE void copy_codes(Piece *to, const char *base, uint32_t offset, bool is_tail, int piece, int row_bytes) {
    if (is_tail)
        copy_last_piece(to, base, offset, row_bytes - piece * PIECE_BYTES);
    else
        copy_piece(to, base, offset);
}

// Of `step_k` elements. Unless `is_tail`, that is STEP_K.
INLINE void copy_step(const Steps *steps, Loads *loads, bool share_word, bool is_tail, int step_k,
                      const Lds *lds) {
    Piece *own = await_spent_stage(lds) + loads->thread;
    UNROLL
    for (int i = 0; i < B_LOADS; i++)
        copy_codes(own + PANELS * PANEL_PIECES + i * LOAD_THREADS, loads->b.at, loads->b_offset[i], is_tail,
                   own_b_piece(loads->thread), step_k * B_BITS / 8);
    uint32_t *scales = lds->ring->scales[lds->stage] + loads->thread;
    if (HAS_MX_SCALES) copy_mx_scales(steps, loads, share_word, (int)((uint32_t)step_k / MX_BLOCK), scales);
    if (PROMOTES) copy_block_scales(steps, loads, scales);
    UNROLL
    for (int panel = 0; panel < PANELS; panel++) {
        const char *a = loads->a.at + panel * (loads->a.gap / PANELS);
        UNROLL
        for (int i = 0; i < A_LOADS; i++)
            copy_codes(own + panel * PANEL_PIECES + i * LOAD_THREADS, a, loads->a_offset[i], is_tail,
                       panel * STEP_PIECES + own_a_piece(loads->thread), step_k * A_BITS / 8);
    }
    go_to_next_step(loads, steps);
}

// An fp16 A is published a few steps late, once each thread has cut its own pieces to one of their parts.
INLINE void load_parts(const Steps *steps, Loads *loads, bool share_word, Lds *lds) {
    enum { LAG = LESSER(RING_STAGES - 2, 2) };
    Lds published = *lds;
    NO_UNROLL
    for (int turn = 0; turn < steps->count + LAG; turn++) {
        if (turn < steps->count) {
            copy_step(steps, loads, share_word, true, turn + 1 < steps->count ? (int)STEP_K : steps->tail_k,
                      lds);
            go_to_next_stage(lds);
        }
        end_copy_batch();
        if (turn < LAG) continue;
        AWAIT_COPY_BATCHES(LAG);
        Piece *own = published.ring->stages[published.stage] + loads->thread;
        _Pragma("unroll 2") for (int i = 0; i < PANELS * A_LOADS; i++) own[i * LOAD_THREADS] =
            fp16_parts(own[i * LOAD_THREADS], steps->takes_low_parts);
        show_to_products();
        give_signal(&published.ring->filled[published.stage]);
        go_to_next_stage(&published);
    }
}

INLINE void load_k(const Steps *steps, Lds *lds) {
    Loads loads = first_loads(steps);
    const bool share_word = scales_share_word(steps);
    if (splits_a(steps)) {
        load_parts(steps, &loads, share_word, lds);
        return;
    }
    const bool has_tail = steps->tail_k < STEP_K;
    NO_UNROLL
    for (int left = steps->count - has_tail; left > 0; left--) {
        copy_step(steps, &loads, share_word, false, STEP_K, lds);
        publish_stage(lds);
    }
    if (!has_tail) return;
    copy_step(steps, &loads, share_word, true, steps->tail_k, lds);
    publish_stage(lds);
}
