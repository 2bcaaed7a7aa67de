// Which tiles a resident workgroup takes. Its first wave finds each, and posts it for all.
#pragma once

// Without a counter, each round's tiles are dealt one workgroup further on, or one could get only the ragged
// ones.
INLINE int index_after(const TileArgs *args, int index) {
    const int groups = groups_across();
    if (args->tiles <= groups) return args->tiles;
    if (args->counter) return groups + same_in_wave(lane_id() ? 0 : count_up(args->counter, args->tiles));
    return index + groups + 1 - ((index + 1) % groups ? 0 : groups);
}

// After the last, it has no rows.
INLINE Tile next_tile(const Args *args, int *index) {
    Tile tile = {0};
    NO_UNROLL
    while (tile.rows <= 0) {
        *index = *index < 0 ? group_x() : index_after(&args->tile, *index);
        if (*index >= args->tile.tiles) break;
        tile = tile_of(args, *index);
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

INLINE void compute_tiles(const Args *args, Lds lds) {
    int index = -1;
    NO_UNROLL
    for (uint32_t phase = 0;; phase ^= 1) {
        if (lds.loads && same_in_wave(wave_id()) == 0)
            post_tile(lds.pipeline, next_tile(args, &index), phase);
        const Tile tile = take_tile(lds.pipeline, phase);
        if (tile.rows <= 0) return;
        lds.tile = tile;
        compute_tile(args, tile, &lds);
    }
}
