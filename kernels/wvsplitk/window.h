// A window on a 16-bit operand: a few rows by a few pieces of K. What lies outside is never touched, so edges
// need no code of their own: a piece that holds zeros and is loaded from there still holds zeros.
//
// With STRIDED = 0 the plan vouches that K has unit stride, that rows are 16-byte aligned, and that the
// window lies within BUFFER_REACH. With STRIDED = 1 anything goes, an element at a time.
#pragma once

#include "util/scalar.h"

typedef struct {
    const uint16_t *corner;
    int64_t row_stride, k_stride;
    int rows, pieces;
} Window;

// A window's width where no piece can lie past its end, so that only rows are masked.
#define UNBOUNDED (1 << 24)

INLINE Window window_on(MatrixView matrix, int first_row, int rows) {
    const Window window = {(const uint16_t *)matrix.data + first_row * matrix.row_stride, matrix.row_stride,
                           STRIDED ? matrix.column_stride : 1, rows, UNBOUNDED};
    return window;
}

// The window moved along K, and given a new width.
INLINE Window window_moved(Window window, int64_t distance, int pieces) {
    window.corner += distance * PIECE_ELEMENTS * window.k_stride;
    window.pieces = pieces;
    return window;
}

// The rest of a window, from a corner that the whole wave shares. Moving the corner is scalar work, and lets
// a lane use one offset register for many loads.
INLINE Window window_from(Window window, int row, int piece) {
    window.corner += row * window.row_stride;
    window.rows -= row;
    return window_moved(window, piece, window.pieces == UNBOUNDED ? UNBOUNDED : window.pieces - piece);
}

INLINE bool window_has(Window window, int row, int piece) {
    return row < window.rows && piece < window.pieces;
}

INLINE uint32_t window_offset(Window window, int row, int piece) {
    return (uint32_t)row * (uint32_t)window.row_stride * 2U + (uint32_t)piece * PIECE_BYTES;
}

INLINE void window_gather(Piece *into, Window window, int row, int piece) {
    if (window_has(window, row, piece))
        *into = gather_piece(window_from(window, row, piece).corner, window.k_stride, PIECE_ELEMENTS);
}

// For data that other workgroups read too.
INLINE void window_load(Piece *into, Window window, int row, int piece) {
    if (STRIDED)
        window_gather(into, window, row, piece);
    else
        buffer_load(into, buffer_at(window.corner), window_offset(window, row, piece),
                    window_has(window, row, piece));
}

// For data that is read once.
INLINE void window_stream(Piece *into, Window window, int row, int piece) {
    if (STRIDED)
        window_gather(into, window, row, piece);
    else
        buffer_stream(into, buffer_at(window.corner), window_offset(window, row, piece),
                      window_has(window, row, piece));
}
