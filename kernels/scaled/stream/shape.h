// How a streaming workgroup shares its work. WAVES_N waves side by side take the tile's weight rows, and
// WAVES_K such teams split each step of K. Every wave multiplies all the tokens.
#pragma once

#include "scaled/args.h"
#include "tile/addresses.h"
#include "util/operand_order.h"

enum {
    WAVES = WAVES_N * WAVES_K,
    THREADS = WAVES * WAVE_SIZE,
    STRIPS = GREATER(TILE_M / MATRIX_SIDE, 1),
    BLOCKS = TILE_N / WAVES_N / MATRIX_SIDE,
    // Rows of tokens in LDS. An fp16 token takes two against dequantised weights: see formats/fp16_parts.h.
    PLACES = GREATER(TILE_M, 2),
    // Here a slice is one fragment of weights as they are stored, and so GROWTH fragments of bf16.
    PIECE_K = 8 * PIECE_BYTES / B_BITS,
    SLICE_K = MATRIX_STEP_PIECES * PIECE_K,
    SLICES = STEP_BYTES / (MATRIX_STEP_PIECES * PIECE_BYTES),
    GROWTH = IS_NATIVE ? 1 : 16 / B_BITS,
    WAVE_K = SLICES * SLICE_K,
    STEP_K = WAVES_K * WAVE_K,
    // A span is 128 of K: one block scale, one word of MX scales, and one product in the chip's own formats.
    WAVE_SPANS = WAVE_K / SCALE_BLOCK,
    SPANS = WAVES_K * WAVE_SPANS,
    SPAN_SLICES = SCALE_BLOCK / SLICE_K,
    // On gfx11, both halves of a wave give the instruction the whole of each row.
    LANES_HOLD_ROWS = (int)FRAGMENT_SLICE_PIECES > (int)FRAGMENT_PIECES,
    // Where the matrix unit shares the VALU, it would spend most of its cycles on the 15 absent tokens.
    TAKES_DOT2 = TILE_M == 1 && DOT2_IS_CHEAPER,
    // A product sums over the four pieces of a fragment's row, which may have different scales. In a wave of
    // 64, a lone token can keep them apart: a lane's sums are of four places, which hold zeros in all but its
    // own column. The first two places are the token's parts, and with NVFP4 the others are those of a
    // piece's second half.
    MASKS_TOKEN =
        TILE_M == 1 && FRAGMENT_PIECES == 1 && (SCALING == NV_SCALED || (GROUP_K && GROUP_K < SLICE_K)),
    SUMS_OWN_PIECES = TAKES_DOT2 || MASKS_TOKEN,
    // Otherwise the four lanes first trade codes, so that each product takes 32 neighbours.
    TRADES_CODES = GROUP_K && GROUP_K < SLICE_K && !SUMS_OWN_PIECES,
};

static_assert(BLOCKS * MATRIX_SIDE * WAVES_N == TILE_N && TILE_N % (2 * MATRIX_SIDE) == 0,
              "waves, and a gated tile's halves, must take whole blocks");
static_assert(SCALE_BLOCK % TILE_N == 0, "a tile must lie in one block of scales");
static_assert(SCALING == UNSCALED || WAVE_K % SCALE_BLOCK == 0, "a wave must take whole spans");

typedef struct {
    Accumulator of[STRIPS][BLOCKS];
} Accumulators;

INLINE int k_team(int wave) { return wave / WAVES_N; }
INLINE int wave_first_column(int wave) { return wave % WAVES_N * BLOCKS * MATRIX_SIDE; }

// The row of weights, from the tile's corner, that a lane's ith piece of a block comes from.
INLINE int row_of_piece(const TileArgs *args, Tile tile, int wave, int block, int i) {
    return row_of_b(args, tile, wave_first_column(wave) + block * MATRIX_SIDE + fragment_row(lane_id(), i),
                    TILE_N / 2)
        .row;
}

// Of so many items that the workgroup's threads share, how many each takes, and which is its ith.
#define SHARE_OF(count) (((count) + THREADS - 1) / THREADS)
INLINE int own_item(int i) { return i * THREADS + thread_id(); }
INLINE bool has_item(int i, int count) { return (i + 1) * THREADS <= count || own_item(i) < count; }
