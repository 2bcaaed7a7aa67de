// The main loop of a resident workgroup, in each of its roles.
#pragma once

INLINE void copy_boxes(const Operands *operands, int step, const Lds *lds) {
    const Tile tile = lds->tile;
    const BoxChoice a = choose_box(lds, BOXES_OF_A, tile.rows, TILE_M),
                    b = choose_box(lds, BOXES_OF_B, tile.columns, TILE_N);
    announce_boxes(lds, (a.rows + b.rows) * STEP_PIECES * PIECE_BYTES);
    copy_box_of_rows(box_to(lds, b.map, TILE_M * STEP_PIECES), (int)step_bytes(step), tile.first_column);
#ifdef GATHERS_A
    if (a.rows) copy_gathered_box(box_to(lds, a.map, 0), operands, tile, step);
#else
    copy_box_of_rows(box_to(lds, a.map, 0), (int)step_bytes(step), tile.first_row);
#endif
}

// Only a convolution comes here, and its K ends at a whole piece.
INLINE void copy_pieces_of_a(const Operands *operands, int step, int end_k, const Lds *lds) {
    const Sources sources = sources_of(operands, step);
    const uint32_t mask = step * STEP_ELEMENTS + own_piece() * PIECE_ELEMENTS < end_k ? 0 : BUFFER_REACH;
    UNROLL
    for (int i = 0; i < A_LOADS; i++)
        copy_piece(lds->ring->stages[lds->stage] + thread_id() + i * LOAD_THREADS, sources.a,
                   sources.offset[i] | mask);
}

INLINE void load_k(const Operands *operands, int first_k, int end_k, Lds *lds) {
    const bool boxes = is_boxing_wave();
    if (!boxes && !threads_copy(lds->maps)) return;
    NO_UNROLL
    for (int step = (int)((uint32_t)first_k / STEP_ELEMENTS); step * STEP_ELEMENTS < end_k; step++) {
        await_spent_stage(lds);
        if (boxes && is_elected()) copy_boxes(operands, step, lds);
        if (threads_copy(lds->maps)) copy_pieces_of_a(operands, step, end_k, lds);
        publish_stage(lds);
    }
}

INLINE void multiply_k(TileSums *sums, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const int count = (int)((uint32_t)(end_k - first_k + STEP_ELEMENTS - 1) / STEP_ELEMENTS);
    if (lds->loads) {
        load_k(operands, first_k, end_k, lds);
        return;
    }
    WITH_STRIPS_FOR(sums->rows, multiply_stages, (Format)TYPE, sums, count, lds);
}
