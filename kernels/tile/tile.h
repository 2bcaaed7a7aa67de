// How a tile's 16-bit operands lie in LDS, and each thread's share of loading them.
#pragma once

#include "tile/geometry.h"
#include "util/scalar.h"

enum {
    LOAD_ROWS = LOAD_THREADS / STEP_PIECES, // what one load of every thread covers
    A_LOADS = TILE_M / LOAD_ROWS,
    B_LOADS = TILE_N / LOAD_ROWS,
    LOADS = A_LOADS + B_LOADS,
    STAGE_PIECES = LOADS * LOAD_THREADS,
    CU_WORKGROUPS = TILE_M * TILE_N > 128 * 128 ? 1 : 2, // with two, one multiplies while the other stores
    SCALES_COLUMNS = false,
};

static_assert(A_LOADS * LOAD_ROWS == TILE_M && B_LOADS * LOAD_ROWS == TILE_N,
              "threads must share loads evenly");
static_assert(LOAD_ROWS % MATRIX_SIDE == 0, "all of a thread's rows must have one swizzle");

// A stage is one step of K: A's rows and then B's, each with its pieces swizzled.
#if PERSISTENT
#ifdef GATHERS_A
enum { A_ALWAYS_HAS_MAP = false };
#else
enum { A_ALWAYS_HAS_MAP = true };
#endif
enum {
    A_BYTES = TILE_M * STEP_PIECES * PIECE_BYTES,
    B_ALWAYS_HAS_MAP = true,
    MULTIPLIES_A_IN_LDS = true,
    MULTIPLIES_B_IN_LDS = true,
    STAGE_SCALE_WORDS = 0,
    CONSUMERS_PING_PONG = false,
    PATCH_ROWS = TILE_M < 64 ? 32 : 64
};
#include "tile/sm90/pipeline.h"
#else
typedef union {
    Piece stages[STAGES * STAGE_PIECES];
    uint32_t acc[STAGES * STAGE_PIECES * 4]; // the bits of floats on their way out
} Lds;

INLINE bool finds_rows(const Lds *lds) { return true; }
#endif

INLINE int stage_slot(int row, int piece) { return row * STEP_PIECES + (piece ^ row_swizzle(row)); }

// A thread's ith load fills slot i * LOAD_THREADS + thread_id(), since a copy straight to LDS can only write
// a wave's pieces in a row. So the swizzle is applied to the piece that it reads.
INLINE int own_piece(void) { return thread_id() % STEP_PIECES ^ row_swizzle(thread_id() / STEP_PIECES); }
INLINE uint32_t own_piece_bytes(void) { return (uint32_t)own_piece() * PIECE_BYTES; }

INLINE int own_row(int i) { return i * LOAD_ROWS + thread_id() / STEP_PIECES; }

// Where a thread's pieces of one step are. An offset with the bit BUFFER_REACH set stands for zeros.
typedef struct {
    const char *a, *b;
    uint32_t offset[LOADS]; // A's, then B's
#ifdef TRANSPOSES_A
    uint32_t k_bytes; // from one k to the next in A
#endif
} Sources;

#ifdef TRANSPOSES_A
#include "tile/amd/transpose.h"
INLINE int piece_of_load(int i) { return i < A_LOADS ? transposed_piece() : own_piece(); }
#else
INLINE int piece_of_load(int i) { return own_piece(); }
#endif

INLINE const char *base_of(const Sources *sources, int i) { return i < A_LOADS ? sources->a : sources->b; }
INLINE uint32_t step_bytes(int step) { return (uint32_t)step * STEP_PIECES * PIECE_BYTES; }

// Rows past the end are masked. Loading the last row in their place would queue them all on one line of the
// L2.
INLINE void offset_plain_rows(uint32_t *offsets, int loads, int rows, uint32_t row_bytes) {
    UNROLL
    for (int i = 0; i < loads; i++)
        offsets[i] = own_row(i) < rows ? (uint32_t)own_row(i) * row_bytes + own_piece_bytes() : BUFFER_REACH;
}
