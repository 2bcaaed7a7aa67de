// Which tiles a persistent workgroup takes. Its first wave finds each, and posts it for all.
#pragma once

#include "tile/sm90/pipeline.h"

INLINE void compute_tile(const TileArgs *args, Tile tile, Lds *lds); // the operation's

// Without a counter, each round's tiles start one workgroup further on, or one could get only the ragged
// ones.
INLINE int index_after(const TileArgs *args, int index) {
    const int groups = groups_across();
    if (args->schedule.tiles <= groups) return args->schedule.tiles;
    if (args->schedule.counter)
        return groups + same_in_wave(lane_id() ? 0 : count_up(args->schedule.counter, args->schedule.tiles));
    return index + groups + 1 - ((index + 1) % groups ? 0 : groups);
}

// After the last, it has no rows.
INLINE Tile next_tile(const TileArgs *args, int *index) {
    Tile tile = {0};
    NO_UNROLL
    while (tile.rows <= 0) {
        *index = *index < 0 ? group_x() : index_after(args, *index);
        if (*index >= args->schedule.tiles) break;
        tile = IS_SCALED ? find_tile(args, *index, TILE_M, args->schedule.run * TILE_N)
                         : tile_in_order(args, (uint32_t)*index, TILE_M, TILE_N);
    }
    return tile;
}

INLINE void post_tile(Pipeline *pipeline, Tile tile, uint32_t phase) {
    await_phase(&pipeline->taken, phase ^ 1);
    if (lane_id() == 0) pipeline->tile = tile;
    arrive_for_wave(&pipeline->posted, true);
}

INLINE Tile take_tile(Pipeline *pipeline, uint32_t phase) {
    await_phase(&pipeline->posted, phase);
    const Tile tile = pipeline->tile;
    wave_barrier(); // every lane has read it
    arrive_for_wave(&pipeline->taken, true);
    return tile;
}

// Finding an expert takes long, so one search may serve a run of tiles side by side.
INLINE void compute_run(const TileArgs *args, Tile run, Lds *lds) {
    const int width = IS_SCALED && args->out.activation.up_rows ? TILE_N / 2 : TILE_N;
    NO_UNROLL
    do {
        Tile tile = run;
        if (IS_SCALED) tile.columns = lesser(run.columns, width);
        compute_tile(args, tile, lds);
        run.first_column += width;
        run.columns -= width;
    } while (IS_SCALED && run.columns > 0);
}

INLINE void compute_tiles(const TileArgs *args, Lds lds) {
    int index = -1;
    NO_UNROLL
    for (uint32_t phase = 0;; phase ^= 1) {
        if (lds.is_producer && same_in_wave(wave_id()) == 0)
            post_tile(lds.pipeline, next_tile(args, &index), phase);
        const Tile tile = take_tile(lds.pipeline, phase);
        if (tile.rows <= 0) return;
        compute_run(args, tile, &lds);
    }
}
