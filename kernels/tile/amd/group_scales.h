// Promotion by groups: each phase of a step lies in one group, in which every row of B has a scale of its
// own. A lane loads that of one row, and the wave passes them round. The names are those of block_scales.h.
#pragma once

#include "tile/amd/fragments.h"
#include "tile/group_scales.h"

enum {
    WAVE_ROWS = BLOCKS * MATRIX_SIDE, // of B
    PHASE_K = STEP_K / PHASES,
    // Only fp8 weights meet tokens with block scales.
    LANE_ROWS = B_CODEC == FP8 ? STRIPS * ACC_COLUMNS : 0,
};

static_assert((int)WAVE_ROWS <= WAVE_SIZE, "a lane for each row");
static_assert(PHASE_K <= GROUP_K, "a phase must lie in one group");

typedef struct {
    GroupTables tables;
    uint32_t offset, a_offset[GREATER(LANE_ROWS, 1)], a[GREATER(LANE_ROWS, 1)];
    LoadedScale b[PHASES];
} BlockScales;

typedef struct {
    float of_lanes_row[PHASES];
    Accumulator of_b[BLOCKS]; // in the phase under way
    float of_a[GREATER(LANE_ROWS, 1)];
} StepScales;

INLINE void fetch_block_scales(BlockScales *scales, const Steps *steps, int step) {
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++)
        scales->a[i] = item_or_zero(block_scale_base(&steps->a.scales, step / (SCALE_BLOCK / STEP_K)),
                                    scales->a_offset[i], sizeof(float));
    UNROLL
    for (int phase = 0; phase < PHASES; phase++) {
        const int k = step * STEP_K + phase * PHASE_K;
        scales->b[phase] =
            fetch_group_scale(&scales->tables, k, scales->offset, !phase || k < steps->tile.end_k);
    }
}

// Starts the loads for iteration 0.
INLINE BlockScales start_block_scales(const Steps *steps, int wave) {
    const TileRow at = row_at(steps, OF_B, wave_first_column(wave) + lane_id() % WAVE_ROWS);
    BlockScales scales = {group_tables_of(steps->args, steps->tile),
                          opaque_offset(scale_row_offset(steps->args, steps->tile, at.row)),
                          {0},
                          {0},
                          {{0, 0, 0}}};
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) scales.a_offset[i] = token_scale_offset(steps, wave, i);
    fetch_block_scales(&scales, steps, remainder_step(steps));
    return scales;
}

INLINE void enter_phase(StepScales *scales, int phase) {
    UNROLL
    for (int each = 0; each < BLOCKS * ACC_VALUES; each++) {
        const int block = each / ACC_VALUES, i = each % ACC_VALUES;
        scales->of_b[block].value[i] =
            float_from_bits(from_lane(bits_from_float(scales->of_lanes_row[phase]),
                                      (uint32_t)(block * MATRIX_SIDE + acc_row(lane_id(), i))));
    }
}

INLINE StepScales step_scales_of(const BlockScales *scales, const Steps *steps) {
    StepScales step_scales = {{0}, {{{0}}}, {0}};
    UNROLL
    for (int phase = 0; phase < PHASES; phase++) {
        step_scales.of_lanes_row[phase] = group_scale(&scales->tables, scales->b[phase]);
        HOLD(step_scales.of_lanes_row[phase]); // so that the next loads can have the same registers
    }
    UNROLL
    for (int i = 0; i < LANE_ROWS; i++) {
        step_scales.of_a[i] = float_from_bits(scales->a[i] | unit_if_unscaled(&steps->a));
        HOLD(step_scales.of_a[i]);
    }
    enter_phase(&step_scales, 0);
    return step_scales;
}

INLINE void promote(Accumulators *acc, const Accumulator *products, const StepScales *scales, int strip,
                    int block) {
    Accumulator factors = scales->of_b[block];
    UNROLL
    for (int i = 0; i < (LANE_ROWS ? ACC_VALUES : 0); i++)
        factors.value[i] *= scales->of_a[strip * ACC_COLUMNS + i / 2 % ACC_COLUMNS];
    add_elementwise_product(&acc->of[strip][block], *products, factors);
}
