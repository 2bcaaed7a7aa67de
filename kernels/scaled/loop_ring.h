// The main loop of a resident workgroup, for the variant and for each role.
#pragma once

#include "scaled/ring_loader.h"
#include "scaled/ring_weights.h"

#if HAS_FEW_ROWS
#include "scaled/loop_few_rows.h"
#elif PRODUCT == WIDENED
#include "scaled/loop_widened.h"
#endif

#if IS_UPRIGHT
#include "scaled/loop_upright.h"
#elif PROMOTES
#include "scaled/loop_promoted.h"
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
