// The main loop for scaled operands, for the variant and for each role.
#pragma once

#include "tile/sm90/scaled/producer.h"
#include "tile/sm90/scaled/read_b.h"

#if TAKES_SLABS
#include "tile/sm90/scaled/loop_blockscale_slabs.h"
#elif PRODUCT != PLAIN
#include "tile/sm90/scaled/loop_blockscale.h"
#else
#include "tile/sm90/multiply.h"
#endif

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    if (lds->is_producer) {
        load_k(steps, lds);
        return 0;
    }
    OwnRows own = own_rows_of(steps, lds);
#if TAKES_SLABS
    multiply_slabs(acc, &own, steps, lds);
#elif PRODUCT == NATIVE_FP8
    multiply_promoted(acc, &own, steps, lds);
#elif PRODUCT == DEQUANTIZED
    if (PROMOTES)
        multiply_promoted(acc, &own, steps, lds);
    else
        multiply_dequantized(acc, &own, steps, lds);
#else
    WITH_STRIPS_FOR(steps->tile.rows, multiply_stages, (Format)TYPE, acc, steps->count, lds);
#endif
    return own.flags;
}
