// The main loop for 16-bit operands with no scales, in each role.
#pragma once

#include "tile/operand.h"
#include "tile/sm90/multiply.h"

#if A_LAYOUT == GATHERED
INLINE void tma_load_gathered(TmaCopy copy, const Steps *steps, int step); // the operation's
#endif

INLINE void issue_tma_loads(const Steps *steps, int step, const Lds *lds) {
    const Tile tile = steps->tile;
    const int byte = step * STEP_PIECES * PIECE_BYTES;
    const MapChoice a = choose_map(lds, MAP_OF_A, tile.rows, TILE_M),
                    b = choose_map(lds, MAP_OF_B, tile.columns, TILE_N);
    expect_tma_bytes(lds, (a.rows + b.rows) * STEP_PIECES * PIECE_BYTES);
    tma_load_2d(tma_copy_to(lds, b.map, TILE_M * STEP_PIECES), byte, tile.first_column);
#if A_LAYOUT == GATHERED
    if (a.rows) tma_load_gathered(tma_copy_to(lds, a.map, 0), steps, step);
#else
    tma_load_2d(tma_copy_to(lds, a.map, 0), byte, tile.first_row);
#endif
}

// Only a gathered A comes here, and its K ends at a whole piece.
INLINE void copy_pieces_of_a(const Steps *steps, int step, const Lds *lds) {
    const Offsets none = {{0}};
    const Source source = source_at(steps, OF_A, &none, step);
    const uint32_t mask = mask_past(step * STEP_K + loaded_piece(OF_A) * PIECE_ELEMENTS, steps->tile.end_k);
    UNROLL
    for (int i = 0; i < A_LOADS; i++)
        cp_async_piece(lds->pipeline->stages[lds->stage] + thread_id() + i * LOAD_THREADS, source.base,
                       source.offsets.of[i] | mask);
}

INLINE void load_k(const Steps *steps, Lds *lds) {
    const bool issues_tma = is_tma_wave();
    if (!issues_tma && !threads_copy(lds->maps)) return;
    NO_UNROLL
    for (int step = steps->first; step * STEP_K < steps->tile.end_k; step++) {
        await_spent_stage(lds);
        if (issues_tma && is_elected()) issue_tma_loads(steps, step, lds);
        if (threads_copy(lds->maps)) copy_pieces_of_a(steps, step, lds);
        publish_stage(lds);
    }
}

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    if (lds->is_producer) {
        load_k(steps, lds);
        return 0;
    }
    WITH_STRIPS_FOR(steps->tile.rows, multiply_stages, (Format)TYPE, acc, steps->count, lds);
    return 0;
}
