// The main loop of a resident workgroup, in each of its roles.
#pragma once

INLINE void issue_tma_loads(const Operands *operands, int step, const Lds *lds) {
    const Tile tile = lds->tile;
    const MapChoice a = choose_map(lds, MAP_OF_A, tile.rows, TILE_M),
                    b = choose_map(lds, MAP_OF_B, tile.columns, TILE_N);
    expect_tma_bytes(lds, (a.rows + b.rows) * STEP_PIECES * PIECE_BYTES);
    tma_load_2d(tma_copy_to(lds, b.map, TILE_M * STEP_PIECES), (int)step_bytes(step), tile.first_column);
#ifdef GATHERS_A
    if (a.rows) tma_load_gathered(tma_copy_to(lds, a.map, 0), operands, tile, step);
#else
    tma_load_2d(tma_copy_to(lds, a.map, 0), (int)step_bytes(step), tile.first_row);
#endif
}

// Only a convolution comes here, and its K ends at a whole piece.
INLINE void copy_pieces_of_a(const Operands *operands, int step, int end_k, const Lds *lds) {
    const Sources sources = sources_of(operands, step);
    const uint32_t mask = step * STEP_ELEMENTS + own_piece() * PIECE_ELEMENTS < end_k ? 0 : BUFFER_REACH;
    UNROLL
    for (int i = 0; i < A_LOADS; i++)
        copy_piece(lds->pipeline->stages[lds->stage] + thread_id() + i * LOAD_THREADS, sources.a,
                   sources.offset[i] | mask);
}

INLINE void load_k(const Operands *operands, int first_k, int end_k, Lds *lds) {
    const bool by_tma = is_tma_wave();
    if (!by_tma && !threads_copy(lds->maps)) return;
    NO_UNROLL
    for (int step = (int)((uint32_t)first_k / STEP_ELEMENTS); step * STEP_ELEMENTS < end_k; step++) {
        await_spent_stage(lds);
        if (by_tma && is_elected()) issue_tma_loads(operands, step, lds);
        if (threads_copy(lds->maps)) copy_pieces_of_a(operands, step, end_k, lds);
        publish_stage(lds);
    }
}

INLINE void multiply_k(Accumulators *acc, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const int count = (int)((uint32_t)(end_k - first_k + STEP_ELEMENTS - 1) / STEP_ELEMENTS);
    if (lds->loads) {
        load_k(operands, first_k, end_k, lds);
        return;
    }
    WITH_STRIPS_FOR(acc->rows, multiply_stages, (Format)TYPE, acc, count, lds);
}
