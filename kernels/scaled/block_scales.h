// The block scales of one step, which go from memory straight to registers.
#pragma once

enum { HALVES = WAVES_N == 1 ? 2 : 1 }; // of the tile, that a wave has sums in

typedef struct {
    uint32_t offset[STRIPS][SUM_COLUMNS];
    uint32_t a[STRIPS][SUM_COLUMNS];
    WeightScale b;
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
    for (int i = 0; i < STRIPS * SUM_COLUMNS; i++)
        scales->a[i / SUM_COLUMNS][i % SUM_COLUMNS] =
            item_or_zero(block_scale_base(&steps->a.scales, index),
                         scales->offset[i / SUM_COLUMNS][i % SUM_COLUMNS], sizeof(float));
    fetch_weight_scale(&scales->b, block_scale_base(&steps->b.scales, index));
}

// Starts the loads for turn 0.
INLINE BlockScales start_block_scales(const Steps *steps, int wave) {
    BlockScales scales = {{{0}}, {{0}}, {{0}, {0}, 0, 0, 0}};
    if (!PROMOTES) return scales;
    scales.b = weight_scale_of(steps->args, steps->tile, HALVES == 2 ? lane_id() % 2 : wave_first_column(wave) >= TILE_N / 2);
    UNROLL
    for (int i = 0; i < STRIPS * SUM_COLUMNS; i++) {
        const int strip = i / SUM_COLUMNS,
                  row = wave_first_row(wave) + strip * STRIP_GAP + sum_column(lane_id(), i % SUM_COLUMNS * 2);
        scales.offset[strip][i % SUM_COLUMNS] = offset_if(
            steps->a.scaling == BLOCK_SCALED && row < steps->tile.rows, row_bytes(&steps->a.scales, row));
    }
    fetch_block_scales(&scales, steps, tail_step(steps));
    return scales;
}

INLINE float recoding_gain(const Factor *factor) { return RECODES && factor->format == E4M3 ? 2 : 1; }

INLINE Factors factors_of(const BlockScales *scales, const Steps *steps) {
    Factors factors = {{{0}}, {0}};
    if (!PROMOTES) return factors;
    const float own = weight_scale_value(&scales->b) * (recoding_gain(&steps->a) * recoding_gain(&steps->b));
    const float shared = HALVES == 2 ? 1 : own;
    if (HALVES == 2) share_weight_scales(own, factors.of_half);
    UNROLL
    for (int i = 0; i < STRIPS * SUM_COLUMNS; i++) {
        float *factor = &factors.of[i / SUM_COLUMNS][i % SUM_COLUMNS];
        *factor = float_from_bits(scales->a[i / SUM_COLUMNS][i % SUM_COLUMNS] | unit_if_unscaled(&steps->a)) *
                  shared;
        HOLD(*factor); // so that the next loads can have the same registers
    }
    return factors;
}

INLINE void promote(TileSums *sums, const Sums *step, const Factors *factors, int strip, int block) {
    const float of_half = HALVES == 2 ? factors->of_half[block * HALVES / BLOCKS] : 1;
    Sums *to = &sums->of[strip][block];
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++) to->value[i] += step->value[i] * (factors->of[strip][i / 2 % SUM_COLUMNS] * of_half);
    HOLD(to->value); // or all of a step's products wait in registers until its end
}
