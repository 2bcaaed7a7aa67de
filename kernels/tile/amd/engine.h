// The tile engine for scaled operands, where all waves load and multiply: this chip's feed and main loop for
// the variant.
//
// A feed has start_feed(), and these calls that a loop makes in each turn:
//
//   release_b()            the wave has read the stage's B
//   release_stage()        and the rest of it
//   acquire_next_stage()   returns when the next can be read
//   refill_stage()         follows that, while there is a turn PREFETCH_DISTANCE to load
//   refill_beside()        follows each product then, in loop_quarters.h, so that copies can be spread out
#pragma once

#include "tile/amd/stage.h"

// OCP's e4m3 on a chip whose own is FNUZ. The codes stay, and are then worth half.
#if PRODUCT == NATIVE_FP8 && !AS_IS
enum { RECODES = NATIVE_E4M3 == E4M3_FNUZ };
#else
enum { RECODES = false };
#endif

INLINE Piece recoded(Piece codes, uint32_t *flags) {
    flag_special_codes(codec_of(E4M3), true, codes, flags);
    return as_fnuz(codes);
}

#if defined(HAS_COPY_TO_LDS) && !defined(FEEDS_BY_TDM)
enum { COPIES_PIECES = true };
#else
enum { COPIES_PIECES = false };
#endif

#define TAKES_QUARTERS (TILE_M * TILE_N >= 256 * 256 && !SCALES_DIRECT)

#ifdef FEEDS_BY_TDM
#include "tile/amd/feed_tdm.h"
#elif TAKES_QUARTERS
#include "tile/amd/feed_lds_halves.h"
#elif defined(HAS_COPY_TO_LDS) && PRODUCT != DEQUANTIZED
#include "scaled/feed_copied.h"
#else
#include "scaled/feed_staged.h"
#endif

#include "tile/amd/block_scales.h"

#if TAKES_QUARTERS
#include "tile/amd/loop_one_wave.h"
#else
#include "tile/amd/loop_hold_b.h"
#endif
