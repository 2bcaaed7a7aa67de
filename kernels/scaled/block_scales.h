// The block scales of one step, which go from memory straight to registers.
#pragma once

typedef struct {
    uint32_t offset[STRIPS][SUM_COLUMNS];
    uint32_t a[STRIPS][SUM_COLUMNS];
    RawScale b;
} BlockScales;

// What a lane's sums of one step are multiplied by.
typedef struct {
    float of[STRIPS][SUM_COLUMNS];
} Factors;

INLINE void fetch_block_scales(BlockScales *scales, const Steps *steps, int step) {
    if (!PROMOTES) return;
    const int index = step / (SCALE_BLOCK / STEP_K);
    UNROLL
    for (int i = 0; i < STRIPS * SUM_COLUMNS; i++)
        scales->a[i / SUM_COLUMNS][i % SUM_COLUMNS] = item_or_zero(scale_base(&steps->a.scales, index), scales->offset[i / SUM_COLUMNS][i % SUM_COLUMNS], sizeof(float));
    scales->b = fetch_block_scale(&steps->b, scale_base(&steps->b.scales, index), 0);
}

// Starts the loads for turn 0.
INLINE BlockScales start_block_scales(const Steps *steps, int wave) {
    BlockScales scales = {{{0}}, {{0}}, {{0}}};
    UNROLL
    for (int i = 0; i < STRIPS * SUM_COLUMNS; i++) {
        const int strip = i / SUM_COLUMNS, row = wave_first_row(wave) + strip * STRIP_GAP + sum_column(lane_id(), i % SUM_COLUMNS * 2);
        scales.offset[strip][i % SUM_COLUMNS] = steps->a.scaling == BLOCK_SCALED && row < steps->rows ? row_bytes(&steps->a.scales, row) : BUFFER_REACH;
    }
    fetch_block_scales(&scales, steps, tail_step(steps));
    return scales;
}

INLINE float recoding_gain(const Factor *factor) { return RECODES && factor->format == E4M3 ? 2 : 1; }

INLINE Factors factors_of(const BlockScales *scales, const Steps *steps) {
    const float shared = block_scale_of(&steps->b, scales->b) * (recoding_gain(&steps->a) * recoding_gain(&steps->b));
    Factors factors;
    UNROLL
    for (int i = 0; i < STRIPS * SUM_COLUMNS; i++)
        factors.of[i / SUM_COLUMNS][i % SUM_COLUMNS] = float_scale(&steps->a, scales->a[i / SUM_COLUMNS][i % SUM_COLUMNS]) * shared;
    return factors;
}

INLINE void promote(Sums *sums, const Sums *step, const float *factors) {
    UNROLL
    for (int i = 0; i < LANE_SUMS; i++) sums->value[i] += step->value[i] * factors[i / 2 % SUM_COLUMNS];
}
