// A kernel of the tile engine. The includer defines its Args, tile_of(args, index) and
// compute_tile(args, tile, lds).
#pragma once

// Each code object includes this once, and LDS has no initialiser.
// NOLINTBEGIN(misc-definitions-in-headers,bugprone-dynamic-static-initializers)
#if PERSISTENT
#include "tile/sm90/scheduler.h"

// Where an equal share of registers is too small for a part, the loader gives up some of its own.
enum {
    EQUAL_REGISTERS = 512 / (PERSISTENT * (1 + CONSUMERS)) / 8 * 8,
    MOVES_REGISTERS = EQUAL_REGISTERS < 128 || (CONSUMERS == 2 && TILE_M >= 128),
    PRODUCER_REGISTERS = EQUAL_REGISTERS < 128              ? 64
                         : A_ALWAYS_HAS_MAP && TILE_M > 128 ? 40
                                                            : 72,
    CONSUMER_REGISTERS = EQUAL_REGISTERS + (EQUAL_REGISTERS - PRODUCER_REGISTERS) / CONSUMERS / 8 * 8,
};

KERNEL_WITH_MAPS(KERNEL_NAME, LOAD_THREADS + THREADS, PERSISTENT, Args) {
    LARGE_SHARED(Pipeline, pipeline);
    open_pipeline(pipeline, &maps);
    const int warpgroup = warpgroup_id();
    if (warpgroup == 0) {
        if (MOVES_REGISTERS) SHRINK_TO_REGISTERS(PRODUCER_REGISTERS);
        const Lds lds = {pipeline, true, 0, false, &maps, pipeline->patches[0]};
        compute_tiles(&args, lds);
        await_all_copies();
    } else {
        if (MOVES_REGISTERS) GROW_TO_REGISTERS(CONSUMER_REGISTERS);
        const int own = CONSUMERS == 1 ? 1 : warpgroup;
        const Lds lds = {
            pipeline, false, own, same_in_wave(wave_in_part()) == 0, &maps, pipeline->patches[own - 1]};
        if (own == 2) pass_ping_pong(&lds);
        compute_tiles(&args, lds);
        AWAIT_TMA_STORES(0);
        if (is_split_in_cluster(&args.tile)) await_cluster();
    }
}
#else
KERNEL_SHARING_CU(KERNEL_NAME, THREADS, CU_WORKGROUPS, Args) {
    LARGE_SHARED(Lds, lds);
    compute_tile(&args, tile_of(&args, group_x()), lds);
}
#endif
// NOLINTEND(misc-definitions-in-headers,bugprone-dynamic-static-initializers)
