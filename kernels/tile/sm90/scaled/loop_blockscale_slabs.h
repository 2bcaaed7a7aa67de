// The loop for large fp8 tiles. With the tile's rows as wgmma's second operand, a lane would read 32 of their
// scales from LDS for each product. Here a product is a slab of 64 rows by all the columns, so a lane reads
// two. The warpgroups have alternate slabs, and while one promotes, the other's product runs.
#pragma once

enum { SLAB_ROWS = 64, OWN_SLABS = TILE_M / SLAB_ROWS / PARTS, SLAB_BLOCKS = TILE_N / MATRIX_SIDE };

static_assert(OWN_SLABS * SLAB_BLOCKS == STRIPS, "a lane has as many sums either way");

INLINE int slab_top(int slab, const Lds *lds) { return (slab * PARTS + lds->warpgroup - 1) * SLAB_ROWS; }

// Of one step.
typedef struct {
    uint32_t held[OWN_SLABS][SUM_COLUMNS]; // the lane's words of its rows' pieces of scales
    float of_row[OWN_SLABS][SUM_COLUMNS], of_half[2];
} SlabScales;

INLINE void await_scales(SlabScales *scales, const OwnRows *own, const Steps *steps, int turn,
                         const Lds *lds) {
    const int place = (int)((uint32_t)turn % PIECE_STEPS);
    await_filled_stage(lds);
    UNROLL
    for (int i = 0; i < OWN_SLABS * SUM_COLUMNS; i++) {
        const int row = own->row + i / 2 * PARTS * SLAB_ROWS + i % 2 * 8;
        uint32_t *held = &scales->held[i / 2][i % 2];
        if (!place) *held = lds->ring->scales[lds->stage][row * PIECE_WORDS + own->pair];
        scales->of_row[i / 2][i % 2] = float_from_bits(from_place_in_quad(*held, place));
    }
    UNROLL
    for (int half = 0; half < 2; half++) scales->of_half[half] = weight_scale(own, steps, turn, lds, half);
}

// Leaves the sums slab after slab, for finish_upright.h. A warpgroup's own chain of products and promotions
// bounds the loop, so it reads the next step's scales while a product runs.
INLINE void multiply_upright(TileSums *sums, const OwnRows *own, const Steps *steps, Lds *lds) {
    Sums step[SLAB_BLOCKS] = {{{0}}};
    SlabScales scales = {{{0}}};
    await_scales(&scales, own, steps, 0, lds);
    NO_UNROLL
    for (int turn = 0; turn < steps->count; turn++) {
        const Piece *stage = lds->ring->stages[lds->stage];
        UNROLL
        for (int slab = 0; slab < OWN_SLABS; slab++) {
            hold_sums(step, SLAB_BLOCKS);
            start_step(E4M3, false, stage + slab_top(slab, lds) * STEP_PIECES, stage + PANEL_PIECES, step,
                       SLAB_BLOCKS);
            float factors[2 * SUM_COLUMNS];
            UNROLL
            for (int i = 0; i < 2 * SUM_COLUMNS; i++)
                factors[i] = scales.of_half[i / 2] * scales.of_row[slab][i % 2];
            if (slab == OWN_SLABS - 1) {
                const Lds ahead = stage_ahead(lds, turn + 1 < steps->count);
                await_scales(&scales, own, steps, turn + 1, &ahead);
            }
            AWAIT_PRODUCTS(0);
            hold_sums(step, SLAB_BLOCKS);
            if (slab == OWN_SLABS - 1) release_stage(lds);
            UNROLL
            for (int each = 0; each < SLAB_BLOCKS * LANE_SUMS; each++)
                sums->of[slab * SLAB_BLOCKS + each / LANE_SUMS][0].value[each % LANE_SUMS] +=
                    step[each / LANE_SUMS].value[each % LANE_SUMS] * factors[each / 2 % 4];
            hold_sums(sums->of[slab * SLAB_BLOCKS], SLAB_BLOCKS);
        }
        go_to_next_stage(lds);
    }
}
