// A step of a general tile's arithmetic: on CDNA's fp32 and fp64 matrix instructions, and elsewhere in plain
// multiply-adds. Neither rounds an operand. int8 is multiplied in fp32, which holds a step's sums exactly.
#pragma once

#include "general/elements.h"

enum {
    PIECE_REALS = PIECE_BYTES / sizeof(Real),
    ROW_PIECES = GENERAL_STEP / PIECE_REALS,
    OWN_SUMS = TILE * TILE / GENERAL_THREADS,
};

typedef struct __attribute__((aligned(PIECE_BYTES))) {
    Real of[PIECE_REALS];
} Reals;

// One step of A or of B. The extra piece spreads the rows over the banks.
typedef struct {
    Reals rows[TILE][ROW_PIECES + 1];
} Panel;

#ifdef HAS_WIDE_MATRIX
#if SUMS == IN_FP64
#define REAL_STEP fp64_step
#else
#define REAL_STEP fp32_step
#endif

// Four waves have a quarter of the tile each.
enum { BLOCKS = TILE / 2 / MATRIX_SIDE };

INLINE int quarter_row(int block) { return wave_id() / 2 * (TILE / 2) + block * MATRIX_SIDE; }
INLINE int quarter_column(int block) { return wave_id() % 2 * (TILE / 2) + block * MATRIX_SIDE; }

INLINE int sum_row(int i) {
    return quarter_row(i / ACC_VALUES / BLOCKS) + wide_acc_row(SUMS == IN_FP64, lane_id(), i % ACC_VALUES);
}
INLINE int sum_column(int i) { return quarter_column(i / ACC_VALUES % BLOCKS) + lane_id() % MATRIX_SIDE; }

// The order of K is free while both share it, so a lane gives the products its own piece, an element each.
INLINE void multiply_panels(Real *sums, const Panel *a, const Panel *b) {
    UNROLL
    for (int first = 0; first < ROW_PIECES; first += WAVE_SIZE / MATRIX_SIDE) {
        const int row = lane_id() % MATRIX_SIDE, piece = first + lane_id() / MATRIX_SIDE;
        Reals of_a[BLOCKS], of_b[BLOCKS];
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            of_a[block] = a->rows[quarter_row(block) + row][piece];
            of_b[block] = b->rows[quarter_column(block) + row][piece];
        }
        UNROLL
        for (int each = 0; each < PIECE_REALS * BLOCKS * BLOCKS; each++) {
            const int k = each / (BLOCKS * BLOCKS), block = each % (BLOCKS * BLOCKS);
            REAL_STEP(of_a[block / BLOCKS].of[k], of_b[block % BLOCKS].of[k], sums + block * ACC_VALUES);
        }
    }
}
#else
// Threads make a square, which is repeated over the tile.
enum { SQUARE = 16, REPEATS = TILE / SQUARE };

INLINE int sum_row(int i) { return i / REPEATS * SQUARE + thread_id() / SQUARE; }
INLINE int sum_column(int i) { return i % REPEATS * SQUARE + thread_id() % SQUARE; }

INLINE void multiply_panels(Real *sums, const Panel *a, const Panel *b) {
    NO_UNROLL
    for (int piece = 0; piece < ROW_PIECES; piece++) {
        Reals of_b[REPEATS];
        UNROLL
        for (int j = 0; j < REPEATS; j++) of_b[j] = b->rows[sum_column(j)][piece];
        UNROLL
        for (int i = 0; i < REPEATS; i++) {
            const Reals of_a = a->rows[sum_row(i * REPEATS)][piece];
            UNROLL
            for (int each = 0; each < PIECE_REALS * REPEATS; each++)
                sums[i * REPEATS + each % REPEATS] +=
                    of_a.of[each / REPEATS] * of_b[each % REPEATS].of[each / REPEATS];
        }
    }
}
#endif

INLINE void multiply_step(Sum *sums, const Panel *a, const Panel *b) {
#if SUMS == IN_INT32
    Real products[OWN_SUMS] = {0};
    multiply_panels(products, a, b);
    UNROLL
    for (int i = 0; i < OWN_SUMS; i++) sums[i] += (Sum)(int32_t)products[i];
#else
    multiply_panels(sums, a, b);
#endif
}
