// The block scales of one step, which go from memory straight to registers.
#pragma once

#include "tile/weight_scales.h"

enum { HALVES = WAVES_N == 1 ? 2 : 1 }; // of the tile, that a wave has sums in

enum { LANE_ROWS = STRIPS * SUM_COLUMNS };

typedef struct {
    uint32_t offset[LANE_ROWS], a[LANE_ROWS];
    WeightScales b;
} BlockScales;

// What a lane's sums of one step are multiplied by.
typedef struct {
    float of[STRIPS][SUM_COLUMNS];
    float of_half[HALVES]; // if there are two; else it is in the others already
} Factors;

INLINE void fetch_block_scales(BlockScales *scales, const Steps *steps, int step) {
    if (!PROMOTES) return;
    const int index = step / (SCALE_BLOCK / STEP_K);
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++)
        scales->a[i] =
            item_or_zero(block_scale_base(&steps->a.scales, index), scales->offset[i], sizeof(float));
    fetch_weight_scales(&scales->b, HALVES, block_scale_base(&steps->b.scales, index));
}

// Starts the loads for turn 0.
INLINE BlockScales start_block_scales(const Steps *steps, int wave) {
    BlockScales scales = {
        {0},
        {0},
        weight_scales_of(steps->args, steps->tile, wave_first_column(wave) >= TILE_N / 2, PROMOTES * HALVES)};
    if (!PROMOTES) return scales;
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        const int row =
            wave_first_row(wave) + i / SUM_COLUMNS * STRIP_GAP + sum_column(lane_id(), i % SUM_COLUMNS * 2);
        scales.offset[i] = offset_if(steps->a.scaling == BLOCK_SCALED && row < steps->tile.rows,
                                     row_bytes(&steps->a.scales, row));
    }
    fetch_block_scales(&scales, steps, tail_step(steps));
    return scales;
}

INLINE float recoding_gain(const Factor *factor) { return RECODES && factor->format == E4M3 ? 2 : 1; }

INLINE Factors factors_of(const BlockScales *scales, const Steps *steps) {
    Factors factors = {{{0}}, {0}};
    if (!PROMOTES) return factors;
    UNROLL
    for (int half = 0; half < HALVES; half++)
        factors.of_half[half] =
            weight_scale(&scales->b, half) * (recoding_gain(&steps->a) * recoding_gain(&steps->b));
    const float shared = HALVES == 2 ? 1 : factors.of_half[0];
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        float *factor = &factors.of[i / SUM_COLUMNS][i % SUM_COLUMNS];
        *factor = float_from_bits(scales->a[i] | (AS_IS ? 0 : unit_if_unscaled(&steps->a))) * shared;
        HOLD(*factor); // so that the next loads can have the same registers
    }
    return factors;
}

INLINE void promote(TileSums *sums, const Sums *step, const Factors *factors, int strip, int block) {
    const float of_half = HALVES == 2 ? factors->of_half[block * HALVES / BLOCKS] : 1;
    Sums *to = &sums->of[strip][block];
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++)
        to->value[i] += step->value[i] * (factors->of[strip][i / 2 % SUM_COLUMNS] * of_half);
}
