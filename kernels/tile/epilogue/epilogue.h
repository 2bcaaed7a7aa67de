// From sums in registers to the output. They cross LDS, so that stores are wide.
#pragma once

#include "tile/epilogue/store.h"

#if PERSISTENT
#include "tile/sm90/cluster_split_k.h"
#include "tile/sm90/store_tma.h"
#else
#include "tile/epilogue/through_lds.h"
#endif

// A loader ends its K early, or has none. Clusters that it admitted then would crowd onto the few free CUs.
INLINE void admit_after_k(const TileArgs *args, const Lds *lds) {
#if PERSISTENT
    if (lds->loads && is_split_in_cluster(args)) return;
#endif
    admit_next_kernel();
}

INLINE bool has_subtile(Tile tile, int top) { return top < (SUBTILE_ROWS < TILE_M ? tile.rows : 1); }

INLINE void store_part(const Output out, Tile tile, const Accumulators *acc, Lds *lds) {
#if PERSISTENT
    if (store_narrowed(&out, false, tile, acc, lds)) return;
#endif
    const Columns columns = own_columns(&out, tile);
    const int wave = wave_id();
    EACH_SUBTILE
    for (int top = 0; has_subtile(tile, top); top += SUBTILE_ROWS)
        store_subtile(&out, pass_through_lds(tile, top, acc, wave, lds), &columns, lds->acc);
}

INLINE void store_tile(const TileArgs *args, Tile tile, Accumulators *acc, Lds *lds) {
#if PERSISTENT
    add_up_splits(args, &tile, acc, 0, lds);
#endif
    if (shrink_to_own_part(&tile, lds)) store_part(output_of_split(args, tile), tile, acc, lds);
}
