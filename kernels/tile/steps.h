// The order of a range of K. Its last step may be partial, and goes first so that the main loop has no tail.
#pragma once

typedef struct {
    const Operands *operands;
    int first, count;
    int remainder_k; // elements in the last step
} Steps;

INLINE Steps steps_of(const Operands *operands, int first_k, int end_k) {
    const uint32_t first = (uint32_t)first_k / STEP_ELEMENTS, last = (uint32_t)(end_k - 1) / STEP_ELEMENTS;
    const Steps steps = {operands, (int)first, (int)(last - first + 1), end_k - (int)last * STEP_ELEMENTS};
    return steps;
}

// Turn 0. A piece that K's end cuts is loaded as zeros, since a 16-byte load would read past the row.
INLINE Sources remainder_sources(Steps steps) {
    Sources sources = sources_of(steps.operands, steps.first + steps.count - 1);
    UNROLL
    for (int i = 0; i < LOADS; i++)
        sources.offset[i] |= (piece_of_load(i) + 1) * PIECE_ELEMENTS > steps.remainder_k ? BUFFER_REACH : 0;
    return sources;
}

// Turns from 1 on.
INLINE Sources sources_at(Steps steps, int iteration) {
    return sources_of(steps.operands, steps.first + iteration - 1);
}

// Once the tail is in LDS, writes the elements of the piece that K's end cuts.
INLINE void mend_remainder(Steps steps, Piece *stage) {
    if (!CUTS_PIECES) return;
    const int left = steps.remainder_k - own_piece() * PIECE_ELEMENTS;
    if (left <= 0 || left >= PIECE_ELEMENTS) return;
    const Sources sources = sources_of(steps.operands, steps.first + steps.count - 1);
    UNROLL
    for (int i = 0; i < LOADS; i++)
        if (sources.offset[i] < BUFFER_REACH)
            stage[i * THREADS + thread_id()] =
                gather_piece((const uint16_t *)(base_of(&sources, i) + sources.offset[i]), 1, left);
}
