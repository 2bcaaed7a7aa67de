// The loop for large fp8 tiles. With the tile's rows as wgmma's second operand, a lane would read 32 of their
// scales from LDS for each product. Here a product is a slab of 64 rows by all the columns, so a lane reads
// two. The warpgroups have alternate slabs, and while one promotes, the other's product runs.
#pragma once

#include "tile/sm90/multiply.h"
#include "tile/sm90/scaled/read_b.h"

enum { SLAB_ROWS = 64, OWN_SLABS = TILE_M / SLAB_ROWS / CONSUMERS, SLAB_BLOCKS = TILE_N / MATRIX_SIDE };

static_assert(OWN_SLABS * SLAB_BLOCKS == STRIPS, "a lane has as many accumulators either way");

INLINE int slab_top(int slab, const Lds *lds) { return (slab * CONSUMERS + lds->warpgroup - 1) * SLAB_ROWS; }

// Of one step.
typedef struct {
    uint32_t held[OWN_SLABS][ACC_COLUMNS]; // the lane's words of its rows' pieces of scales
    float of_row[OWN_SLABS][ACC_COLUMNS], of_half[2];
} SlabScales;

INLINE void await_scales(SlabScales *scales, const OwnRows *own, const Steps *steps, int iteration,
                         const Lds *lds) {
    const int place = (int)((uint32_t)iteration % PIECE_STEPS);
    await_filled_stage(lds);
    UNROLL
    for (int i = 0; i < OWN_SLABS * ACC_COLUMNS; i++) {
        const int row = own->row + i / 2 * CONSUMERS * SLAB_ROWS + i % 2 * 8;
        uint32_t *held = &scales->held[i / 2][i % 2];
        if (!place) *held = lds->pipeline->scales[lds->stage][row * PIECE_WORDS + own->pair];
        scales->of_row[i / 2][i % 2] = float_from_bits(from_place_in_quad(*held, place));
    }
    UNROLL
    for (int half = 0; half < 2; half++)
        scales->of_half[half] = weight_scale(own, steps, iteration, lds, half);
}

// Leaves the accumulators slab after slab, for store_slabs.h. A warpgroup's own chain of products and
// promotions bounds the loop, so it reads the next step's scales while a product runs.
INLINE void multiply_slabs(Accumulators *acc, const OwnRows *own, const Steps *steps, Lds *lds) {
    Accumulator step[SLAB_BLOCKS] = {{{0}}};
    SlabScales scales = {{{0}}};
    await_scales(&scales, own, steps, 0, lds);
    NO_UNROLL
    for (int iteration = 0; iteration < steps->count; iteration++) {
        const Piece *stage = lds->pipeline->stages[lds->stage];
        UNROLL
        for (int slab = 0; slab < OWN_SLABS; slab++) {
            hold_accumulators(step, SLAB_BLOCKS);
            start_step(E4M3, false, stage + slab_top(slab, lds) * STEP_PIECES, stage + PANEL_PIECES, step,
                       SLAB_BLOCKS);
            float step_scales[2 * ACC_COLUMNS];
            UNROLL
            for (int i = 0; i < 2 * ACC_COLUMNS; i++)
                step_scales[i] = scales.of_half[i / 2] * scales.of_row[slab][i % 2];
            if (slab == OWN_SLABS - 1) {
                const Lds ahead = stage_ahead(lds, iteration + 1 < steps->count);
                await_scales(&scales, own, steps, iteration + 1, &ahead);
            }
            WGMMA_WAIT(0);
            hold_accumulators(step, SLAB_BLOCKS);
            if (slab == OWN_SLABS - 1) release_stage(lds);
            UNROLL
            for (int each = 0; each < SLAB_BLOCKS * ACC_VALUES; each++)
                acc->of[slab * SLAB_BLOCKS + each / ACC_VALUES][0].value[each % ACC_VALUES] +=
                    step[each / ACC_VALUES].value[each % ACC_VALUES] * step_scales[each / 2 % 4];
            hold_accumulators(acc->of[slab * SLAB_BLOCKS], SLAB_BLOCKS);
        }
        go_to_next_stage(lds);
    }
}
