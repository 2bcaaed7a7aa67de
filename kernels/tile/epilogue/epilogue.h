// From sums in registers to the output. They cross LDS, so that stores are wide.
#pragma once

#include "tile/epilogue/store.h"

#if RESIDENT
#include "tile/sm90/store_tma.h"
#include "tile/sm90/cluster_split_k.h"
#else
#include "tile/epilogue/through_lds.h"
#endif

// A loader ends its K early, or has none. Clusters that it admitted then would crowd onto the few free CUs.
INLINE void admit_after_k(const TileArgs *args, const Lds *lds) {
#if RESIDENT
    if (lds->loads && is_split_in_cluster(args)) return;
#endif
    admit_next_kernel();
}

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

INLINE void store_tile(const TileArgs *args, Tile tile, TileSums *sums, Lds *lds) {
#if RESIDENT
    add_up_splits(args, &tile, sums, 0, lds);
#endif
    if (narrow_to_own_part(&tile, lds)) store_part(output_of_split(args, tile), tile, sums, lds);
}
