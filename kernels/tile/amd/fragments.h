// A lane's operands on their way from LDS to a matrix instruction, for the loops that hold B. A step is read
// in one phase, or in two.
#pragma once

#include "tile/amd/stage.h"

enum {
    // Two phases take half the registers, but each is promoted. That pays where a lane holds whole rows.
    PROMOTES_WHOLE_STEPS = PROMOTES && GROUP_K != MX_BLOCK && (int)SLICE_LANE_PIECES < (int)SLICE_PIECES,
    PHASES = PRODUCT == NATIVE_FP8 || PRODUCT == NATIVE_MX || IS_HUGE_TILE || PROMOTES_WHOLE_STEPS ? 1 : 2,
    SLICES = GREATER(GREATER(A_PIECES, B_LDS_PIECES), STEP_PIECES) / SLICE_PIECES / PHASES,
};

// A lane's share of 16 rows over one phase.
typedef struct {
    Piece piece[SLICES * SLICE_LANE_PIECES];
    uint32_t scale;
} StepFragment;

INLINE int lane_pieces(int row_pieces) { return row_pieces / PHASES / SLICE_PIECES * SLICE_LANE_PIECES; }
INLINE int fragment_piece(int lane, int i) {
    return i / SLICE_LANE_PIECES * SLICE_PIECES + slice_column(lane, i % SLICE_LANE_PIECES);
}

// Where a wave's first rows are in a stage. What follows from there is constant, and so costs no arithmetic.
typedef struct {
    int rows, scales;
    bool is_preshuffled;
} Places;

INLINE Places places_of(const Steps *steps, Side side, int wave_row) {
    Places places = {row_place(side, wave_row), scale_row_place(side, wave_row),
                     side == OF_B && is_preshuffled(&steps->b)};
    HOLD_SCALAR(places.rows); // or the compiler adds the constants up, past what an instruction can hold
    HOLD_SCALAR(places.scales);
    return places;
}

INLINE int own_place(Places places, Side side, int i) {
    return read_place(side, lane_id() % MATRIX_SIDE, fragment_piece(lane_id(), i), places.is_preshuffled);
}

INLINE void read_fragment(StepFragment *fragment, const char *stage, Side side, Places places, int phase,
                          int row) {
    const int pieces = lane_pieces(lds_pieces(side));
    UNROLL
    for (int i = 0; i < pieces; i++)
        fragment->piece[i] =
            read_slice_piece(stage + places.rows + own_place(places, side, phase * pieces + i) +
                             (row_place(side, row) - row_place(side, 0)));
    if (side == OF_A ? !A_SCALES_IN_LDS : !B_SCALES_IN_LDS) return;
    const char *scale = stage + places.scales + scale_lane_place(lane_id()) +
                        (scale_row_place(side, row) - scale_row_place(side, 0));
    fragment->scale = !SCALE_WORDS       ? *(const uint32_t *)scale
                      : MX_PRODUCTS == 2 ? *(const uint16_t *)scale
                                         : *(const uint8_t *)scale;
}

// B is the instruction's first operand, so that a lane's neighbouring values are neighbouring columns.
INLINE void add_product(Accumulator *acc, const StepFragment *a, const StepFragment *b) {
#if PRODUCT == NATIVE_MX
    MX_STEP(B_FORMAT, b->piece, b->scale, A_FORMAT, a->piece, a->scale, acc);
#if SCALE_WORDS
    const int of_a = lane_pieces(A_PIECES), of_b = lane_pieces(B_PIECES);
    const Piece second_b[] = {b->piece[of_b / 2], b->piece[of_b - 1]},
                second_a[] = {a->piece[of_a / 2], a->piece[of_a - 1]};
    if (MX_PRODUCTS == 2) MX_STEP_BY_BYTE(1, B_FORMAT, second_b, b->scale, A_FORMAT, second_a, a->scale, acc);
#endif
#elif PRODUCT == NATIVE_FP8
    fp8_step(b->piece, a->piece, acc);
#else
    UNROLL
    for (int i = 0; i < SLICES * SLICE_LANE_PIECES; i += SLICE_LANE_PIECES)
        PRODUCT == NATIVE_INT8 ? int8_step(b->piece + i, a->piece + i, acc)
                               : slice_step(TYPE, b->piece + i, a->piece + i, acc);
#endif
}
