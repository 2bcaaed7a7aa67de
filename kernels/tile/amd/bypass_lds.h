// What loop_hold_b.h loads straight into the registers of a matrix instruction: a preshuffled B, and MX
// scales.
#pragma once

#include "tile/amd/fragments.h"

enum {
    FETCHES_A_SCALES = PRODUCT == NATIVE_MX && !A_SCALES_IN_LDS,
    FETCHES_B_SCALES = PRODUCT == NATIVE_MX && !B_SCALES_IN_LDS,
};

// A lane's offsets, and what it has loaded for the next iteration.
typedef struct {
    uint32_t b_offset[BLOCKS], b_scale_offset[BLOCKS], a_scale_offset[STRIPS];
    StepFragment b[BLOCKS];
    uint32_t a_scale[STRIPS];
} Direct;

INLINE uint32_t lane_scale_offset(const ItemView *scales, TileRow at) {
    return offset_if(at.exists,
                     scale_offset(scales, at.row, MX_SCALE_BYTES == 1 ? lane_id() / MATRIX_SIDE : 0));
}

// The plan vouches that these operands hold whole steps, so the remainder needs no mask.
INLINE void fetch_direct(Direct *direct, const Steps *steps, int step) {
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        UNROLL
        for (int i = 0; i < B_DIRECT * lane_pieces(B_PIECES); i++)
            direct->b[block].piece[i] = piece_or_zeros(
                steps->b.codes.data + (uint64_t)step * B_PIECES * SHUFFLE_ROWS * PIECE_BYTES,
                direct->b_offset[block] + (uint32_t)(fragment_piece(0, i) * SHUFFLE_ROWS * PIECE_BYTES));
        if (FETCHES_B_SCALES)
            direct->b[block].scale = item_or_zero(scale_base(&steps->b.scales, step * STEP_SCALES),
                                                  direct->b_scale_offset[block], MX_SCALE_BYTES);
    }
    UNROLL
    for (int strip = 0; strip < FETCHES_A_SCALES * STRIPS; strip++)
        direct->a_scale[strip] = item_or_zero(scale_base(&steps->a.scales, step * STEP_SCALES),
                                              direct->a_scale_offset[strip], MX_SCALE_BYTES);
}

// Starts the loads for iteration 0.
INLINE Direct start_direct(const Steps *steps, int wave) {
    Direct direct = {{0}, {0}, {0}, {{{{0}}, 0}}, {0}};
    const int row = lane_id() % MATRIX_SIDE;
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        const TileRow at = row_at(steps, OF_B, wave_first_column(wave) + block * MATRIX_SIDE + row);
        direct.b_offset[block] =
            offset_if(at.exists, piece_offset(&steps->b.codes, at.row, fragment_piece(lane_id(), 0)));
        direct.b_scale_offset[block] = lane_scale_offset(&steps->b.scales, at);
    }
    UNROLL
    for (int strip = 0; strip < FETCHES_A_SCALES * STRIPS; strip++)
        direct.a_scale_offset[strip] = lane_scale_offset(
            &steps->a.scales, row_at(steps, OF_A, wave_first_row(wave) + strip * STRIP_GAP + row));
    fetch_direct(&direct, steps, remainder_step(steps));
    return direct;
}
