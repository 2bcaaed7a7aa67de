// Few routes are sorted by the GEMM's own workgroups, which saves a launch and its chain of tables. There is
// a slot for each route. Its workgroups count the routes that sort before it, and have a tile if it starts
// one.
#pragma once

#include "scaled/stream/shape.h"

// Of the routes that are not skipped.
typedef struct {
    int before, own; // to earlier experts, and to this one
    int rank;        // of the slot's route among those
} RouteCounts;

INLINE void stage_experts(const Groups *groups, int32_t *experts) {
    NO_UNROLL
    for (int index = thread_id(); index < MAX_SELF_SORTED_ROUTES; index += THREADS) {
        const Route route = route_of(&groups->routes, index);
        experts[index] =
            index < groups->rows ? expert_of(&groups->routes, route.token, route.choice) : (int)NO_EXPERT;
    }
}

INLINE RouteCounts count_routes(const Groups *groups, const int32_t *experts, int expert, int slot) {
    RouteCounts counts = {0, 0, 0};
    NO_UNROLL
    for (int first = 0; first < groups->rows; first += WAVE_SIZE) {
        const int other = experts[first + lane_id()];
        counts.before += count_bits(wave_ballot((uint32_t)other < (uint32_t)expert));
        counts.own += count_bits(wave_ballot(other == expert));
        counts.rank += count_bits(wave_ballot(other == expert && first + lane_id() < slot));
    }
    return counts;
}

// Each of the expert's waves writes the very same values, so none relies on another's stores.
INLINE void write_order(const Groups *groups, const int32_t *experts, int expert, int row) {
    NO_UNROLL
    for (int first = 0; first < groups->rows; first += WAVE_SIZE) {
        const int route = first + lane_id();
        const uint64_t matches = wave_ballot(experts[route] == expert);
        if (experts[route] == expert) {
            const int own = row + count_bits(matches & (((uint64_t)1 << lane_id()) - 1));
            groups->order[own] = route;
            groups->route_rows[route] = own;
        }
        row += count_bits(matches);
    }
}

// As tile_of_expert(). The GEMM that gathers also writes the order, for itself and for the passes after it.
INLINE Tile self_sorted_tile(const TileArgs *args, Tile tile, int rows, int32_t *experts) {
    const Groups *groups = &args->groups;
    const int slot = slot_of(groups, tile, rows);
    tile = with_experts_columns(args, tile, TILE_N);
    await_previous_kernel();
    stage_experts(groups, experts);
    lds_barrier(); // every wave has written its share
    tile.batch = same_in_wave(experts[slot]);
    const RouteCounts counts = count_routes(groups, experts, tile.batch, slot);
    const bool starts_tile = tile.batch != NO_EXPERT && (uint32_t)counts.rank % (uint32_t)rows == 0;
    tile.first_row = same_in_wave(counts.before + counts.rank);
    tile.rows = same_in_wave(starts_tile ? lesser(counts.own - counts.rank, rows) : 0);
    if (tile.rows && groups->gathers) write_order(groups, experts, tile.batch, counts.before);
    lds_barrier(); // every wave has read them, and a wave's lanes have all written the order
    return tile;
}
