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

INLINE void post_tile(Ring *ring, Tile tile, uint32_t phase) {
    await_signal(&ring->taken, phase ^ 1);
    if (lane_id() == 0) ring->tile = tile;
    give_signal_for_wave(&ring->posted, true);
}

INLINE Tile take_tile(Ring *ring, uint32_t phase) {
    await_signal(&ring->posted, phase);
    const Tile tile = ring->tile;
    wave_barrier(); // every lane has read it
    give_signal_for_wave(&ring->taken, true);
    return tile;
}

INLINE void compute_tiles(const Args *args, Lds lds) {
    int index = -1;
    NO_UNROLL
    for (uint32_t phase = 0;; phase ^= 1) {
        if (lds.loads && same_in_wave(wave_id()) == 0) post_tile(lds.ring, next_tile(args, &index), phase);
        const Tile tile = take_tile(lds.ring, phase);
        if (tile.rows <= 0) return;
        lds.tile = tile;
        compute_tile(args, tile, &lds);
    }
}
