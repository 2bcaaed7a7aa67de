// From sums in registers to the output. They cross LDS in fp32, so that stores are 16 bytes wide whichever
// axis memory follows. Where LDS cannot hold the tile, they go a batch of rows at a time.
#pragma once

#include "tile/output.h"

enum {
    ROWS_THAT_FIT = sizeof(Lds) / sizeof(float) / TILE_N,
    BATCH_ROWS = ROWS_THAT_FIT >= TILE_M       ? TILE_M
                 : ROWS_THAT_FIT >= TILE_M / 2 ? TILE_M / 2
                                               : TILE_M / 4,
    ROW_PIECES = TILE_N / PIECE_ELEMENTS,
    // Along rows, eight lanes store one run of a column, and a thread has a piece in each of a few columns.
    RUN_LANES = 8,
    RUN_ROWS = RUN_LANES * PIECE_ELEMENTS,
    COLUMN_GAP = THREADS / RUN_LANES,
    THREAD_COLUMNS = TILE_N / COLUMN_GAP,
};

static_assert(BATCH_ROWS <= ROWS_THAT_FIT && BATCH_ROWS % STRIP_ROWS == 0 && BATCH_ROWS % RUN_ROWS == 0,
              "LDS must hold whole strips and runs");
static_assert(ROW_PIECES % 8 == 0, "the swizzle must stay within a row");
static_assert(!STRIPS_ADJOIN || BATCH_ROWS == TILE_M, "a batch must take the same strips from every wave");

// The two halves of each piece go to the two halves of a row, and the swizzle follows both a row and its
// run of eight. That spreads the banks for the sums' own layout and for reads along either axis.
INLINE int sum_slot(int row, int column) {
    const int half = column / 4 % 2, swizzle = (row ^ row / PIECE_ELEMENTS) % 8 ^ half * 4;
    return row * TILE_N + half * (TILE_N / 2) + (column / PIECE_ELEMENTS ^ swizzle) * 4 + column % 4;
}

INLINE void write_run(uint32_t *to, const float *run) {
    if (SUM_RUN == 4) {
        *(Piece *)to = piece_of_floats(run);
        return;
    }
    UNROLL
    for (int i = 0; i < SUM_RUN; i++) to[i] = bits_from_float(run[i]);
}

INLINE void write_batch(uint32_t *lds, const TileSums *sums, int wave, int batch_top) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * STRIP_GAP / BATCH_ROWS * BATCH_ROWS != batch_top) continue;
        const int top = strip * STRIP_GAP % BATCH_ROWS + wave_first_row(wave);
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            const int left = wave_first_column(wave) + block * MATRIX_SIDE;
            UNROLL
            for (int i = 0; i < LANE_SUMS; i += SUM_RUN) {
                float run[4] = {0};
                UNROLL
                for (int j = 0; j < SUM_RUN; j++) run[j] = sums->of[strip][block].value[i + j];
                write_run(lds + sum_slot(top + sum_column(lane_id(), i), left + sum_row(lane_id(), i)), run);
            }
        }
    }
}

// Of the columns that a thread stores pieces of, loaded before the stores that might alias them.
typedef struct {
    Octet scale, bias;
} Columns;

INLINE Columns own_columns(const Output *out, Tile tile) {
    const int first = tile.first_column +
                      (out->along_rows ? thread_id() / RUN_LANES : thread_id() % ROW_PIECES * PIECE_ELEMENTS);
    const int gap = out->along_rows ? COLUMN_GAP : 1, end = tile.first_column + tile.columns;
    const int count = out->along_rows ? (end - first + COLUMN_GAP - 1) / COLUMN_GAP : end - first;
    Columns columns = {{{0}}, load_bias(out, first, gap, count)};
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        columns.scale.value[i] = SCALES_COLUMNS ? column_scale(out, lesser(first + i * gap, end - 1)) : 1;
    return columns;
}

INLINE float finished(float sum, const Columns *columns, int i) {
    return sum * columns->scale.value[i] + columns->bias.value[i];
}

