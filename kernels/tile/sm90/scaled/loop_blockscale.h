// A resident workgroup's loop for block scales, by which each step's sums are multiplied and added to the
// rest.
#pragma once

// What a lane's sums of one step are multiplied by: for its rows, and then for its two columns if they
// differ.
typedef struct {
    float of_row[STRIPS][LANE_SUMS / SUM_COLUMNS], of_column[SUM_COLUMNS];
} Factors;

INLINE Factors factors_of(const OwnRows *own, const Steps *steps, int turn, const Lds *lds) {
    Factors factors = {{{0}},
                       {weight_scale(own, steps, turn, lds, 0), weight_scale(own, steps, turn, lds, 1)}};
    const float shared = steps->args->activation.up_rows ? 1 : factors.of_column[0];
    const uint64_t *pairs = (const uint64_t *)lds->ring->scales[lds->stage] + own->pair;
    UNROLL
    for (int i = 0; i < IS_NATIVE * 2 * STRIPS; i++) {
        float *two = &factors.of_row[i / 2][i % 2 * 2];
        two[0] = float_from_bits((uint32_t)pairs[4 * i]) * shared;
        two[1] = float_from_bits((uint32_t)(pairs[4 * i] >> 32)) * shared;
        hold_float(&two[0]);
        hold_float(&two[1]);
    }
    return factors;
}

INLINE void promote(Sums *sums, Sums *step, const Factors *factors, const OwnRows *own, const Steps *steps,
                    const Lds *lds) {
    if (IS_NATIVE ? steps->args->activation.up_rows : steps->a.scaling == BLOCK_SCALED) {
        const uint32_t *of_rows = lds->ring->scales[lds->stage];
        UNROLL
        for (int each = 0; each < STRIPS * LANE_SUMS; each++) {
            const int strip = each / LANE_SUMS, i = each % LANE_SUMS;
            step[strip].value[i] *=
                IS_NATIVE ? factors->of_column[i / 2 % SUM_COLUMNS]
                          : float_from_bits(of_rows[strip * MATRIX_SIDE + sum_row(own->pair, i)]);
        }
    }
    UNROLL
    for (int each = 0; each < STRIPS * LANE_SUMS; each++) {
        const int strip = each / LANE_SUMS, i = each % LANE_SUMS;
        sums[strip].value[i] += step[strip].value[i] * (IS_NATIVE ? factors->of_row[strip][i / 4 * 2 + i % 2]
                                                                  : factors->of_column[i / 2 % SUM_COLUMNS]);
    }
}

// While one warpgroup promotes, another's product runs.
INLINE void multiply_promoted(TileSums *sums, OwnRows *own, const Steps *steps, Lds *lds) {
    Sums step[STRIPS] = {{{0}}};
    NO_UNROLL
    for (int turn = 0; turn < steps->count; turn++) {
        hold_sums(step, STRIPS);
        await_filled_stage(lds);
#if PRODUCT == WIDENED
        start_widened_step(step, own, steps, turn, lds);
#else
        start_strips(E4M3, false, lds, step, STRIPS);
#endif
        const Factors factors = factors_of(own, steps, turn, lds);
        if (!HAS_FEW_ROWS) AWAIT_PRODUCTS(0);
        hold_sums(step, STRIPS);
        promote(sums->of[0], step, &factors, own, steps, lds);
        wave_barrier(); // every lane has read its scales
        release_stage(lds);
        go_to_next_stage(lds);
    }
}
