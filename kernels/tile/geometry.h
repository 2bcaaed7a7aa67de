// How a tile is shared among waves. It is cut into strips of rows. In each strip a wave has 16 rows by a run
// of blocks of 16 columns, and for each block an accumulator.
#pragma once

// The engine defines:
//
//   STEP_K                          the elements of K in one iteration of the main loop
//   STRIPS_ADJOIN                   whether a wave's rows are one run, and not interleaved with other waves'
//   GATE_RUN                        in a gated tile, so many gates' rows alternate with as many ups'
//   LOAD_THREADS                    how many threads load a step
//   STORE_THREADS, store_thread()   how many store together, and which of them this is
//   SUBTILE_COLUMNS                 how many columns they store
#if PERSISTENT
#include "tile/sm90/shape.h"
#else
#include "tile/amd/shape.h"
#endif

enum {
    WAVES = WAVES_M * WAVES_N,
    THREADS = WAVES * WAVE_SIZE,
    STRIP_ROWS = WAVES_M * MATRIX_SIDE,
    STRIPS = TILE_M / STRIP_ROWS,
    BLOCKS = TILE_N / WAVES_N / MATRIX_SIDE,
    // In rows, from a wave's share of one strip to its next, and to the next wave's.
    STRIP_GAP = STRIPS_ADJOIN ? (int)MATRIX_SIDE : (int)STRIP_ROWS,
    WAVE_GAP = STRIPS_ADJOIN ? STRIPS * MATRIX_SIDE : MATRIX_SIDE,
    // In a row of one step, as it lies in memory.
    A_PIECES = STEP_K * A_BITS / 8 / PIECE_BYTES,
    B_PIECES = STEP_K * B_BITS / 8 / PIECE_BYTES,
    STEP_SCALES = STEP_K / MX_BLOCK,
};

static_assert(STRIPS * STRIP_ROWS == TILE_M && BLOCKS * MATRIX_SIDE * WAVES_N == TILE_N,
              "waves must take whole blocks");
static_assert(!PROMOTES || 2 * SCALE_BLOCK % TILE_N == 0,
              "each half of a tile must have one block scale of B");

typedef struct {
    Accumulator of[STRIPS][BLOCKS];
} Accumulators;

INLINE int wave_first_row(int wave) { return wave / WAVES_N * WAVE_GAP; }
INLINE int wave_first_column(int wave) { return wave % WAVES_N * BLOCKS * MATRIX_SIDE; }

// The row of the tile that a lane's ith sum in a strip is for, where B is the product's first operand.
INLINE int lane_row(int wave, int strip, int i) {
    return wave_first_row(wave) + strip * STRIP_GAP + acc_column(lane_id(), i);
}
