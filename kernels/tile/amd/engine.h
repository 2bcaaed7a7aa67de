// AMD's engine, which NVIDIA's chips can run too: this picks a variant's main loop, and feed.h its feed. A
// workgroup computes one tile. No wave only loads, since all get the same number of registers, and that one's
// would be wasted.
#pragma once

#include "tile/amd/store_tile.h"

// A scaled product's instructions may span a whole step, so its loops hold B and stream A past it.
#if IS_SCALED && IS_HUGE_TILE && !SCALES_DIRECT
#include "tile/amd/loop_one_wave.h"
#elif IS_SCALED
#include "tile/amd/loop_hold_b.h"
#elif IS_HUGE_TILE && COPIES_TO_LDS
#include "tile/amd/loop_ping_pong.h"
#else
#include "tile/amd/loop_prefetch.h"
#endif

INLINE void compute_tile(const TileArgs *args, Tile tile, Lds *lds);

#define TILE_KERNEL(Args)                                                                                    \
    KERNEL(KERNEL_NAME, THREADS, Args) {                                                                     \
        SHARED Lds lds;                                                                                      \
        const Tile tile = tile_of_workgroup(&args.tile);                                                     \
        if (!IS_SCALED || CLUSTER > 1 || tile.rows > 0) compute_tile(&args.tile, tile, &lds);                \
    }
