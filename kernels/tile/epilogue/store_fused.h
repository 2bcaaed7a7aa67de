// From a subtile of fp32 sums in LDS to the output, with the fused epilogue. `height` is a
// constant throughout: the most rows that a subtile has.
#pragma once

#include "tile/epilogue/fused.h"
#include "tile/epilogue/store.h"

enum { RESIDUALS_AHEAD = 4 };

INLINE int thread_runs(int height) { return height * ROW_PIECES / STORE_THREADS; }

// Counted from the subtile's corner.
typedef struct {
    int row, column;
} Place;

// Where a thread's ith eight sums start. They go down a column if `is_down`, and lanes follow memory.
INLINE Place run_place(const Output *out, int height, bool is_down, int i) {
    const uint32_t index = (uint32_t)(i * STORE_THREADS + store_thread());
    const uint32_t down = index * (is_down ? PIECE_ELEMENTS : 1);
    const Place by_rows = {(int)(down % height), (int)(down / height) * (is_down ? 1 : PIECE_ELEMENTS)};
    const Place by_columns = {(int)(index / ROW_PIECES), (int)(index % ROW_PIECES) * PIECE_ELEMENTS};
    return out->along_rows ? by_rows : by_columns;
}

INLINE bool is_in_subtile(Place place, Tile subtile) {
    return place.row < subtile.rows && place.column < subtile.columns;
}

// Of the columns that a thread's runs have, if those go along a row.
INLINE Octet own_scales(const Output *out, Tile subtile, int height) {
    Octet scales = repeated(1);
    const int first = subtile.first_column + run_place(out, height, true, 0).column;
    NO_UNROLL
    for (int i = 0; i < PIECE_ELEMENTS && has_scales(out) && !out->along_rows; i++) {
        UNROLL
        for (int j = 1; j < PIECE_ELEMENTS; j++) scales.value[j - 1] = scales.value[j];
        scales.value[PIECE_ELEMENTS - 1] =
            whole_scale(out, lesser(first + i, subtile.first_column + subtile.columns - 1));
    }
    return scales;
}

INLINE Octet read_run(const uint32_t *lds, Place place, bool is_down) {
    if (!is_down)
        return octet_of(*(const Piece *)(lds + sum_slot(place.row, place.column)),
                        *(const Piece *)(lds + sum_slot(place.row, place.column + 4)));
    Octet sums;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        sums.value[i] = float_from_bits(lds[sum_slot(place.row + i, place.column)]);
    return sums;
}

// Residuals queue in registers, so that a few are in flight while the activation's code stands only once.
INLINE void store_fused_pieces(const Output *out, Tile subtile, int height, Octet bias, const uint32_t *lds) {
    Columns columns = {own_scales(out, subtile, height), bias};
    Piece residuals[RESIDUALS_AHEAD] = {{0}};
    NO_UNROLL
    for (int i = 0; i < thread_runs(height); i++) {
        UNROLL
        for (int j = 0; j < RESIDUALS_AHEAD && i % RESIDUALS_AHEAD == 0; j++) {
            const Place ahead = run_place(out, height, true, i + j);
            if (is_in_subtile(ahead, subtile))
                residuals[j] =
                    start_residual(out, subtile.first_row + ahead.row, subtile.first_column + ahead.column);
        }
        const Place place = run_place(out, height, true, i);
        if (is_in_subtile(place, subtile)) {
            const int column = subtile.first_column + place.column;
            if (out->along_rows) {
                columns.scale = repeated(whole_scale(out, column));
                columns.bias = bias_of_run(out, true, column);
            }
            Octet sums = read_run(lds, place, out->along_rows);
            UNROLL
            for (int j = 0; j < PIECE_ELEMENTS; j++)
                sums.value[j] = scaled_and_biased(sums.value[j], &columns, j);
            store_fused_run(out, subtile.first_row + place.row, column, sums, residuals[0]);
        }
        UNROLL
        for (int j = 1; j < RESIDUALS_AHEAD; j++) residuals[j - 1] = residuals[j];
    }
}

// Any strides. A thread takes eight columns of a row, whose 16-bit residuals it loads at once.
INLINE void store_fused_elements(const Output *out, Tile subtile, int height, const uint32_t *lds) {
    const bool gathers = out->residual.data && out->residual_type != FP32;
    NO_UNROLL
    for (int i = 0; i < thread_runs(height); i++) {
        const Place place = run_place(out, height, false, i);
        if (!is_in_subtile(place, subtile)) continue;
        const int row = subtile.first_row + place.row, column = subtile.first_column + place.column;
        const int count = lesser(subtile.columns - place.column, PIECE_ELEMENTS);
        Piece queue = {0, 0, 0, 0};
        if (gathers)
            queue =
                gather_piece((const uint16_t *)out->residual.data + offset_at(&out->residual, row, column),
                             out->residual.column_stride, count);
        NO_UNROLL
        for (int j = 0; j < count; j++) {
            store_fused_element(
                out, row, column + j, float_from_bits(lds[sum_slot(place.row, place.column + j)]),
                gathers ? widen(out->residual_type, (uint16_t)queue.x) : load_residual(out, row, column + j));
            const Piece rest = {queue.x >> 16 | queue.y << 16, queue.y >> 16 | queue.z << 16,
                                queue.z >> 16 | queue.w << 16, queue.w >> 16};
            queue = rest;
        }
    }
}

// Any strides, for a 16-bit output with only a bias, as NCHW is where an image is no whole number of pieces.
INLINE void scatter_pieces(const Output *out, Tile subtile, int height, const uint32_t *lds) {
    NO_UNROLL
    for (int i = 0; i < thread_runs(height); i++) {
        const Place place = run_place(out, height, false, i);
        if (!is_in_subtile(place, subtile)) continue;
        const int column = subtile.first_column + place.column, count = subtile.columns - place.column;
        scatter_octet(out, offset_at(&out->view, subtile.first_row + place.row, column),
                      out->view.column_stride, count,
                      add_octets(read_run(lds, place, false), load_bias(out, column, 1, count)));
    }
}
