// What the producer does for scaled operands. Those with tensor maps come by TMA. Otherwise a thread's ith
// load of a panel or of B fills their slot i * LOAD_THREADS + thread_id().
#pragma once

#include "formats/fp16_parts.h"
#include "tile/sm90/scaled/dequantize_a.h"
#include "tile/sm90/scaled/scales.h"

enum {
    A_LOADS = PANEL_PIECES / LOAD_THREADS,
    B_LOADS = TILE_N * B_PIECES / LOAD_THREADS,
};

// What a thread works out once for a tile. An offset with the bit BUFFER_REACH stands for zeros.
typedef struct {
    int thread;
    bool issues_tma; // its wave issues the TMA loads
    ScaleRow scales;
    uint32_t half_offset; // of one of B's two block scales
    uint32_t a_offset[A_LOADS], b_offset[B_LOADS];
} Loads;

INLINE int own_a_piece(int thread) { return thread % STEP_PIECES ^ row_swizzle(thread / STEP_PIECES); }
INLINE int own_b_piece(int thread) { return thread % B_PIECES ^ b_swizzle(thread / B_PIECES); }

INLINE Loads loads_of(const Steps *steps, const TensorMaps *maps) {
    // By way of a shuffle, or the compiler asks the hardware for it again in every step.
    const int thread = (int)(from_lane((uint32_t)thread_afresh(), (uint32_t)lane_id()) % LOAD_THREADS);
    Loads loads = {thread, is_tma_wave(), scale_row_of(steps, thread),
                   PROMOTES ? opaque_offset(offset_of_half(steps->args, steps->tile, thread)) : 0};
    UNROLL
    for (int i = 0; i < A_LOADS && !has_map(maps, MAP_OF_A); i++) {
        const TileRow at = row_at(steps, OF_A, (i * LOAD_THREADS + thread) / STEP_PIECES);
        loads.a_offset[i] = offset_if(at.exists, piece_offset(&steps->a.codes, at.row, own_a_piece(thread)));
    }
    UNROLL
    for (int i = 0; i < B_LOADS && !has_map(maps, MAP_OF_B); i++) {
        const TileRow at = row_at(steps, OF_B, (i * LOAD_THREADS + thread) / B_PIECES);
        loads.b_offset[i] = offset_if(at.exists, piece_offset(&steps->b.codes, at.row, own_b_piece(thread)));
    }
    return loads;
}

// weights_for_tma() explains B's axes.
INLINE void tma_load_weights(const Steps *steps, int step, const Lds *lds) {
    const int column = steps->tile.first_column;
    const bool is_gated = steps->args->out.activation.up_rows;
    const int corner[] = {step * B_PIECES * PIECE_BYTES, is_gated ? 0 : column, 0, is_gated ? column >> 3 : 0,
                          steps->tile.batch};
    tma_load_5d(tma_copy_to(lds, MAP_OF_B, PANELS * PANEL_PIECES), corner);
}

INLINE void issue_tma_loads(const Steps *steps, int step, const Lds *lds) {
    enum { COPY_ROWS = TMA_TOKEN_ROWS(TILE_M), COPIES = TILE_M / COPY_ROWS };
    const int last = COPIES == 1 ? 0 : (int)((uint32_t)(steps->tile.rows - 1) / COPY_ROWS);
    const MapChoice of_last = choose_map(lds, MAP_OF_A, steps->tile.rows - last * COPY_ROWS, COPY_ROWS);
    const bool has_a = has_map(lds->maps, MAP_OF_A), has_b = has_map(lds->maps, MAP_OF_B);
    expect_tma_bytes(lds,
                     has_a * (last * COPY_ROWS + of_last.rows) * A_PIECES * PIECE_BYTES + has_b * B_BYTES);
    if (has_b) tma_load_weights(steps, step, lds);
    UNROLL
    for (int each = 0; each < COPIES * PANELS && has_a; each++) {
        const int panel = each % PANELS, copy = each / PANELS;
        if (copy <= last)
            tma_load_2d(tma_copy_to(lds, copy == last ? of_last.map : MAP_OF_A,
                                    panel * PANEL_PIECES + copy * COPY_ROWS * STEP_PIECES),
                        (step * PANELS + panel) * STEP_PIECES * PIECE_BYTES,
                        steps->tile.first_row + copy * COPY_ROWS);
    }
}

// Of a piece that starts so many `bytes` before its row's end, which only matters if `is_remainder`. A row of
// A ends at a whole piece or is padded by zeros, but one of fp8 weights `may_be_cut`.
INLINE void copy_codes(Piece *to, const char *base, uint32_t offset, bool is_remainder, bool may_be_cut,
                       int bytes) {
    if (!is_remainder || !may_be_cut || bytes <= 0 || bytes >= PIECE_BYTES) {
        cp_async_piece(to, base, is_remainder && bytes <= 0 ? BUFFER_REACH : offset);
        return;
    }
    NO_UNROLL
    for (int i = 0; i < PIECE_BYTES; i++)
        ((uint8_t *)to)[i] = (uint8_t)item_or_zero(base, i < bytes ? offset + i : BUFFER_REACH, 1);
    fence_writes();
}

