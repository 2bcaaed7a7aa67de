// A convolution's epilogue. With only a bias, it is the engine's. Include it after tile/epilogue/epilogue.h.
#pragma once

#include "tile/epilogue/fused.h"

enum { THREAD_RUNS = BATCH_ROWS * ROW_PIECES / STORE_THREADS, RESIDUALS_AHEAD = 4 };

// Counted from the batch's corner.
typedef struct {
    int row, column;
} Place;

// Where a thread's ith eight sums start. They go down a column if `is_down`, and lanes follow memory.
INLINE Place own_place(const Output *out, bool is_down, int i) {
    const uint32_t index = (uint32_t)(i * STORE_THREADS + store_thread());
    const uint32_t down = index * (is_down ? PIECE_ELEMENTS : 1);
    const Place by_rows = {(int)(down % BATCH_ROWS),
                           (int)(down / BATCH_ROWS) * (is_down ? 1 : PIECE_ELEMENTS)};
    const Place by_columns = {(int)(index / ROW_PIECES), (int)(index % ROW_PIECES) * PIECE_ELEMENTS};
    return out->along_rows ? by_rows : by_columns;
}

INLINE bool is_in_batch(Place place, Tile batch) {
    return place.row < batch.rows && place.column < batch.columns;
}

// Of the columns that a thread's runs have, if those go along a row.
INLINE Octet own_scales(const Output *out, Tile batch) {
    Octet scales = repeated(1);
    const int first = batch.first_column + own_place(out, true, 0).column;
    NO_UNROLL
    for (int i = 0; i < PIECE_ELEMENTS && has_scales(out) && !out->along_rows; i++) {
        UNROLL
        for (int j = 1; j < PIECE_ELEMENTS; j++) scales.value[j - 1] = scales.value[j];
        scales.value[PIECE_ELEMENTS - 1] =
            whole_scale(out, lesser(first + i, batch.first_column + batch.columns - 1));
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
INLINE void finish_pieces(const Output *out, Tile batch, Octet bias, const uint32_t *lds) {
    Columns columns = {own_scales(out, batch), bias};
    Piece residuals[RESIDUALS_AHEAD] = {{0}};
    NO_UNROLL
    for (int i = 0; i < THREAD_RUNS; i++) {
        UNROLL
        for (int j = 0; j < RESIDUALS_AHEAD && i % RESIDUALS_AHEAD == 0; j++) {
            const Place ahead = own_place(out, true, i + j);
            if (is_in_batch(ahead, batch))
                residuals[j] = start_residual(&out->tail, batch.first_row + ahead.row,
                                              batch.first_column + ahead.column);
        }
        const Place place = own_place(out, true, i);
        if (is_in_batch(place, batch)) {
            const int column = batch.first_column + place.column;
            if (out->along_rows) {
                columns.scale = repeated(whole_scale(out, column));
                columns.bias = bias_of_run(out, true, column);
            }
            Octet sums = read_run(lds, place, out->along_rows);
            UNROLL
            for (int j = 0; j < PIECE_ELEMENTS; j++) sums.value[j] = finished(sums.value[j], &columns, j);
            finish_run(out, batch.first_row + place.row, column, sums, residuals[0]);
        }
        UNROLL
        for (int j = 1; j < RESIDUALS_AHEAD; j++) residuals[j - 1] = residuals[j];
    }
}

// Any strides. A thread takes eight columns of a row, whose 16-bit residuals it loads at once.
INLINE void finish_elements(const Output *out, Tile batch, const uint32_t *lds) {
    const Tail *tail = &out->tail;
    const bool gathers = tail->residual.data && tail->residual_type != FP32;
    NO_UNROLL
    for (int i = 0; i < THREAD_RUNS; i++) {
        const Place place = own_place(out, false, i);
        if (!is_in_batch(place, batch)) continue;
        const int row = batch.first_row + place.row, column = batch.first_column + place.column;
        const int count = lesser(batch.columns - place.column, PIECE_ELEMENTS);
        Piece queue = {0, 0, 0, 0};
        if (gathers)
            queue =
                gather_piece((const uint16_t *)tail->residual.data + offset_at(&tail->residual, row, column),
                             tail->residual.column_stride, count);
        NO_UNROLL
        for (int j = 0; j < count; j++) {
            finish_element(out, row, column + j, float_from_bits(lds[sum_slot(place.row, place.column + j)]),
                           gathers ? widen(tail->residual_type, (uint16_t)queue.x)
                                   : load_residual(tail, row, column + j));
            const Piece rest = {queue.x >> 16 | queue.y << 16, queue.y >> 16 | queue.z << 16,
                                queue.z >> 16 | queue.w << 16, queue.w >> 16};
            queue = rest;
        }
    }
}

// Any strides, for a 16-bit output with only a bias, as NCHW is where an image is no whole number of pieces.
INLINE void scatter_pieces(const Output *out, Tile batch, const uint32_t *lds) {
    NO_UNROLL
    for (int i = 0; i < THREAD_RUNS; i++) {
        const Place place = own_place(out, false, i);
        if (!is_in_batch(place, batch)) continue;
        const int column = batch.first_column + place.column, count = batch.columns - place.column;
        scatter_octet(out, offset_at(&out->view, batch.first_row + place.row, column),
                      out->view.column_stride, count,
                      add_octets(read_run(lds, place, false), load_bias(out, column, 1, count)));
    }
}

INLINE void store_convolved(const TileArgs *args, Tile tile, TileSums *sums, Lds *lds) {
#if RESIDENT
    add_up_splits(args, &tile, sums, 0, lds);
#endif
    if (!narrow_to_own_part(&tile, lds)) return;
    const Output out = output_of_split(args, tile);
#if RESIDENT
    if (store_narrowed(&out, true, tile, sums, lds)) return;
#endif
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    EACH_BATCH
    for (int top = 0; has_batch(tile, top); top += BATCH_ROWS) {
        const Tile batch = share_batch(tile, top, sums, wave, lds);
        if (out.in_pieces && has_tail(&out))
            finish_pieces(&out, batch, columns.bias, lds->sums);
        else if (out.in_pieces)
            store_batch(&out, batch, &columns, lds->sums);
        else if (has_tail(&out) || out.type == FP32)
            finish_elements(&out, batch, lds->sums);
        else
            scatter_pieces(&out, batch, lds->sums);
    }
}
