// The scaled GEMMs' epilogue, for a whole workgroup.
#pragma once

#include "tile/epilogue/epilogue.h"

enum { CAN_MARK = PRODUCT == WIDENED || RECODES };

INLINE uint32_t marks_of_rows(const uint32_t *inexact_rows, Tile tile, const Lds *lds) {
    static_assert(!CAN_MARK || THREADS >= TILE_M, "a thread for each row");
    return inexact_rows && thread_id() < tile.rows ? inexact_rows[tile.first_row + thread_id()] : 0;
}

INLINE void activate_batch(const ScaledArgs *args, const Output *out, Tile batch, const uint32_t *lds) {
    enum { HALF = TILE_N / 2, AT_ONCE = 4 };
    const int up = args->activation.up_rows ? HALF : 0;
    NO_UNROLL
    for (int column = thread_id() % HALF; column < batch.columns; column += HALF) {
        const Channel channel = channel_of(args, out, batch.first_column + column);
        NO_UNROLL
        for (int row = thread_id() / HALF * AT_ONCE; row < batch.rows; row += THREADS / HALF * AT_ONCE) {
            float gates[AT_ONCE], ups[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                gates[i] = float_from_bits(lds[sum_slot(row + i, column)]);
                ups[i] = float_from_bits(lds[sum_slot(row + i, column + up)]);
            }
            store_activated(args, out, channel, batch.first_row + row, batch.first_row + batch.rows,
                            batch.first_column + column, gates, ups, AT_ONCE);
        }
    }
}

INLINE void store_sums(const ScaledArgs *args, Tile tile, const TileSums *sums, Lds *lds) {
    const Output out = output_of(args, tile);
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    NO_UNROLL
    for (int top = 0; has_batch(tile, top); top += BATCH_ROWS) {
        const Tile batch = share_batch(tile, top, sums, wave, lds);
        if (args->activation.kind)
            activate_batch(args, &out, batch, lds->sums);
        else
            store_batch(&out, batch, &columns, lds->sums);
    }
}

INLINE void finish_tile(const ScaledArgs *args, Tile tile, const TileSums *sums, uint32_t marks, Lds *lds) {
    if (CAN_MARK && group_has_marks(marks, lds->sums, WAVES_M * WAVES_N))
        exact_tile(args, &args->given_a, tile, wave_id(), WAVES_M * WAVES_N);
    else
        store_sums(args, tile, sums, lds);
}
