// A step of an operand on its way to LDS through a thread's registers.
#pragma once

#include "tile/amd/stage.h"
#include "tile/transpose.h"

typedef struct {
    Piece piece[MOST_LOADS];
} Fetched;

// `is_remainder` is a constant.
INLINE void fetch_pieces(Fetched *fetched, const Steps *steps, Side side, Source source, bool is_remainder) {
    const uint32_t mask = is_remainder && !is_transposed(side) ? remainder_mask(steps, side) : 0;
    const int left =
        is_remainder ? steps->remainder_k - loaded_piece(side) * PIECE_ELEMENTS : (int)PIECE_ELEMENTS;
    UNROLL
    for (int i = 0; i < load_count(side); i++) {
        const uint32_t offset = source.offsets.of[i] | mask;
        fetched->piece[i] =
            is_transposed(side)
                ? fetch_runs(source.base, (uint32_t)operand_of(steps, side)->codes.item_stride, offset,
                             left - 2 * i)
                : piece_or_zeros(source.base, offset);
    }
}

INLINE void write_pieces(const Fetched *fetched, Side side, char *stage) {
    Piece *rows = (Piece *)(stage + row_place(side, 0));
    if (is_transposed(side)) {
        write_transposed(rows, side, fetched->piece);
        return;
    }
    UNROLL
    for (int i = 0; i < load_count(side); i++) rows[i * THREADS + thread_id()] = fetched->piece[i];
}
