// A consumer's way out: straight from its registers where the output allows, and else by the shared epilogue.
#pragma once

#include "tile/epilogue/epilogue.h"
#include "tile/sm90/cluster_split_k.h"
#include "tile/sm90/store_tma.h"
#include "tile/sm90/through_lds.h"

// A producer ends its K early, or has none. Clusters that it admitted then would crowd onto the few free CUs.
INLINE void admit_after_k(const TileArgs *args, const Lds *lds) {
    if (!lds->is_producer || !is_split_in_cluster(args)) admit_next_kernel();
}

// For any output but a gated one.
INLINE void store_part(const TileArgs *args, Tile part, const Accumulators *acc, Lds *lds) {
    Output out = output_of(args, part);
    if (EPILOGUE == GATED) out.activation.kind = NO_ACTIVATION;
    if (store_narrowed(&out, part, acc, lds)) return;
    const Columns columns = own_columns(&out, part);
    NO_UNROLL
    for (int top = 0; top < (SUBTILE_ROWS < TILE_M ? part.rows : 1); top += SUBTILE_ROWS)
        store_subtile(&args->groups, &out, pass_through_lds(part, top, acc, lds), SUBTILE_ROWS, &columns,
                      lds->patch);
}
