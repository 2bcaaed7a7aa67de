// Loads a transposed 16-bit operand. A thread takes one piece of K for a run of rows, and turns that block
// over in its registers.
#pragma once

#include "tile/operand.h"

static_assert(!(A_LAYOUT & TRANSPOSED) || (int)A_LOADS == TRANSPOSED_RUN,
              "a thread must have one block of A");
static_assert(!(B_LAYOUT & TRANSPOSED) || (int)B_LOADS == TRANSPOSED_RUN,
              "a thread must have one block of B");
static_assert(!((A_LAYOUT | B_LAYOUT) & TRANSPOSED) || !CUTS_PIECES,
              "only K-major operands have pieces to cut");

// The run of rows at one k, and then at the next, which is `k_bytes` on. K has `left` elements from there.
INLINE Piece fetch_runs(const char *base, uint32_t k_bytes, uint32_t offset, int left) {
    const HalfPiece even = half_or_zeros(base, offset | mask_past(0, left)),
                    odd = half_or_zeros(base + k_bytes, offset | mask_past(1, left));
    const Piece runs = {even.x, even.y, odd.x, odd.y};
    return runs;
}

INLINE uint32_t pair_of_row(Piece runs, int word, bool is_high) {
    return pair_of_halves(word_of(runs, word), word_of(runs, 2 + word), is_high);
}

// `rows` is the operand's part of a stage. Every other run starts at its second row, as one row spans only
// half of 64 banks.
INLINE void write_transposed(Piece *rows, Side side, const Piece *runs) {
    UNROLL
    for (int i = 0; i < TRANSPOSED_RUN; i++) {
        const bool is_high = (i + loaded_row(side, 0) / TRANSPOSED_RUN) % 2;
        const Piece piece = {pair_of_row(runs[0], i / 2, is_high), pair_of_row(runs[1], i / 2, is_high),
                             pair_of_row(runs[2], i / 2, is_high), pair_of_row(runs[3], i / 2, is_high)};
        const int row = loaded_row(side, 0) + i / 2 * 2 + is_high;
        rows[row * STEP_PIECES + (loaded_piece(side) ^ row_swizzle(row))] = piece;
    }
}
