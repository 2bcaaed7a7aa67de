// From sums in registers to the output. They cross LDS, so that stores are wide.
#pragma once

#include "tile/batch.h"

#if RESIDENT
#include "tile/share_ring.h"
#else
#include "tile/share.h"
#endif

INLINE bool has_batch(Tile tile, int top) { return top < (BATCH_ROWS < TILE_M ? tile.rows : 1); }

INLINE void store_part(const Output out, Tile tile, const TileSums *sums, Lds *lds) {
#if RESIDENT
    if (store_narrowed(&out, false, tile, sums, lds)) return;
#endif
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    EACH_BATCH
    for (int top = 0; has_batch(tile, top); top += BATCH_ROWS)
        store_batch(&out, share_batch(tile, top, sums, wave, lds), &columns, lds->sums);
}

INLINE void store_tile(const TileArgs *args, Tile tile, const TileSums *sums, Lds *lds) {
    if (narrow_to_own_part(&tile, lds)) store_part(output_of_split(args, tile), tile, sums, lds);
}
