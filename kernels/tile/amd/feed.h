// A feed brings steps of K from memory into the stages of LDS. This picks the variant's. Each has a Feed,
// whose `flags` are the thread's fallback flags, and:
//
//   PREFETCH_DISTANCE      how many iterations ahead a refill is
//   start_feed()           returns when iteration 0 is in stage 0 for all to read
//
// and these, which a main loop calls in each iteration. The first two may swap places:
//
//   release_b()            the wave has read the stage's B; for the loops that hold B
//   release_stage()        it has read the rest of the stage
//   acquire_next_stage()   returns when the next stage can be read
//   refill_stage()         only while there is an iteration PREFETCH_DISTANCE ahead to load
//
// A feed does its work in whichever of them suits it. Their `refills` says whether the last will be called.
//
// Three loops order a refill's copies themselves: loop_prefetch.h where the feed defines SPREADS_REFILL,
// loop_one_wave.h through refill_beside(), and loop_ping_pong.h, which takes copies.h and no feed.
#pragma once

#include "tile/geometry.h"

#if FEEDS_BY_TDM
#include "tile/amd/feed_tdm.h"
#elif IS_HUGE_TILE && COPIES_TO_LDS
#include "tile/amd/feed_lds_halves.h"
#elif COPIES_TO_LDS && PRODUCT != DEQUANTIZED && !((A_LAYOUT | B_LAYOUT) & TRANSPOSED)
#include "tile/amd/feed_lds.h"
#else
#include "tile/amd/feed_registers.h"
#endif
