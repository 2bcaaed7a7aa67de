// The dequantising loop. Weights go from LDS to registers as codes, and become bf16 there while the other
// consumer's products run, so each is dequantised once for all the tile's rows.
#pragma once

#include "tile/sm90/scaled/dequantize_a.h"
#include "tile/sm90/scaled/read_b.h"

// Of 32 codes in a row, the pair that a lane has in each eight, as LDS gives them.
INLINE Piece read_block(const OwnRows *own, const Lds *lds, int j, int block) {
    const char *rows = (const char *)(lds->pipeline->stages[lds->stage] + 8 * j * B_PIECES);
    if (B_CODEC == FP4) return *(const Piece *)(rows + own->codes[block]);
    const uint16_t *low = (const uint16_t *)(rows + own->codes[2 * block % B_PIECES]),
                   *high = (const uint16_t *)(rows + own->codes[(2 * block + 1) % B_PIECES]);
    const Piece codes = {low[0], low[4], high[0], high[4]};
    return codes;
}

// What a lane dequantises in one step.
typedef struct {
    Piece blocks[STEP_SCALES][ACC_COLUMNS];
    uint32_t scales[ACC_COLUMNS]; // a byte for each block
} OwnStep;

INLINE OwnStep read_step(OwnRows *own, const Steps *steps, int iteration, const Lds *lds) {
    if (brings_scales(steps, iteration)) { // each lane of a quad holds a word
        UNROLL
        for (int j = 0; j < ACC_COLUMNS; j++)
            own->held[j] = ((const uint32_t *)scales_of_row(own, lds, j))[own->pair];
        judge_held_scales(own, (steps->count - iteration) * STEP_SCALES - own->pair * SCALE_RUN);
    }
    const uint32_t first = (uint32_t)iteration % PIECE_STEPS * STEP_SCALES;
    OwnStep step;
    UNROLL
    for (int j = 0; j < ACC_COLUMNS && !PROMOTES; j++)
        step.scales[j] = from_place_in_quad(own->held[j], (int)(first / SCALE_RUN)) >> first % SCALE_RUN * 8;
    UNROLL
    for (int i = 0; i < STEP_SCALES * ACC_COLUMNS; i++)
        step.blocks[i / 2][i % 2] = read_block(own, lds, i % 2, i / 2);
    return step;
}

INLINE Piece dequantize_block(OwnRows *own, bool is_ordinary, const OwnStep *step, int block, int j) {
    const Piece read = step->blocks[block][j];
    const uint32_t scale = PROMOTES ? (uint32_t)UNIT_SCALE : byte_of(step->scales[j], block);
    const Piece codes = {B_CODEC == FP4 ? byte_of_each_word(read, own->pair)
                                        : pair_of_halves(read.x, read.y, false),
                         B_CODEC == FP4 ? 0 : pair_of_halves(read.z, read.w, false), 0, 0};
    return dequantize_own(own, is_ordinary, codes, scale).piece[0];
}

INLINE void dequantize_step(Piece *slices, OwnRows *own, bool is_ordinary, const OwnStep *step) {
    UNROLL
    for (int block = 0; block < STEP_SCALES; block++) {
        const Piece top = dequantize_block(own, is_ordinary, step, block, 0),
                    bottom = dequantize_block(own, is_ordinary, step, block, 1);
        const Piece low = {top.x, bottom.x, top.y, bottom.y}, high = {top.z, bottom.z, top.w, bottom.w};
        slices[2 * block] = low;
        slices[2 * block + 1] = high;
    }
}

typedef struct {
    Piece slices[2 * STEP_SCALES];
} WideStep;

INLINE WideStep dequantized_step(OwnRows *own, const OwnStep *step) {
    WideStep wide;
    if (__builtin_expect(own->is_ordinary, true))
        dequantize_step(wide.slices, own, true, step);
    else
        dequantize_step(wide.slices, own, false, step);
    UNROLL
    for (int i = 0; i < 2 * STEP_SCALES; i++) hold_piece(&wide.slices[i]);
    return wide;
}

// It takes all strips, since the compiler would keep registers for each width's weights.
INLINE void start_dequantized(Accumulator *acc, const WideStep *wide, const Lds *lds) {
    await_ping_pong(lds);
    wgmma_fence();
    UNROLL
    for (int i = 0; i < 2 * STEP_SCALES; i++)
        start_held_product(STRIPS, !PROMOTES || i, wide->slices[i], lds->pipeline->stages[lds->stage],
                           i / 4 * PANEL_PIECES + i % 4 * SLICE_PIECES, acc);
    wgmma_commit();
    pass_ping_pong(lds);
}

// For loop_blockscale.h: the accumulators become one step's, once its products have been awaited.
INLINE void start_dequantized_step(Accumulator *acc, OwnRows *own, const Steps *steps, int iteration,
                                   const Lds *lds) {
    const OwnStep step = read_step(own, steps, iteration, lds);
    const WideStep wide = dequantized_step(own, &step);
    start_dequantized(acc, &wide, lds);
}

// The compiler keeps a product's weights in their registers only until the next wait, whatever that leaves in
// flight. So each wait is for all products.
INLINE void multiply_dequantized(Accumulators *acc, OwnRows *own, const Steps *steps, Lds *lds) {
    hold_accumulators(acc->of[0], STRIPS);
    NO_UNROLL
    for (int iteration = 0; iteration < steps->count; iteration++) {
        await_filled_stage(lds);
        const OwnStep step = read_step(own, steps, iteration, lds);
        WGMMA_WAIT(0);
        release_stage_before(lds, iteration);
        const WideStep wide = dequantized_step(own, &step);
        start_dequantized(acc->of[0], &wide, lds);
        go_to_next_stage(lds);
    }
    if (producer_dequantizes(steps)) own->flags |= producer_flags(lds, stage_before(lds))[own->pair];
    WGMMA_WAIT(0);
    hold_accumulators(acc->of[0], STRIPS);
    release_stage_before(lds, true);
}
