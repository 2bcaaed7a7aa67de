// The main loop of a resident workgroup, in each of its roles.
#pragma once

INLINE void load_k(const Operands *operands, int first_k, int end_k, Lds *lds) {
    const int whole_steps = (int)((uint32_t)end_k / STEP_ELEMENTS),
              rest = end_k - whole_steps * STEP_ELEMENTS;
    NO_UNROLL
    for (int step = (int)((uint32_t)first_k / STEP_ELEMENTS); step < whole_steps; step++) {
        const Sources sources = sources_of(operands, step);
        Piece *own = await_spent_stage(lds) + thread_id();
        UNROLL
        for (int i = 0; i < LOADS; i++)
            copy_piece(own + i * LOAD_THREADS, base_of(&sources, i), sources.offset[i]);
        publish_stage(lds);
    }
    if (!rest) return;
    const Sources sources = sources_of(operands, whole_steps);
    Piece *own = await_spent_stage(lds) + thread_id();
    UNROLL
    for (int i = 0; i < LOADS; i++)
        copy_last_piece(own + i * LOAD_THREADS, base_of(&sources, i), sources.offset[i],
                        2 * rest - (int)own_piece_bytes());
    publish_stage(lds);
}

INLINE void multiply_k(TileSums *sums, const Operands *operands, int first_k, int end_k, Lds *lds) {
    const int count = (int)((uint32_t)(end_k - first_k + STEP_ELEMENTS - 1) / STEP_ELEMENTS);
    if (lds->loads) {
        load_k(operands, first_k, end_k, lds);
        return;
    }
    WITH_STRIPS_FOR(sums->rows, multiply_stages, (Format)TYPE, sums, count, lds);
}
