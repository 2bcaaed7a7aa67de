// How the fp32 sums of one warpgroup's part cross its patch of LDS.
#pragma once

#include "tile/epilogue/fused.h"

#define EACH_BATCH NO_UNROLL

// False if the warpgroup has nothing to store.
INLINE bool narrow_to_part(Tile *tile, int columns, const Lds *lds) {
    const int first = (lds->warpgroup - 1) * columns;
    if (!lds->loads && TILE_M >= OUT_BOX_SIDE) AWAIT_STORE_BATCHES(0); // the last tile's have left the patch
    tile->first_column += first;
    tile->columns = lesser(tile->columns - first, columns);
    return !lds->loads && tile->columns > 0 && tile->rows > 0;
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
