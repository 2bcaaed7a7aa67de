// The loop for large fp8 tiles. With the tile's rows as wgmma's second operand, a lane would read 32 of their
// scales from LDS in each step. Here a warpgroup has 64 rows by all the columns, so a lane reads two, and the
// sums change hands once, at the end.
#pragma once

enum { PART_ROWS = TILE_M / PARTS };

static_assert(TILE_M == TILE_N && PATCH_ROWS * PART_COLUMNS * PARTS >= PART_ROWS * TILE_N,
              "the patches hold one warpgroup's sums");

// The swizzle spreads the banks for four rows in a run, and for four that are two apart.
INLINE int handover_slot(int row, int column) {
    return row * TILE_N + (column ^ (row % 4 ^ row / 4 % 2) * 8);
}

INLINE void add_handed_over(TileSums *sums, const Sums *upright, const Lds *lds) {
    const int thread = thread_afresh(), lane = thread % WAVE_SIZE, first = thread / WAVE_SIZE * MATRIX_SIDE;
    uint32_t *both = (uint32_t *)lds->ring->patches;
    UNROLL
    for (int part = 0; part < PARTS; part++) {
        barrier_of_parts(PARTS); // the patches have been read
        if (lds->warpgroup == part + 1) {
            UNROLL
            for (int each = 0; each < STRIPS * LANE_SUMS; each++)
                both[handover_slot(first + sum_column(lane, each % LANE_SUMS),
                                   each / LANE_SUMS * MATRIX_SIDE + sum_row(lane, each % LANE_SUMS))] =
                    bits_from_float(upright[each / LANE_SUMS].value[each % LANE_SUMS]);
        }
        barrier_of_parts(PARTS); // and written
        UNROLL
        for (int each = 0; each < STRIPS / PARTS * LANE_SUMS; each++)
            sums->of[part * STRIPS / PARTS + each / LANE_SUMS][0].value[each % LANE_SUMS] += float_from_bits(
                both[handover_slot(each / LANE_SUMS * MATRIX_SIDE + sum_row(lane, each % LANE_SUMS),
                                   part_first_column(lds) + first + sum_column(lane, each % LANE_SUMS))]);
    }
    barrier_of_parts(PARTS); // they are the epilogue's again
}

INLINE void multiply_upright(TileSums *sums, const OwnRows *own, const Steps *steps, Lds *lds) {
    Sums upright[STRIPS] = {{{0}}}, step[STRIPS] = {{{0}}};
    NO_UNROLL
    for (int turn = 0; turn < steps->count; turn++) {
        hold_sums(step, STRIPS);
        const Piece *stage = await_filled_stage(lds);
        // Read first, since they would wait behind the product.
        const uint32_t *of_rows = lds->ring->scales[lds->stage] + own->row;
        float factors[2][SUM_COLUMNS];
        UNROLL
        for (int i = 0; i < 2 * SUM_COLUMNS; i++)
            factors[i / 2][i % 2] =
                weight_scale(own, steps, turn, lds, i / 2) * float_from_bits(of_rows[8 * (i % 2)]);
        start_step(E4M3, false, stage + part_first_column(lds) * STEP_PIECES, stage + PANEL_PIECES, step,
                   STRIPS);
        AWAIT_PRODUCTS(0);
        hold_sums(step, STRIPS);
        release_stage(lds);
        go_to_next_stage(lds);
        UNROLL
        for (int each = 0; each < STRIPS * LANE_SUMS; each++)
            upright[each / LANE_SUMS].value[each % LANE_SUMS] +=
                step[each / LANE_SUMS].value[each % LANE_SUMS] * factors[each / 4 % 2][each / 2 % 2];
    }
    add_handed_over(sums, upright, lds);
}
