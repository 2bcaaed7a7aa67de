// The tile engine, which computes tiles of a TileArgs. An operation sets what it needs of tile/variant.h's
// constants, includes this file, and is given:
//
//   TILE_KERNEL(Args)             the kernel, for a struct that starts with the TileArgs `tile`
//   steps_of(args, tile)          the tile's range of K
//   multiply_k(acc, steps, lds)   the main loop, which adds that range; returns the fallback flags
//   flags_of_rows(args, tile, lds)
//                                 the flags that a pass before the kernel has raised
//   store_tile(args, tile, acc, flags, lds)
//                                 the epilogue; or if any thread has a flag, tile/fallback.h
//
// It defines compute_tile(args, tile, lds) from those, which every thread calls. dense/dense.c is the
// shortest.
#pragma once

#if IS_SM90
#include "tile/sm90/engine.h"
#else
#include "tile/amd/engine.h"
#endif
