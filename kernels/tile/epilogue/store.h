// From a subtile of fp32 sums in LDS to the output, scaled and biased, in stores of 16 bytes whichever axis
// memory follows. So NCHW output needs no second pass.
#pragma once

#include "tile/epilogue/output.h"
#include "tile/geometry.h"
#include "tile/scheduler.h"

enum {
    ROW_PIECES = SUBTILE_COLUMNS / PIECE_ELEMENTS,
    // Along rows, eight lanes store one run of a column, and a thread has a piece in each of a few columns.
    RUN_LANES = 8,
    RUN_ROWS = RUN_LANES * PIECE_ELEMENTS,
    COLUMN_GAP = STORE_THREADS / RUN_LANES,
    THREAD_COLUMNS = SUBTILE_COLUMNS / COLUMN_GAP,
};

static_assert(ROW_PIECES % 8 == 0, "the swizzle must stay within a row");

// The two halves of each piece go to the two halves of a row, and the swizzle follows both a row and its
// run of eight. That spreads the banks for the accumulators' own layout and for reads along either axis.
INLINE int sum_slot(int row, int column) {
    const int half = column / 4 % 2, swizzle = (row ^ row / PIECE_ELEMENTS) % 8 ^ half * 4;
    return row * SUBTILE_COLUMNS + half * (SUBTILE_COLUMNS / 2) + (column / PIECE_ELEMENTS ^ swizzle) * 4 +
           column % 4;
}

// Of the columns that a thread stores pieces of, loaded before the stores that might alias them.
typedef struct {
    Octet scale, bias;
} Columns;

INLINE Columns own_columns(const Output *out, Tile tile) {
    const int first = tile.first_column + (out->along_rows ? store_thread() / RUN_LANES
                                                           : store_thread() % ROW_PIECES * PIECE_ELEMENTS);
    const int gap = out->along_rows ? COLUMN_GAP : 1, end = tile.first_column + tile.columns;
    const int count = out->along_rows ? (end - first + COLUMN_GAP - 1) / COLUMN_GAP : end - first;
    Columns columns = {{{0}}, load_bias(out, first, gap, count)};
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        columns.scale.value[i] = SCALES_COLUMNS ? column_scale(out, lesser(first + i * gap, end - 1)) : 1;
    return columns;
}

INLINE float scaled_and_biased(float sum, const Columns *columns, int i) {
    return sum * columns->scale.value[i] + columns->bias.value[i];
}

INLINE void store_pieces_along_columns(const Output *out, Tile subtile, const Columns *columns,
                                       const uint32_t *lds) {
    const int column = store_thread() % ROW_PIECES * PIECE_ELEMENTS;
    if (column >= subtile.columns) return;
    NO_UNROLL
    for (int row = store_thread() / ROW_PIECES; row < subtile.rows; row += STORE_THREADS / ROW_PIECES) {
        Octet sums = octet_of(*(const Piece *)(lds + sum_slot(row, column)),
                              *(const Piece *)(lds + sum_slot(row, column + 4)));
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++) sums.value[i] = scaled_and_biased(sums.value[i], columns, i);
        store_octet(out->type, out->view.data,
                    row_offset(&out->view, subtile.first_row + row) + subtile.first_column + column, sums);
    }
}

INLINE void store_pieces_along_rows(const Output *out, Tile subtile, const Columns *columns,
                                    const uint32_t *lds) {
    NO_UNROLL
    for (int row = store_thread() % RUN_LANES * PIECE_ELEMENTS; row < subtile.rows; row += RUN_ROWS) {
        const int64_t offset = row_offset(&out->view, subtile.first_row + row);
        UNROLL
        for (int j = 0; j < THREAD_COLUMNS; j++) {
            const int column = store_thread() / RUN_LANES + j * COLUMN_GAP;
            const float scale = SCALES_COLUMNS ? for_broadcast(columns->scale.value[j]) : 1,
                        bias = for_broadcast(columns->bias.value[j]);
            Octet sums;
            UNROLL
            for (int i = 0; i < PIECE_ELEMENTS; i++)
                sums.value[i] = float_from_bits(lds[sum_slot(row + i, column)]) * scale + bias;
            if (column < subtile.columns)
                store_octet(out->type, out->view.data,
                            offset + (subtile.first_column + column) * out->view.column_stride, sums);
        }
    }
}

// `offset` is the row's. It rounds once, as scaled_and_biased() does.
INLINE void store_sum(const Output *out, int64_t offset, int row, int column, float sum) {
    const float scale = SCALES_COLUMNS ? column_scale(out, column) : 1,
                bias = out->bias.data ? load_element(out->bias_type, out->bias, row, column) : 0;
    const MatrixView by_offset = {out->view.data, 1, out->view.column_stride};
    store_element(out->type, by_offset, offset, column, sum * scale + bias);
}

// Any strides and any bias. Lanes still follow memory.
INLINE void store_elements(const Output *out, Tile subtile, const uint32_t *lds) {
    enum { RUN = 64, RUNS = STORE_THREADS / RUN };
    const int in_run = store_thread() % RUN, run = store_thread() / RUN;
    NO_UNROLL
    for (int row = out->along_rows ? in_run : run; row < subtile.rows; row += out->along_rows ? RUN : RUNS) {
        const int64_t offset = row_offset(&out->view, subtile.first_row + row);
        NO_UNROLL
        for (int column = out->along_rows ? run : in_run; column < subtile.columns;
             column += out->along_rows ? RUNS : RUN)
            store_sum(out, offset, subtile.first_row + row, subtile.first_column + column,
                      float_from_bits(lds[sum_slot(row, column)]));
    }
}

INLINE void store_biased(const Output *out, Tile subtile, const Columns *columns, const uint32_t *lds) {
    if (!out->in_pieces || (out->along_rows && (int)THREAD_COLUMNS > PIECE_ELEMENTS))
        store_elements(out, subtile, lds);
    else if (out->along_rows && (int)THREAD_COLUMNS <= PIECE_ELEMENTS)
        store_pieces_along_rows(out, subtile, columns, lds);
    else
        store_pieces_along_columns(out, subtile, columns, lds);
}
