// The usual layout of a stage: A's rows and then B's, each with its pieces swizzled to spread the banks.
// Their MX scales follow: as words, padded until each thread copies one, or else each one extended to a word
// by its copy.
#pragma once

#include "tile/operand.h"

enum {
    ROW_SCALE_WORDS = SCALE_WORDS ? GREATER(2, THREADS / LESSER(TILE_M, TILE_N)) : STEP_SCALES,
    ROW_SCALE_BYTES = ROW_SCALE_WORDS * (int)sizeof(uint32_t),
    B_PLACE = TILE_M * A_PIECES * PIECE_BYTES,
    SCALES_PLACE = B_PLACE + TILE_N * B_LDS_PIECES * PIECE_BYTES,
    STAGE_BYTES = SCALES_PLACE + (A_SCALES_IN_LDS * TILE_M + B_SCALES_IN_LDS * TILE_N) * ROW_SCALE_BYTES,
    FEED_BYTES = STAGES * STAGE_BYTES,
    LEAST_SUBTILE_ROWS = GREATER(STRIP_ROWS, 64),
};

INLINE int row_place(Side side, int row) {
    return (int)side * B_PLACE + row * lds_pieces(side) * PIECE_BYTES;
}

INLINE int lane_place(Side side, int row, int piece) {
    return (row * lds_pieces(side) + (piece ^ piece_swizzle(side, row))) * PIECE_BYTES;
}

INLINE int read_place(Side side, int row, int piece, bool is_preshuffled) {
    return lane_place(side, row, piece);
}

INLINE int scale_row_place(Side side, int row) {
    return SCALES_PLACE + ((int)side * TILE_M + row) * ROW_SCALE_BYTES;
}

INLINE int scale_lane_place(int lane) {
    return lane % MATRIX_SIDE * ROW_SCALE_BYTES +
           lane / MATRIX_SIDE * (SCALE_WORDS ? (int)MX_PRODUCTS : (int)sizeof(uint32_t));
}
