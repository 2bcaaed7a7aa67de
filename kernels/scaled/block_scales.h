// The block scales of one step, which go from memory straight to registers.
#pragma once

#include "scaled/weight_scales.h"

enum { HALVES = WAVES_N == 1 ? 2 : 1 }; // of the tile, that a wave has sums in

enum { LANE_ROWS = STRIPS * SUM_COLUMNS };

// With wgmma, the lanes of a quad have sums of the same rows, and each loads the scale of one.
#ifdef HAS_WARPGROUPS
enum { SCALE_LOADS = 1 };
INLINE int row_of_load(int i) { return lane_id() % LANE_ROWS; }
INLINE uint32_t scale_of_row(const uint32_t *loaded, int i) { return from_place_in_quad(loaded[0], i); }
#else
enum { SCALE_LOADS = LANE_ROWS };
INLINE int row_of_load(int i) { return i; }
INLINE uint32_t scale_of_row(const uint32_t *loaded, int i) { return loaded[i]; }
#endif

typedef struct {
    uint32_t offset[SCALE_LOADS], a[SCALE_LOADS];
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
    for (int i = 0; i < SCALE_LOADS; i++)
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
    for (int i = 0; i < SCALE_LOADS; i++) {
        const int own = row_of_load(i), row = wave_first_row(wave) + own / SUM_COLUMNS * STRIP_GAP +
                                              sum_column(lane_id(), own % SUM_COLUMNS * 2);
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
        *factor =
            float_from_bits(scale_of_row(scales->a, i) | (AS_IS ? 0 : unit_if_unscaled(&steps->a))) * shared;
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
