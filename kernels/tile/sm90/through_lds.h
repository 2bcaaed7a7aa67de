// How a consumer's accumulators cross its patch of LDS, in fp32 and a subtile of rows at a time.
#pragma once

#include "tile/epilogue/store.h"
#include "tile/sm90/pipeline.h"

enum { SUBTILE_ROWS = LESSER(PATCH_ROWS, 64) };

// Cuts the tile to the warpgroup's part, of so many columns. False if it has nothing to store.
INLINE bool shrink_to_part(Tile *tile, int columns, const Lds *lds) {
    const int first = (lds->warpgroup - 1) * columns;
    if (!lds->is_producer && TILE_M >= TMA_STORE_SIDE)
        AWAIT_TMA_STORES(0); // until the last tile has left the patch
    tile->first_column += first;
    tile->columns = lesser(tile->columns - first, columns);
    return !lds->is_producer && tile->columns > 0 && tile->rows > 0;
}

// Returns when the warpgroup can read it.
INLINE Tile pass_through_lds(Tile part, int top, const Accumulators *acc, const Lds *lds) {
    warpgroup_barrier(lds->warpgroup); // the last subtile has been read
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * MATRIX_SIDE / SUBTILE_ROWS * SUBTILE_ROWS != top) continue;
        UNROLL
        for (int i = 0; i < ACC_VALUES; i++)
            lds->patch[sum_slot(strip * MATRIX_SIDE % SUBTILE_ROWS + acc_row(store_lane(), i),
                                wave_in_part() * MATRIX_SIDE + acc_column(store_lane(), i))] =
                bits_from_float(acc->of[strip][0].value[i]);
    }
    warpgroup_barrier(lds->warpgroup); // this one has been written
    return rows_from(part, top, SUBTILE_ROWS);
}
