// What the loader of a resident workgroup does. Its ith load of a panel or of B fills their slot
// i * LOAD_THREADS + thread_id(). A thread has one row's scales.
#pragma once

#include "scaled/ring_stage.h"

enum {
    A_LOADS = PANEL_PIECES / LOAD_THREADS,
    B_LOADS = TILE_N * B_PIECES / LOAD_THREADS,
};

// From a step's start. One with the bit BUFFER_REACH stands for zeros.
typedef struct {
    uint32_t a[A_LOADS], b[B_LOADS], scale, half;
} Offsets;

INLINE int own_a_piece(void) { return thread_id() % STEP_PIECES ^ row_swizzle(thread_id() / STEP_PIECES); }
INLINE int own_b_piece(void) { return thread_id() % B_PIECES ^ b_swizzle(thread_id() / B_PIECES); }

INLINE uint32_t offset_of_scales(const Steps *steps, int place) {
    if (PROMOTES) return offset_if(place < steps->tile.rows, row_bytes(&steps->a.scales, place));
    const TileRow at = row_at(steps, OF_B, place);
    return offset_if(steps->b.scaling == MX_SCALED && at.exists, row_bytes(&steps->b.scales, at.row));
}

INLINE Offsets offsets_of(const Steps *steps) {
    const int thread = thread_afresh();
    Offsets offsets = {.scale = offset_of_scales(steps, thread),
                       .half = offset_of_half(steps->args, steps->tile, thread)};
    UNROLL
    for (int i = 0; i < A_LOADS; i++) {
        const TileRow at = row_at(steps, OF_A, (i * LOAD_THREADS + thread) / STEP_PIECES);
        offsets.a[i] = offset_if(at.exists, piece_offset(&steps->a.codes, at.row, own_a_piece()));
    }
    UNROLL
    for (int i = 0; i < B_LOADS; i++) {
        const TileRow at = row_at(steps, OF_B, (i * LOAD_THREADS + thread) / B_PIECES);
        offsets.b[i] = offset_if(at.exists, piece_offset(&steps->b.codes, at.row, own_b_piece()));
    }
    return offsets;
}

// Nothing past the scales is read.
INLINE void copy_scales(uint32_t *to, const char *first, int bytes, bool exist) {
    copy_start_of_word(to, first - byte_in_word(first), exist ? byte_in_word(first) + bytes : 0);
}

INLINE void copy_mx_scales(const Steps *steps, uint32_t offset, int step, int count, uint32_t *own) {
    const ItemView *scales = &steps->b.scales;
    if (TILE_N < LOAD_THREADS && thread_id() >= TILE_N) return;
    if (scales_share_word(steps)) {
        copy_scales(own, scale_base(scales, step * STEP_SCALES) + offset, count, offset < BUFFER_REACH);
        return;
    }
    NO_UNROLL
    for (int i = 0; i < STEP_SCALES; i++)
        copy_scales(own + i * TILE_N, scale_base(scales, step * STEP_SCALES + i) + offset, 1,
                    offset < BUFFER_REACH && i < count);
}

INLINE void copy_block_scales(const Steps *steps, const Offsets *offsets, int step, uint32_t *own) {
    static_assert(!PROMOTES || TILE_M <= LOAD_THREADS, "a thread has one row");
    if (steps->a.scaling == BLOCK_SCALED && thread_id() < TILE_M)
        copy_start_of_word(own, block_scale_base(&steps->a.scales, step) + offsets->scale,
                           offsets->scale < BUFFER_REACH ? sizeof(float) : 0);
    if (steps->b.scaling == BLOCK_SCALED && thread_id() < 2)
        copy_scales(own + TILE_M, block_scale_base(&steps->b.scales, step) + offsets->half,
                    FORMAT_BITS(steps->b.scale_format) / 8, true);
}

// `piece` is its place in a row that has `row_bytes` in this step.
INLINE void copy_codes(Piece *to, const char *base, uint32_t offset, bool is_tail, int piece, int row_bytes) {
    if (is_tail)
        copy_last_piece(to, base, offset, row_bytes - piece * PIECE_BYTES);
    else
        copy_piece(to, base, offset);
}

INLINE void copy_step(const Steps *steps, const Offsets *offsets, int step, bool is_tail, const Lds *lds) {
    const int step_k = is_tail ? steps->tail_k : (int)STEP_K;
    const char *b = piece_base(&steps->b.codes, step * B_PIECES);
    Piece *own = await_spent_stage(lds) + thread_id();
    UNROLL
    for (int i = 0; i < B_LOADS; i++)
        copy_codes(own + PANELS * PANEL_PIECES + i * LOAD_THREADS, b, offsets->b[i], is_tail, own_b_piece(),
                   step_k * B_BITS / 8);
    uint32_t *scales = lds->ring->scales[lds->stage] + thread_id();
    if (HAS_MX_SCALES)
        copy_mx_scales(steps, offsets->scale, step, (int)((uint32_t)step_k / MX_BLOCK), scales);
    if (PROMOTES) copy_block_scales(steps, offsets, step, scales);
    UNROLL
    for (int panel = 0; panel < PANELS; panel++) {
        const char *a = piece_base(&steps->a.codes, step * A_PIECES + panel * STEP_PIECES);
        UNROLL
        for (int i = 0; i < A_LOADS; i++)
            copy_codes(own + panel * PANEL_PIECES + i * LOAD_THREADS, a, offsets->a[i], is_tail,
                       panel * STEP_PIECES + own_a_piece(), step_k * A_BITS / 8);
    }
}

// An fp16 A is published a few steps late, once each thread has cut its own pieces to one of their parts.
INLINE void load_parts(const Steps *steps, const Offsets *offsets, Lds *lds) {
    enum { LAG = LESSER(RING_STAGES - 2, 2) };
    Lds published = *lds;
    NO_UNROLL
    for (int turn = 0; turn < steps->count + LAG; turn++) {
        if (turn < steps->count) {
            Steps own = *steps;
            if (turn + 1 < steps->count) own.tail_k = STEP_K;
            copy_step(&own, offsets, steps->first + turn, true, lds);
            go_to_next_stage(lds);
        }
        end_copy_batch();
        if (turn < LAG) continue;
        AWAIT_COPY_BATCHES(LAG);
        Piece *own = published.ring->stages[published.stage] + thread_id();
        _Pragma("unroll 2") for (int i = 0; i < PANELS * A_LOADS; i++) own[i * LOAD_THREADS] =
            fp16_parts(own[i * LOAD_THREADS], steps->takes_low_parts);
        show_to_products();
        give_signal(&published.ring->filled[published.stage]);
        go_to_next_stage(&published);
    }
}

INLINE void load_k(const Steps *steps, Lds *lds) {
    const Offsets offsets = offsets_of(steps);
    if (splits_a(steps)) {
        load_parts(steps, &offsets, lds);
        return;
    }
    const bool has_tail = steps->tail_k < STEP_K;
    NO_UNROLL
    for (int step = steps->first; step < steps->first + steps->count - has_tail; step++) {
        copy_step(steps, &offsets, step, false, lds);
        publish_stage(lds);
    }
    if (!has_tail) return;
    copy_step(steps, &offsets, tail_step(steps), true, lds);
    publish_stage(lds);
}
