// The main loop of a resident workgroup, for the variant and for each role.
#pragma once

#include "tile/sm90/scaled/producer.h"
#include "tile/sm90/scaled/read_b.h"

#if HAS_FEW_ROWS
#include "tile/sm90/scaled/loop_mma_sync.h"
#elif PRODUCT == WIDENED
#include "tile/sm90/scaled/loop_dequantize.h"
#endif

#if IS_UPRIGHT
#include "tile/sm90/scaled/loop_blockscale_slabs.h"
#elif PROMOTES
#include "tile/sm90/scaled/loop_blockscale.h"
#endif

// Adds the tile's range of K. Returns the thread's marks.
INLINE uint32_t multiply_k(TileSums *sums, const Steps *steps, Lds *lds) {
    if (lds->loads) {
        load_k(steps, lds);
        return 0;
    }
    OwnRows own = own_rows_of(steps, lds);
#if IS_UPRIGHT
    multiply_upright(sums, &own, steps, lds);
#elif PROMOTES
    multiply_promoted(sums, &own, steps, lds);
#elif PRODUCT == WIDENED
    multiply_widened(sums, &own, steps, lds);
#else
    WITH_STRIPS_FOR(sums->rows, multiply_stages, (Format)TYPE, sums, steps->count, lds);
#endif
    return own.marks;
}
