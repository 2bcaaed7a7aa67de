// For an A whose neighbours in memory are rows, and not elements of K. A thread loads one piece of K for a
// run of rows, and turns it over in its registers. Its ith load is the run at two neighbouring k.
#pragma once

// Four lanes take four pieces, so that a wave's loads cover whole lines and its writes to LDS all banks.
enum { NEAR_PIECES = 4, RUN_THREADS = TILE_M / TRANSPOSED_RUN * NEAR_PIECES };

static_assert(A_LOADS * 2 == PIECE_ELEMENTS && (int)A_LOADS == TRANSPOSED_RUN,
              "a thread must turn one block");

INLINE int transposed_row(void) { return thread_id() % RUN_THREADS / NEAR_PIECES * TRANSPOSED_RUN; }
INLINE int transposed_piece(void) {
    return thread_id() / RUN_THREADS * NEAR_PIECES + thread_id() % NEAR_PIECES;
}

INLINE Piece fetch_runs(const Sources *sources, int i) {
    const HalfPiece even = half_or_zeros(sources->a, sources->offset[i]);
    const HalfPiece odd = half_or_zeros(sources->a + sources->k_bytes, sources->offset[i]);
    const Piece runs = {even.x, even.y, odd.x, odd.y};
    return runs;
}

INLINE uint32_t pair_of_row(Piece runs, int word, bool is_high) {
    return pair_of_halves(word_of(runs, word), word_of(runs, 2 + word), is_high);
}

// Every other run starts at its second row, as one row spans only half of 64 banks.
INLINE void write_transposed(Piece *stage, const Piece *runs) {
    UNROLL
    for (int i = 0; i < TRANSPOSED_RUN; i++) {
        const bool is_high = (i + transposed_row() / TRANSPOSED_RUN) % 2;
        const Piece piece = {pair_of_row(runs[0], i / 2, is_high), pair_of_row(runs[1], i / 2, is_high),
                             pair_of_row(runs[2], i / 2, is_high), pair_of_row(runs[3], i / 2, is_high)};
        stage[stage_slot(transposed_row() + i / 2 * 2 + is_high, transposed_piece())] = piece;
    }
}
