// Promotion: a step's block scales go from memory straight to registers, and multiply its products.
#pragma once

#include "tile/amd/recode.h"
#include "tile/steps.h"
#include "tile/weight_scales.h"

enum { HALVES = WAVES_N == 1 ? 2 : 1 }; // of the tile, that a wave has blocks in

enum { LANE_ROWS = STRIPS * ACC_COLUMNS };

typedef struct {
    uint32_t offset[LANE_ROWS], a[LANE_ROWS];
    WeightScales b;
} BlockScales;

// What a lane's products of one step are multiplied by.
typedef struct {
    float of[STRIPS][ACC_COLUMNS];
    float of_half[HALVES]; // B's, if there are two; a single one is already in `of`
} StepScales;

INLINE void fetch_block_scales(BlockScales *scales, const Steps *steps, int step) {
    if (!PROMOTES) return;
    const int index = step / (SCALE_BLOCK / STEP_K);
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++)
        scales->a[i] =
            item_or_zero(block_scale_base(&steps->a.scales, index), scales->offset[i], sizeof(float));
    fetch_weight_scales(&scales->b, HALVES, block_scale_base(&steps->b.scales, index));
}

// Starts the loads for iteration 0.
INLINE BlockScales start_block_scales(const Steps *steps, int wave) {
    BlockScales scales = {
        {0},
        {0},
        weight_scales_of(steps->args, steps->tile, wave_first_column(wave) >= TILE_N / 2, PROMOTES * HALVES)};
    if (!PROMOTES) return scales;
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) scales.offset[i] = token_scale_offset(steps, wave, i);
    fetch_block_scales(&scales, steps, remainder_step(steps));
    return scales;
}

INLINE StepScales step_scales_of(const BlockScales *scales, const Steps *steps) {
    StepScales step_scales = {{{0}}, {0}};
    if (!PROMOTES) return step_scales;
    UNROLL
    for (int half = 0; half < HALVES; half++)
        step_scales.of_half[half] =
            weight_scale(&scales->b, half) * (recoding_gain(&steps->a) * recoding_gain(&steps->b));
    const float shared = HALVES == 2 ? 1 : step_scales.of_half[0];
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        float *factor = &step_scales.of[i / ACC_COLUMNS][i % ACC_COLUMNS];
        *factor = float_from_bits(scales->a[i] | (AS_IS ? 0 : unit_if_unscaled(&steps->a))) * shared;
        HOLD(*factor); // so that the next loads can have the same registers
    }
    return step_scales;
}

INLINE void enter_phase(StepScales *scales, int phase) {}

INLINE void promote(Accumulators *acc, const Accumulator *step, const StepScales *step_scales, int strip,
                    int block) {
    const float of_half = HALVES == 2 ? step_scales->of_half[block * HALVES / BLOCKS] : 1;
    Accumulator *to = &acc->of[strip][block];
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++)
        to->value[i] += step->value[i] * (step_scales->of[strip][i / 2 % ACC_COLUMNS] * of_half);
}
