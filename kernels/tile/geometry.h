// How a tile's sums are shared among its waves. The constants in capitals that are not defined here are a row
// of tiles.def.
#pragma once

#include "tile/scheduler.h"
#include "util/pixels.h"

// Waves take turns down a strip of the tile, 16 rows each, unless a kernel asks for each wave's rows in one
// run.
#ifndef STRIPS_ADJOIN
#define STRIPS_ADJOIN 0
#endif

enum {
    THREADS = WAVES_M * WAVES_N * WAVE_SIZE,
    LOAD_THREADS = PERSISTENT ? PRODUCER_WAVES * WAVE_SIZE : THREADS,
    STRIP_ROWS = WAVES_M * MATRIX_SIDE,
    STRIPS = TILE_M / STRIP_ROWS,
    STRIP_GAP = STRIPS_ADJOIN ? MATRIX_SIDE : STRIP_ROWS,
    WAVE_GAP = STRIPS_ADJOIN ? STRIPS * MATRIX_SIDE : MATRIX_SIDE,
    BLOCKS = TILE_N / WAVES_N / MATRIX_SIDE, // across a strip, a wave has one run of blocks
};

static_assert(STRIPS * STRIP_ROWS == TILE_M && BLOCKS * MATRIX_SIDE * WAVES_N == TILE_N,
              "waves must take whole blocks");

// In a block, B is the matrix step's `a`, so that a lane's neighbouring sums are neighbouring columns. In a
// resident workgroup they are neighbouring rows.
typedef struct {
    Accumulator of[STRIPS][BLOCKS];
#if PERSISTENT
    int rows; // the strips past them are not multiplied
#endif
} Accumulators;

INLINE Accumulators zero_accumulators(Tile tile) {
    Accumulators acc = {0};
#if PERSISTENT
    acc.rows = tile.rows;
#endif
    return acc;
}

INLINE int wave_first_row(int wave) { return wave / WAVES_N * WAVE_GAP; }
INLINE int wave_first_column(int wave) { return wave % WAVES_N * BLOCKS * MATRIX_SIDE; }
INLINE int next_stage(int stage) { return stage == STAGES - 1 ? 0 : stage + 1; }
