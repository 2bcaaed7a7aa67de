// The loop for block scales, which promotes each step's products.
#pragma once

#include "tile/sm90/multiply.h"
#include "tile/sm90/scaled/read_b.h"

#if HAS_FEW_ROWS
#include "tile/sm90/scaled/loop_mma_sync.h"
#elif PRODUCT == DEQUANTIZED
#include "tile/sm90/scaled/loop_dequantize.h"
#endif

// What a lane's products of one step are multiplied by: for its rows, and then for its two columns if they
// differ.
typedef struct {
    float of_row[STRIPS][ACC_VALUES / ACC_COLUMNS], of_column[ACC_COLUMNS];
} StepScales;

INLINE StepScales step_scales_of(const OwnRows *own, const Steps *steps, int iteration, const Lds *lds) {
    StepScales step_scales = {
        {{0}}, {weight_scale(own, steps, iteration, lds, 0), weight_scale(own, steps, iteration, lds, 1)}};
    const float shared = steps->args->out.activation.up_rows ? 1 : step_scales.of_column[0];
    const uint64_t *pairs = (const uint64_t *)lds->pipeline->scales[lds->stage] + own->pair;
    UNROLL
    for (int i = 0; i < IS_NATIVE * 2 * STRIPS; i++) {
        float *two = &step_scales.of_row[i / 2][i % 2 * 2];
        two[0] = float_from_bits((uint32_t)pairs[4 * i]) * shared;
        two[1] = float_from_bits((uint32_t)(pairs[4 * i] >> 32)) * shared;
        hold_float(&two[0]);
        hold_float(&two[1]);
    }
    return step_scales;
}

INLINE void promote(Accumulator *acc, Accumulator *step, const StepScales *step_scales, const OwnRows *own,
                    const Steps *steps, const Lds *lds) {
    if (IS_NATIVE ? steps->args->out.activation.up_rows : steps->a.scaling == BLOCK_SCALED) {
        const uint32_t *of_rows = lds->pipeline->scales[lds->stage];
        UNROLL
        for (int each = 0; each < STRIPS * ACC_VALUES; each++) {
            const int strip = each / ACC_VALUES, i = each % ACC_VALUES;
            step[strip].value[i] *=
                IS_NATIVE ? step_scales->of_column[i / 2 % ACC_COLUMNS]
                          : float_from_bits(of_rows[strip * MATRIX_SIDE + acc_row(own->pair, i)]);
        }
    }
    UNROLL
    for (int each = 0; each < STRIPS * ACC_VALUES; each++) {
        const int strip = each / ACC_VALUES, i = each % ACC_VALUES;
        acc[strip].value[i] +=
            step[strip].value[i] * (IS_NATIVE ? step_scales->of_row[strip][i / 4 * 2 + i % 2]
                                              : step_scales->of_column[i / 2 % ACC_COLUMNS]);
    }
}

// While one warpgroup promotes, another's product runs.
INLINE void multiply_promoted(Accumulators *acc, OwnRows *own, const Steps *steps, Lds *lds) {
    Accumulator step[STRIPS] = {{{0}}};
    NO_UNROLL
    for (int iteration = 0; iteration < steps->count; iteration++) {
        hold_accumulators(step, STRIPS);
        await_filled_stage(lds);
#if PRODUCT == DEQUANTIZED
        start_dequantized_step(step, own, steps, iteration, lds);
#else
        start_strips(E4M3, false, lds, step, STRIPS);
#endif
        const StepScales step_scales = step_scales_of(own, steps, iteration, lds);
        if (!HAS_FEW_ROWS) WGMMA_WAIT(0);
        hold_accumulators(step, STRIPS);
        promote(acc->of[0], step, &step_scales, own, steps, lds);
        wave_barrier(); // every lane has read its scales
        release_stage(lds);
        go_to_next_stage(lds);
    }
}
