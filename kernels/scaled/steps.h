// A step of K in the scaled tile kernels. The constants in capitals that are not defined here are a row of
// variants.def.
#pragma once

#include "tile/geometry.h"
#include "tile/offsets.h"

#ifndef TYPE
#define TYPE BF16
#endif

#define GREATER(a, b) ((int)(a) > (int)(b) ? (int)(a) : (int)(b))

enum {
    IS_NATIVE = PRODUCT == NATIVE_FP8 || PRODUCT == NATIVE_MX,
    STEP_K = PERSISTENT  ? PERSISTENT_STEP_K(PRODUCT, TILE_M)
             : IS_NATIVE ? 128
                         : 64,
    A_BITS = FORMAT_BITS(A_FORMAT),
    B_BITS = FORMAT_BITS(B_FORMAT),
    // Pieces in a row of one step, in memory.
    A_PIECES = STEP_K * A_BITS / 8 / PIECE_BYTES,
    B_PIECES = STEP_K * B_BITS / 8 / PIECE_BYTES,
    STEP_SCALES = STEP_K / MX_BLOCK,
    SCALES_COLUMNS = !(PRODUCT == NATIVE_MX || PRODUCT == PLAIN),
};

static_assert(!PROMOTES || SCALE_BLOCK % TILE_N == 0, "a tile must have one block scale of B");

typedef enum { OF_A, OF_B } Side;

// The operands from a tile's corner, and the order of its K. The last step may be partial. Except in a
// ring, it takes turn 0 so that the main loop has no tail.
typedef struct {
    const ScaledArgs *args;
    Tile tile;
    Operand a, b;
    int first, count;
    int remainder_k;      // elements in the last step
    bool takes_low_parts; // of an fp16 A, which goes through K twice
} Steps;

INLINE Steps steps_of(const ScaledArgs *args, Tile tile) {
    const uint32_t first = (uint32_t)tile.first_k / STEP_K, last = (uint32_t)(tile.end_k - 1) / STEP_K;
    const Steps steps = {args,
                         tile,
                         a_from_corner(args, tile),
                         b_from_corner(args, tile),
                         (int)first,
                         (int)(last - first + 1),
                         tile.end_k - (int)last * STEP_K,
                         false};
    return steps;
}

INLINE TileRow row_at(const Steps *steps, Side side, int place) {
    return side == OF_A ? row_of_a(steps->args, steps->tile, place)
                        : row_of_b(steps->args, steps->tile, place);
}

INLINE bool splits_a(const Steps *steps) { return PRODUCT == DEQUANTIZED && steps->a.format == AS_FP16; }

INLINE int remainder_step(const Steps *steps) { return steps->first + steps->count - 1; }

// For turns from 1 on. One past the end repeats the tail, so that loads which run ahead stay within the
// operands.
INLINE int step_at(const Steps *steps, int iteration) {
    return steps->first + lesser(iteration, steps->count) - 1;
}
