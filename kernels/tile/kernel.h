// A kernel of the tile engine. The includer defines its Args, tile_of(args, index) and
// compute_tile(args, tile, lds).
#pragma once

// Each code object includes this once, and LDS has no initialiser.
// NOLINTBEGIN(misc-definitions-in-headers,bugprone-dynamic-static-initializers)
#if RESIDENT
#include "tile/sm90/scheduler.h"

// Where an equal share of registers is too small for a part, the loader gives up some of its own.
enum {
    EQUAL_REGISTERS = 512 / (RESIDENT * (1 + PARTS)) / 8 * 8,
    MOVES_REGISTERS = EQUAL_REGISTERS < 128 || (PARTS == 2 && TILE_M >= 128),
    LOADER_REGISTERS = EQUAL_REGISTERS < 128        ? 64
                       : A_IS_BOXED && TILE_M > 128 ? 40
                                                    : 72,
    PART_REGISTERS = EQUAL_REGISTERS + (EQUAL_REGISTERS - LOADER_REGISTERS) / PARTS / 8 * 8,
};

KERNEL_WITH_MAPS(KERNEL_NAME, LOAD_THREADS + THREADS, RESIDENT, Args) {
    LARGE_SHARED(Ring, ring);
    open_ring(ring, &maps);
    const int warpgroup = warpgroup_id();
    if (warpgroup == 0) {
        if (MOVES_REGISTERS) SHRINK_TO_REGISTERS(LOADER_REGISTERS);
        const Lds lds = {ring, true, 0, false, &maps, ring->patches[0]};
        compute_tiles(&args, lds);
        await_all_copies();
    } else {
        if (MOVES_REGISTERS) GROW_TO_REGISTERS(PART_REGISTERS);
        const int own = PARTS == 1 ? 1 : warpgroup;
        const Lds lds = {ring, false, own, same_in_wave(wave_in_part()) == 0, &maps, ring->patches[own - 1]};
        if (own == 2) pass_turn(&lds);
        compute_tiles(&args, lds);
        AWAIT_STORE_BATCHES(0);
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