// `is_remainder` is a constant, and is true if the step may be partial.
INLINE void copy_step(const Steps *steps, const Loads *loads, int iteration, bool is_remainder,
                      const Lds *lds) {
    const int step = steps->first + iteration,
              step_k = iteration + 1 < steps->count ? (int)STEP_K : steps->remainder_k;
    Piece *own = await_spent_stage(lds) + loads->thread;
    if (loads->issues_tma && is_elected()) issue_tma_loads(steps, step, lds);
    if (!has_map(lds->maps, MAP_OF_B)) {
        const char *b = piece_base(&steps->b.codes, step * B_PIECES);
        UNROLL
        for (int i = 0; i < B_LOADS; i++)
            copy_codes(own + PANELS * PANEL_PIECES + i * LOAD_THREADS, b, loads->b_offset[i], is_remainder,
                       PRODUCT == DEQUANTIZED && B_CODEC == FP8,
                       step_k * B_BITS / 8 - own_b_piece(loads->thread) * PIECE_BYTES);
    }
    if (!has_map(lds->maps, MAP_OF_A)) {
        const char *a = opaque_address(steps->a.codes.data + (uint32_t)step * A_PIECES * PIECE_BYTES);
        UNROLL
        for (int each = 0; each < PANELS * A_LOADS; each++) {
            const int piece = each / A_LOADS * STEP_PIECES;
            copy_codes(own + each * LOAD_THREADS, a + piece * PIECE_BYTES, loads->a_offset[each % A_LOADS],
                       is_remainder, false,
                       step_k * A_BITS / 8 - (piece + own_a_piece(loads->thread)) * PIECE_BYTES);
        }
    }
    uint32_t *scales = lds->pipeline->scales[lds->stage];
    if (HAS_MX_SCALES) copy_mx_scales(steps, loads->scales, loads->thread, iteration, scales);
    if (PROMOTES) copy_row_scales(steps, loads->scales, loads->thread, iteration, scales);
    if (PROMOTES && loads->thread < 2 && steps->b.scaling == BLOCK_SCALED)
        copy_half_scale(steps, loads->half_offset, iteration, scales + ROW_SCALE_WORDS + loads->thread);
}

// An fp16 A is published a few steps late, once each thread has cut its own pieces to one of their parts.
INLINE void load_parts(const Steps *steps, const Loads *loads, Lds *lds) {
    enum { LAG = LESSER(PIPELINE_STAGES - 2, 2) };
    Lds published = *lds;
    NO_UNROLL
    for (int iteration = 0; iteration < steps->count + LAG; iteration++) {
        if (iteration < steps->count) {
            copy_step(steps, loads, iteration, true, lds);
            go_to_next_stage(lds);
        }
        commit_copies();
        if (iteration < LAG) continue;
        AWAIT_COPY_GROUPS(LAG);
        Piece *own = published.pipeline->stages[published.stage] + loads->thread;
        _Pragma("unroll 2") for (int i = 0; i < PANELS * A_LOADS; i++) own[i * LOAD_THREADS] =
            fp16_parts(own[i * LOAD_THREADS], steps->takes_low_parts);
        fence_async_proxy();
        arrive(&published.pipeline->filled[published.stage]);
        go_to_next_stage(&published);
    }
}

// B comes by TMA. A thread's runs wait in registers, several steps ahead. `is_e4m3` is a constant.
INLINE void load_and_dequantize(const Steps *steps, const Loads *loads, bool is_e4m3, Lds *lds) {
    enum { AHEAD = STRIPS <= 2 ? 4 : 2 };
    static_assert(!HAS_MX_SCALES || PIECE_STEPS % AHEAD == 0, "scales come with the first of them");
    TokenWalk walk = token_walk_of(steps, loads->thread);
    TokenRun runs[AHEAD][STRIPS] = {{{{0}}}};
    UNROLL
    for (int i = 0; i < AHEAD; i++) fetch_runs(runs[i], steps, &walk);
    NO_UNROLL
    for (int first = 0;; first += AHEAD) {
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            Piece *stage = await_spent_stage(lds);
            Mbarrier *filled = &lds->pipeline->filled[lds->stage];
            if (loads->issues_tma && is_elected()) {
                expect_tma_bytes(lds, B_BYTES);
                tma_load_weights(steps, steps->first + first + i, lds);
            }
            if (!i)
                copy_mx_scales(steps, loads->scales, loads->thread, first, lds->pipeline->scales[lds->stage]);
            if (!i) expect_copies(filled);
            write_runs(steps, &walk, is_e4m3, runs[i], stage);
            fetch_runs(runs[i], steps, &walk);
            const bool is_last = first + i + 1 == steps->count;
            if (is_last) producer_flags(lds, lds->stage)[wave_id()] = any_in_wave(walk.flags);
            arrive(filled);
            go_to_next_stage(lds);
            if (is_last) return;
        }
    }
}

INLINE void load_k(const Steps *steps, Lds *lds) {
    const Loads loads = loads_of(steps, lds->maps);
    if (!loads.issues_tma && !threads_copy(lds->maps)) return;
    if (splits_a(steps)) {
        load_parts(steps, &loads, lds);
        return;
    }
    if (producer_dequantizes(steps)) {
        if (steps->a.format == E4M3)
            load_and_dequantize(steps, &loads, true, lds);
        else
            load_and_dequantize(steps, &loads, false, lds);
        return;
    }
    const int whole_steps = steps->count - (steps->remainder_k < STEP_K);
    NO_UNROLL
    for (int iteration = 0; iteration < whole_steps; iteration++) {
        copy_step(steps, &loads, iteration, false, lds);
        publish_stage(lds);
    }
    if (whole_steps == steps->count) return;
    copy_step(steps, &loads, whole_steps, true, lds);
    publish_stage(lds);
}
