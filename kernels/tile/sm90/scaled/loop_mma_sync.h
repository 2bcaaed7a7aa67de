// The dequantising loop for a tile of one strip, whose speed is bound by instructions and not by products.
// wgmma would have each lane pick a few codes from every block. With mma.sync the order of K is free, so a
// lane takes one whole block of each of its rows, under one scale, and reads the tokens that go with it.
#pragma once

#include "tile/sm90/scaled/dequantize_a.h"
#include "tile/sm90/scaled/read_b.h"

enum { HALF_PIECES = MX_BLOCK / 2 / PIECE_ELEMENTS }; // of bf16, in half a block

static_assert(STEP_SCALES == 4, "each lane of a quad has a block");

// The second two lanes of a quad take their halves in the other order, which spreads the tokens' banks.
INLINE int own_half(const OwnRows *own, int half) { return half ^ own->pair / 2; }

INLINE Piece read_half_block(const OwnRows *own, const Piece *stage, int j, int half) {
    const Piece *rows = stage + 8 * j * B_PIECES;
    if (B_CODEC == FP8) return rows[b_slot(own->row, 2 * own->pair + own_half(own, half))];
    const uint64_t both = ((const uint64_t *)(rows + b_slot(own->row, own->pair)))[own_half(own, half)];
    const Piece codes = {(uint32_t)both, (uint32_t)(both >> 32), 0, 0};
    return codes;
}

INLINE Piece read_tokens(const OwnRows *own, const Piece *stage, int octet, int half, int i) {
    const int row = own->row % 8,
              piece = own->pair % 2 * 2 * HALF_PIECES + own_half(own, half) * HALF_PIECES + i;
    return stage[own->pair / 2 * PANEL_PIECES + (8 * octet + row) * STEP_PIECES + (piece ^ row_swizzle(row))];
}

// `is_ordinary` and `octets`, of tokens, are constants.
INLINE void multiply_blocks(Accumulator *acc, OwnRows *own, const Piece *stage, const uint32_t *scales,
                            bool is_ordinary, int octets) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        Dequantized rows[ACC_COLUMNS];
        UNROLL
        for (int j = 0; j < ACC_COLUMNS; j++)
            rows[j] = dequantize_own(own, is_ordinary, read_half_block(own, stage, j, half), scales[j]);
        UNROLL
        for (int each = 0; each < HALF_PIECES * octets; each++) {
            const int i = each / octets, octet = each % octets;
            const Fragment weights = {{rows[0].piece[i], rows[1].piece[i]}};
            half_matrix_step(BF16, read_tokens(own, stage, octet, half, i), weights, acc->value + 4 * octet);
        }
    }
}

// Adds one step's products to the accumulator.
INLINE void multiply_few_rows(Accumulator *acc, OwnRows *own, const Steps *steps, int iteration,
                              const Lds *lds) {
    const Piece *stage = lds->pipeline->stages[lds->stage];
    if (brings_scales(steps, iteration)) { // the lane holds its own block's scale for each of four steps
        UNROLL
        for (int j = 0; j < ACC_COLUMNS; j++)
            own->held[j] = byte_of_each_word(*scales_of_row(own, lds, j), own->pair);
        judge_held_scales(own, steps->count - iteration);
    }
    uint32_t scales[ACC_COLUMNS] = {UNIT_SCALE, UNIT_SCALE};
    UNROLL
    for (int j = 0; j < ACC_COLUMNS && !PROMOTES; j++)
        scales[j] = byte_of(own->held[j], (int)((uint32_t)iteration % PIECE_STEPS));
    if (__builtin_expect(!own->is_ordinary, false))
        multiply_blocks(acc, own, stage, scales, false, 2);
    else if (steps->tile.rows <= 8)
        multiply_blocks(acc, own, stage, scales, true, 1);
    else
        multiply_blocks(acc, own, stage, scales, true, 2);
}

// For loop_blockscale.h.
INLINE void start_dequantized_step(Accumulator *acc, OwnRows *own, const Steps *steps, int iteration,
                                   const Lds *lds) {
    const Accumulator zeros = {{0}};
    *acc = zeros;
    multiply_few_rows(acc, own, steps, iteration, lds);
}

INLINE void multiply_dequantized(Accumulators *acc, OwnRows *own, const Steps *steps, Lds *lds) {
    const int flagged_iteration =
        (int)opaque_offset(producer_dequantizes(steps) * (uint32_t)steps->count) - 1;
    NO_UNROLL
    for (int iteration = 0; iteration < steps->count; iteration++) {
        await_filled_stage(lds);
        multiply_few_rows(acc->of[0], own, steps, iteration, lds);
        if (iteration == flagged_iteration) own->flags |= producer_flags(lds, lds->stage)[own->pair];
        release_stage(lds);
        go_to_next_stage(lds);
    }
}
