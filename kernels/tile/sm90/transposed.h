// The kernel for a transposed A, which passes through registers and so has no producer. wgmma reads a stage
// from LDS, and runs on while the waves that issued it write the next. Stages and epilogue are those of AMD's
// engine.
#pragma once

#include "arch/sm90/wgmma.h"
#include "tile/amd/fetch.h"
#include "tile/amd/store_tile.h"

enum { SLICES = STEP_PIECES / SLICE_PIECES };

static_assert(WAVES_N == 1 && WAVES_M % WARPGROUP_WAVES == 0, "a warpgroup spans the tile's width");
static_assert(STAGES == 2, "a product reads its stage until it ends");

INLINE void start_step(Accumulators *acc, const Piece *stage, int warpgroup) {
    const Piece *a = stage + warpgroup * WARPGROUP_WAVES * MATRIX_SIDE * STEP_PIECES;
    const Piece *b = stage + TILE_M * STEP_PIECES;
    wgmma_fence();
    UNROLL
    for (int index = 0; index < SLICES; index++) {
        UNROLL
        for (int strip = 0; strip < STRIPS; strip++)
            start_product((Format)TYPE, BLOCKS, true, a, b,
                          strip * STRIP_ROWS * STEP_PIECES + index * SLICE_PIECES, index * SLICE_PIECES,
                          acc->of[strip]);
    }
    wgmma_commit();
}

// `is_remainder` is a constant.
INLINE void fetch_step(Fetched *fetched, const Steps *steps, const Offsets *offsets, int step,
                       bool is_remainder) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        const Side side = i ? OF_B : OF_A;
        fetch_pieces(&fetched[side], steps, side, source_at(steps, side, &offsets[side], step), is_remainder);
    }
}

// Then starts the loads of the iteration after, if there is one.
INLINE void write_step(Fetched *fetched, const Steps *steps, const Offsets *offsets, int iteration,
                       char *stage) {
    write_pieces(&fetched[OF_A], OF_A, stage);
    write_pieces(&fetched[OF_B], OF_B, stage);
    fence_async_proxy(); // before the next loads start, as it would wait for them
    if (iteration + 1 < steps->count)
        fetch_step(fetched, steps, offsets, step_at(steps, iteration + 1), false);
}

INLINE uint32_t multiply_k(Accumulators *acc, const Steps *steps, Lds *lds) {
    const int warpgroup = warpgroup_id();
    const Offsets offsets[] = {offsets_of(steps, OF_A), offsets_of(steps, OF_B)};
    Fetched fetched[2] = {{{{0}}}};
    fetch_step(fetched, steps, offsets, remainder_step(steps), true);
    write_step(fetched, steps, offsets, 0, stage_at(lds, 0));
    lds_barrier();
    hold_accumulators(acc->of[0], STRIPS * BLOCKS);
    NO_UNROLL
    for (int iteration = 0, stage = 0; iteration < steps->count; iteration++, stage = next_stage(stage)) {
        start_step(acc, (const Piece *)stage_at(lds, stage), warpgroup);
        if (iteration + 1 < steps->count)
            write_step(fetched, steps, offsets, iteration + 1, stage_at(lds, next_stage(stage)));
        WGMMA_WAIT(0);
        lds_barrier(); // every warpgroup has read this stage, and every wave has written the next
    }
    hold_accumulators(acc->of[0], STRIPS * BLOCKS);
    return 0;
}

INLINE void compute_tile(const TileArgs *args, Tile tile, Lds *lds);

// With several workgroups on a CU, one multiplies while another stores.
#define TILE_KERNEL(Args)                                                                                    \
    KERNEL_SHARING_CU(KERNEL_NAME, THREADS, TILE_N < TILE_M ? 3 : 2, Args) {                                 \
        LARGE_SHARED(Lds, lds);                                                                              \
        compute_tile(&args.tile, tile_of_workgroup(&args.tile), lds);                                        \
    }
