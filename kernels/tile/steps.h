// A tile's range of K, cut into steps, and the operands that they are loaded from.
#pragma once

#include "tile/addresses.h"
#include "tile/geometry.h"

typedef enum { OF_A, OF_B } Side;

typedef struct Gather Gather; // an operation's own; see tile/operand.h

typedef struct {
    const TileArgs *args;
    Tile tile;
    Operand a, b;         // from the tile's corner
    const Gather *gather; // for the operation to set, if it gathers an operand
    int first, count;
    int remainder_k;      // the elements in the last step, which may be partial
    bool takes_low_parts; // of an fp16 A, which goes through K twice; see formats/fp16_parts.h
} Steps;

// The tile's range starts at a step, and is not empty.
INLINE Steps steps_of(const TileArgs *args, Tile tile) {
    const uint32_t first = (uint32_t)tile.first_k / STEP_K, last = (uint32_t)(tile.end_k - 1) / STEP_K;
    const Steps steps = {args, tile,       a_from_corner(args, tile), b_from_corner(args, tile),
                         0,    (int)first, (int)(last - first + 1),   tile.end_k - (int)last * STEP_K,
                         false};
    return steps;
}

INLINE const Operand *operand_of(const Steps *steps, Side side) {
    return side == OF_A ? &steps->a : &steps->b;
}

INLINE TileRow row_at(const Steps *steps, Side side, int place) {
    return side == OF_A ? row_of_a(steps->args, steps->tile, place)
                        : row_of_b(steps->args, steps->tile, place, GATE_RUN);
}

INLINE bool splits_a(const Steps *steps) { return CONVERTS_A && steps->a.format == AS_FP16; }

// Iteration 0 takes this step, so that the main loop has no remainder to mask.
INLINE int remainder_step(const Steps *steps) { return steps->first + steps->count - 1; }

// The step of an iteration from 1 on.
INLINE int step_at(const Steps *steps, int iteration) { return steps->first + iteration - 1; }

// The same for loads that run ahead. Past the end it repeats the remainder, to stay within the operands.
INLINE int bounded_step_at(const Steps *steps, int iteration) {
    return step_at(steps, lesser(iteration, steps->count));
}

// Of the block scales of the ith row of A that a lane has sums of.
INLINE uint32_t token_scale_offset(const Steps *steps, int wave, int i) {
    const int row = lane_row(wave, i / ACC_COLUMNS, i % ACC_COLUMNS * 2);
    return offset_if(steps->a.scaling == BLOCK_SCALED && row < steps->tile.rows,
                     row_bytes(&steps->a.scales, row));
}
