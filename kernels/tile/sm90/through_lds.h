// How the fp32 sums of one warpgroup's part cross its patch of LDS.
#pragma once

#include "tile/epilogue/fused.h"

#define EACH_SUBTILE NO_UNROLL

// False if the warpgroup has nothing to store.
INLINE bool shrink_to_part(Tile *tile, int columns, const Lds *lds) {
    const int first = (lds->warpgroup - 1) * columns;
    if (!lds->loads && TILE_M >= TMA_STORE_SIDE) AWAIT_TMA_STORES(0); // the last tile's have left the patch
    tile->first_column += first;
    tile->columns = lesser(tile->columns - first, columns);
    return !lds->loads && tile->columns > 0 && tile->rows > 0;
}

INLINE bool shrink_to_own_part(Tile *tile, const Lds *lds) { return shrink_to_part(tile, PART_COLUMNS, lds); }

INLINE int wave_in_part(void) { return store_thread() / WAVE_SIZE; }

INLINE Tile rows_from(Tile tile, int top, int most) {
    tile.first_row += top;
    tile.rows = lesser(tile.rows - top, most);
    return tile;
}

// Returns when the warpgroup can read it.
INLINE Tile pass_through_lds(Tile part, int top, const Accumulators *acc, int wave, const Lds *lds) {
    warpgroup_barrier(lds->warpgroup); // the last batch has been read
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        if (strip * MATRIX_SIDE / SUBTILE_ROWS * SUBTILE_ROWS != top) continue;
        UNROLL
        for (int i = 0; i < ACC_VALUES; i++)
            lds->acc[sum_slot(strip * MATRIX_SIDE % SUBTILE_ROWS + acc_row(store_lane(), i),
                              wave_in_part() * MATRIX_SIDE + acc_column(store_lane(), i))] =
                bits_from_float(acc->of[strip][0].value[i]);
    }
    warpgroup_barrier(lds->warpgroup); // this one has been written
    return rows_from(part, top, SUBTILE_ROWS);
}
