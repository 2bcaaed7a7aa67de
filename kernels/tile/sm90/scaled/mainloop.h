// The main loop of a resident workgroup, for the variant and for each role.
#pragma once

#include "tile/sm90/scaled/producer.h"
#include "tile/sm90/scaled/read_b.h"

#if HAS_FEW_ROWS
#include "tile/sm90/scaled/loop_mma_sync.h"
#elif PRODUCT == DEQUANTIZED
#include "tile/sm90/scaled/loop_dequantize.h"
#endif

#if TAKES_SLABS
#include "tile/sm90/scaled/loop_blockscale_slabs.h"
#elif PROMOTES
#include "tile/sm90/scaled/loop_blockscale.h"
#endif

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    if (lds->loads) {
        load_k(steps, lds);
        return 0;
    }
    OwnRows own = own_rows_of(steps, lds);
#if TAKES_SLABS
    multiply_slabs(acc, &own, steps, lds);
#elif PROMOTES
    multiply_promoted(acc, &own, steps, lds);
#elif PRODUCT == DEQUANTIZED
    multiply_dequantized(acc, &own, steps, lds);
#else
    WITH_STRIPS_FOR(acc->rows, multiply_stages, (Format)TYPE, acc, steps->count, lds);
#endif
    return own.flags;
}
