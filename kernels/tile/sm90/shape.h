// The shape of the work in a persistent workgroup. Its first warpgroup is the producer, which only loads.
// Each of the others is a consumer, which multiplies and stores a part of the tile: 64 columns, by all its
// rows. B is then wgmma's first operand, which may come from registers, and the rows are its second, of which
// it can take few or many.
#pragma once

#include "arch/sm90/warpgroups.h"
#include "tile/sm90/args.h"
#include "tile/variant.h"

enum {
    CONSUMERS = WAVES_N / WARPGROUP_WAVES,
    PART_COLUMNS = WARPGROUP_WAVES * MATRIX_SIDE,
    STEP_K = PERSISTENT_STEP_K(PRODUCT, TILE_M),
    STRIPS_ADJOIN = false,
    GATE_RUN = 8, // so that a gate's accumulator and its up's are in one lane
    LOAD_THREADS = PRODUCER_WAVES * WAVE_SIZE,
    STORE_THREADS = WARPGROUP_THREADS,
    SUBTILE_COLUMNS = PART_COLUMNS,
};

INLINE int store_thread(void) { return thread_afresh(); }
INLINE int store_lane(void) { return store_thread() % WAVE_SIZE; }
INLINE int wave_in_part(void) { return store_thread() / WAVE_SIZE; }
