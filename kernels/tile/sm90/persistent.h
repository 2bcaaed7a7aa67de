// A persistent kernel: one or two workgroups stay on each CU, and take one tile after another. Every wave
// makes the operation's calls, which do only its role's share.
#pragma once

#include "tile/sm90/scheduler.h"

#if IS_SCALED
#include "tile/sm90/scaled/epilogue.h"
#include "tile/sm90/scaled/mainloop.h"
#else
#include "tile/sm90/epilogue.h"
#include "tile/sm90/mainloop.h"

INLINE uint32_t flags_of_rows(const TileArgs *args, Tile tile, const Lds *lds) { return 0; }

INLINE void store_tile(const TileArgs *args, Tile tile, Accumulators *acc, uint32_t flags, Lds *lds) {
    admit_after_k(args, lds);
    add_up_splits(args, &tile, acc, 0, lds);
    if (shrink_to_part(&tile, PART_COLUMNS, lds)) store_part(args, tile, acc, lds);
}
#endif

// Where an equal share of registers is too small for a consumer, the producer gives up some of its own.
enum {
    EQUAL_REGISTERS = 512 / (PERSISTENT * (1 + CONSUMERS)) / 8 * 8,
    MOVES_REGISTERS = EQUAL_REGISTERS < 128 || (CONSUMERS == 2 && TILE_M >= 128),
    PRODUCER_REGISTERS = EQUAL_REGISTERS < 128              ? 64
                         : A_ALWAYS_HAS_MAP && TILE_M > 128 ? 40
                                                            : 72,
    CONSUMER_REGISTERS = EQUAL_REGISTERS + (EQUAL_REGISTERS - PRODUCER_REGISTERS) / CONSUMERS / 8 * 8,
};

INLINE void take_roles(const TileArgs *args, const TensorMaps *maps, Pipeline *pipeline) {
    open_pipeline(pipeline, maps);
    const int warpgroup = warpgroup_id();
    if (warpgroup == 0) {
        if (MOVES_REGISTERS) SHRINK_TO_REGISTERS(PRODUCER_REGISTERS);
        const Lds lds = {pipeline, true, 0, false, maps, pipeline->patches[0]};
        compute_tiles(args, lds);
        await_all_copies();
    } else {
        if (MOVES_REGISTERS) GROW_TO_REGISTERS(CONSUMER_REGISTERS);
        const int own = CONSUMERS == 1 ? 1 : warpgroup;
        const Lds lds = {
            pipeline, false, own, same_in_wave(wave_in_part()) == 0, maps, pipeline->patches[own - 1]};
        if (own == 2) pass_ping_pong(&lds);
        compute_tiles(args, lds);
        AWAIT_TMA_STORES(0);
        if (is_split_in_cluster(args)) await_cluster();
    }
}

#define TILE_KERNEL(Args)                                                                                    \
    KERNEL_WITH_MAPS(KERNEL_NAME, LOAD_THREADS + THREADS, PERSISTENT, Args) {                                \
        LARGE_SHARED(Pipeline, pipeline);                                                                    \
        take_roles(&args.tile, &maps, pipeline);                                                             \
    }
