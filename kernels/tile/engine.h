// The tile engine. An operation says how its rows are found, by defining these before it includes this file:
//
//   CUTS_PIECES                         whether K may end inside a piece
//   PADS_A                              whether any step may have zeros in A; not asked with TRANSPOSES_A
//   Operands                            what a thread keeps about its rows
//   sources_of(operands, step)          where its pieces of a step of K are
//
// and is given these, in its chip's own schedule:
//
//   multiply_k(sums, operands, first_k, end_k, lds)
//                                       adds a range of K that starts at a step, and is not empty
//   store_tile(args, tile, sums, lds)   the epilogue
//
// In a resident workgroup every wave makes both calls, but only one that finds_rows(lds) needs its operands.
// kernel.h then makes a kernel of the operation.
//
// One that defines TRANSPOSES_A, before it includes anything, has its A loaded as turn.h says. One that
// defines GATHERS_A gives a resident workgroup tma_load_gathered(copy, operands, tile, step), or leaves A
// with no map.
#pragma once

#if PERSISTENT
#include "tile/sm90/mainloop.h"
#else
#include "tile/steps.h"

#if defined(HAS_COPY_TO_LDS) && !defined(TRANSPOSES_A)
#include "tile/amd/feed_lds.h"
#else
#include "tile/amd/feed_registers.h"
#endif

#ifdef HAS_WARPGROUPS
#include "tile/sm90/loop_transposed.h"
#elif TILE_M * TILE_N >= 256 * 256
#include "tile/amd/loop_ping_pong.h"
#else
#include "tile/amd/loop_prefetch.h"
#endif
#endif

#include "tile/epilogue/epilogue.h"
