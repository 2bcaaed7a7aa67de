// How the sums of one warpgroup's part cross its patch of LDS. A lane has only two columns, so it can often
// finish its sums itself, and they then cross in 16 bits.
#pragma once

#include "tile/tail.h"

#define EACH_BATCH NO_UNROLL

enum {
    NARROW_ROWS = 64,
    NARROW_STRIPS = LESSER(NARROW_ROWS / MATRIX_SIDE, STRIPS),
    COLUMN_SUMS = 4 * NARROW_STRIPS
};

// False if the warpgroup has nothing to store.
INLINE bool narrow_to_part(Tile *tile, int columns, const Lds *lds) {
    const int first = (lds->warpgroup - 1) * columns;
    tile->first_column += first;
    tile->columns = lesser(tile->columns - first, columns);
    return !lds->loads && tile->columns > 0;
}

INLINE bool narrow_to_own_part(Tile *tile, const Lds *lds) { return narrow_to_part(tile, PART_COLUMNS, lds); }

INLINE int wave_in_part(void) { return store_thread() / WAVE_SIZE; }

INLINE Tile rows_from(Tile tile, int top, int most) {
    tile.first_row += top;
    tile.rows = lesser(tile.rows - top, most);
    return tile;
}

// Returns when the warpgroup can read it.
INLINE Tile share_batch(Tile part, int top, const TileSums *sums, int wave, const Lds *lds) {
    warpgroup_barrier(lds->warpgroup); // the last batch has been read
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * MATRIX_SIDE / BATCH_ROWS * BATCH_ROWS != top) continue;
        UNROLL
        for (int i = 0; i < LANE_SUMS; i++)
            lds->sums[sum_slot(strip * MATRIX_SIDE % BATCH_ROWS + sum_row(store_lane(), i),
                               wave_in_part() * MATRIX_SIDE + sum_column(store_lane(), i))] =
                bits_from_float(sums->of[strip][0].value[i]);
    }
    warpgroup_barrier(lds->warpgroup); // this one has been written
    return rows_from(part, top, BATCH_ROWS);
}

// A lane's sums in NARROW_ROWS rows, by column.
typedef struct {
    float of[SUM_COLUMNS][COLUMN_SUMS];
} ColumnSums;

INLINE int row_of_column_sum(int i) {
    return i / 4 * MATRIX_SIDE + sum_row(store_lane(), i / 2 % 2 * 4 + i % 2);
}

INLINE ColumnSums column_sums(const TileSums *sums, int top) {
    ColumnSums own;
    UNROLL
    for (int first = 0; first < STRIPS; first += NARROW_STRIPS) {
        if (first && first * MATRIX_SIDE != top) continue;
        UNROLL
        for (int each = 0; each < NARROW_STRIPS * LANE_SUMS; each++) {
            const int strip = each / LANE_SUMS, i = each % LANE_SUMS;
            own.of[i / 2 % SUM_COLUMNS][4 * strip + i / 4 * 2 + i % 2] = sums->of[first + strip][0].value[i];
        }
    }
    return own;
}

// The patch then has 64 lines of 64 elements, which follow the output's memory.
INLINE Piece *narrow_slot(const Lds *lds, int line, int piece) {
    return (Piece *)lds->sums + line * STEP_PIECES + (piece ^ row_swizzle(line));
}

// The wave's sums of the part's eight columns from 8 * `octet` on.
INLINE void write_narrowed(const Output *out, int octet, const float *sums, const Lds *lds) {
    UNROLL
    for (int first = 0; first < COLUMN_SUMS; first += PIECE_ELEMENTS) {
        Octet values;
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++) values.value[i] = sums[(first + i) % COLUMN_SUMS];
        const Piece squares = out->type == FP16 ? narrowed(FP16, values.value) : narrowed(BF16, values.value);
        if (out->along_rows)
            write_square_rows(narrow_slot(lds, 8 * octet + store_lane() % 8, first / 2 + store_lane() / 8),
                              squares);
        else
            write_square_columns(narrow_slot(lds, 4 * first + store_lane(), octet), squares);
    }
}

INLINE void store_narrowed_batch(const Output *out, Tile batch, const Lds *lds) {
    enum { LINE_GAP = STORE_THREADS / STEP_PIECES };
    const int piece = store_thread() % STEP_PIECES, first = store_thread() / STEP_PIECES;
    uint16_t *const data = (uint16_t *)out->view.data;
    warpgroup_barrier(lds->warpgroup); // it has been written
    if (piece * PIECE_ELEMENTS >= (out->along_rows ? batch.rows : batch.columns)) return;
    if (out->along_rows) {
        uint16_t *to =
            data + offset_at(&out->view, batch.first_row + piece * PIECE_ELEMENTS, batch.first_column);
        UNROLL
        for (int i = 0, line = first; i < PART_COLUMNS / LINE_GAP; i++, line += LINE_GAP)
            if (line < batch.columns)
                *(Piece *)(to + line * out->view.column_stride) = *narrow_slot(lds, line, piece);
        return;
    }
    uint16_t *to = data + batch.first_column + piece * PIECE_ELEMENTS;
    UNROLL
    for (int i = 0, line = first; i < NARROW_STRIPS; i++, line += LINE_GAP)
        if (line < batch.rows)
            *(Piece *)(to + row_offset(&out->view, batch.first_row + line)) = *narrow_slot(lds, line, piece);
}

// False if the output needs the other way. `is_convolved` is a constant.
INLINE bool store_narrowed(const Output *out, bool is_convolved, Tile part, const TileSums *sums,
                           const Lds *lds) {
    if (!out->in_pieces || out->type == FP32 || (is_convolved && out->tail.residual.data)) return false;
    float scale[SUM_COLUMNS], bias[SUM_COLUMNS];
    UNROLL
    for (int j = 0; j < SUM_COLUMNS; j++) {
        const int column =
            part.first_column +
            lesser(wave_in_part() * MATRIX_SIDE + sum_column(store_lane(), 2 * j), part.columns - 1);
        scale[j] = is_convolved ? whole_scale(out, column) : SCALES_COLUMNS ? column_scale(out, column) : 1;
        bias[j] = out->bias.data ? load_element(out->bias_type, out->bias, 0, column) : 0;
    }
    NO_UNROLL
    for (int top = 0; top < part.rows; top += NARROW_ROWS) {
        ColumnSums own = column_sums(sums, top);
        warpgroup_barrier(lds->warpgroup); // the last batch has been read
        UNROLL
        for (int j = 0; j < SUM_COLUMNS; j++) {
            UNROLL
            for (int i = 0; i < COLUMN_SUMS; i++) own.of[j][i] = own.of[j][i] * scale[j] + bias[j];
            if (is_convolved) apply_activation(out->tail.activation, 1, own.of[j], COLUMN_SUMS);
            write_narrowed(out, SUM_COLUMNS * wave_in_part() + j, own.of[j], lds);
        }
        store_narrowed_batch(out, rows_from(part, top, NARROW_ROWS), lds);
    }
    return true;
}