INLINE void store_pieces_along_columns(const Output *out, Tile batch, const Columns *columns,
                                       const uint32_t *lds) {
    const int column = thread_id() % ROW_PIECES * PIECE_ELEMENTS;
    if (column >= batch.columns) return;
    NO_UNROLL
    for (int row = thread_id() / ROW_PIECES; row < batch.rows; row += THREADS / ROW_PIECES) {
        Octet sums = octet_of(*(const Piece *)(lds + sum_slot(row, column)),
                              *(const Piece *)(lds + sum_slot(row, column + 4)));
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++) sums.value[i] = finished(sums.value[i], columns, i);
        store_octet(out->type, out->view.data,
                    row_offset(&out->view, batch.first_row + row) + batch.first_column + column, sums);
    }
}

INLINE void store_pieces_along_rows(const Output *out, Tile batch, const Columns *columns,
                                    const uint32_t *lds) {
    NO_UNROLL
    for (int row = thread_id() % RUN_LANES * PIECE_ELEMENTS; row < batch.rows; row += RUN_ROWS) {
        const int64_t offset = row_offset(&out->view, batch.first_row + row);
        UNROLL
        for (int j = 0; j < THREAD_COLUMNS; j++) {
            const int column = thread_id() / RUN_LANES + j * COLUMN_GAP;
            Octet sums;
            UNROLL
            for (int i = 0; i < PIECE_ELEMENTS; i++)
                sums.value[i] = finished(float_from_bits(lds[sum_slot(row + i, column)]), columns, j);
            if (column < batch.columns)
                store_octet(out->type, out->view.data,
                            offset + (batch.first_column + column) * out->view.column_stride, sums);
        }
    }
}

// Any strides and any bias. Lanes still follow memory.
INLINE void store_elements(const Output *out, Tile batch, const uint32_t *lds) {
    enum { RUN = 64, RUNS = THREADS / RUN };
    const int in_run = thread_id() % RUN, run = thread_id() / RUN;
    NO_UNROLL
    for (int row = out->along_rows ? in_run : run; row < batch.rows; row += out->along_rows ? RUN : RUNS) {
        const int64_t offset = row_offset(&out->view, batch.first_row + row);
        NO_UNROLL
        for (int column = out->along_rows ? run : in_run; column < batch.columns;
             column += out->along_rows ? RUNS : RUN)
            store_sum(out, offset, batch.first_row + row, batch.first_column + column,
                      float_from_bits(lds[sum_slot(row, column)]) *
                          (SCALES_COLUMNS ? column_scale(out, batch.first_column + column) : 1));
    }
}

INLINE void store_batch(const Output *out, Tile batch, const Columns *columns, const uint32_t *lds) {
    if (!out->in_pieces || (out->along_rows && (int)THREAD_COLUMNS > PIECE_ELEMENTS))
        store_elements(out, batch, lds);
    else if (out->along_rows && (int)THREAD_COLUMNS <= PIECE_ELEMENTS)
        store_pieces_along_rows(out, batch, columns, lds);
    else
        store_pieces_along_columns(out, batch, columns, lds);
}

// Where sums take half of a wave's registers, a batch that has been written must give its own up to the
// stores.
#if TILE_M * TILE_N >= 256 * 256
#define EACH_BATCH UNROLL
#else
#define EACH_BATCH NO_UNROLL
#endif

INLINE bool has_batch(Tile tile, int top) { return top < (BATCH_ROWS < TILE_M ? tile.rows : 1); }

// Returns when all can read it.
INLINE Tile share_batch(Tile tile, int top, const TileSums *sums, int wave, Lds *lds) {
    tile.first_row += top;
    tile.rows = lesser(tile.rows - top, BATCH_ROWS);
    if (top) lds_barrier(); // the last batch has been read
    write_batch(lds->sums, sums, wave, top);
    lds_barrier(); // this one has been written
    return tile;
}

INLINE void store_tile(const TileArgs *args, Tile tile, const TileSums *sums, Lds *lds) {
    const Output out = output_of_split(args, tile);
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    EACH_BATCH
    for (int top = 0; has_batch(tile, top); top += BATCH_ROWS)
        store_batch(&out, share_batch(tile, top, sums, wave, lds), &columns, lds->sums);
}
