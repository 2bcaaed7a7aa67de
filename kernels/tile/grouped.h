// The scheduler for products that may be grouped by experts, or gated: which tile a workgroup takes, and
// which rows of A and B that needs.
#pragma once

#include "tile/scheduler.h"
#include "util/pixels.h"

typedef struct {
    int token, choice;
} Route;

INLINE Route route_of(const Routes *routes, int index) {
    const int token = (int)divide((uint32_t)index, routes->top_k);
    const Route route = {token, index - token * (int)routes->top_k.value};
    return route;
}

INLINE Route route_at(const Groups *groups, int row) {
    return route_of(&groups->routes, groups->order ? groups->order[row] : row);
}

// The ends may be a caller's, and so are not trusted.
INLINE int end_of(const Groups *groups, int expert) {
    const int64_t end = expert < 0 ? 0 : index_at(&groups->ends, 0, expert);
    return end < 0 ? 0 : at_most(end, groups->rows);
}

// Expert e's tiles start at slot (its first row) / rows + e. That leaves each expert enough slots, and needs
// no prefix sum of their tiles.
INLINE Tile tile_in_slot(const Groups *groups, Tile tile, int slot, int rows) {
    float passed = 0;
    for (int expert = lane_id(); expert < groups->count - 1; expert += WAVE_SIZE)
        passed += (int)((uint32_t)end_of(groups, expert) / (uint32_t)rows) + expert < slot ? 1.0F : 0.0F;
    tile.batch = same_in_wave((int)wave_sum(passed));
    const int start = end_of(groups, tile.batch - 1), end = end_of(groups, tile.batch);
    const int top = (slot - tile.batch - (int)((uint32_t)start / (uint32_t)rows)) * rows;
    tile.first_row = same_in_wave(start + top);
    tile.rows = same_in_wave(top < 0 ? 0 : lesser(end - start - top, rows));
    return tile;
}

INLINE Tile cut_at_seams(const TileArgs *args, Tile tile, int width) {
    const int index = (int)((uint32_t)tile.first_column / (uint32_t)width), seam = args->groups.seam;
    tile.first_column = column_at_seams(index, width, seam);
    tile.columns =
        lesser(column_at_seams(index + 1, width, seam), args->out.activation.up_rows) - tile.first_column;
    return tile;
}

// `columns` counts rows of B, and a gated tile has half as many outputs. A grouped tile may have no rows, and
// is found from memory that the previous kernel writes.
INLINE Tile find_tile(const TileArgs *args, int index, int rows, int columns) {
    const Groups *groups = &args->groups;
    Tile tile =
        tile_in_order(args, (uint32_t)index, rows, args->out.activation.up_rows ? columns / 2 : columns);
    if (!groups->count) return tile;
    await_previous_kernel();
    const int slot = groups->first_slot + (int)((uint32_t)tile.first_row / (uint32_t)rows);
    tile.first_column += groups->first_column;
    if (groups->seam) tile = cut_at_seams(args, tile, columns / 2);
    if (groups->ends.view.data) return tile_in_slot(groups, tile, slot, rows);
    const Route route = route_of(&groups->routes, slot);
    tile.batch = same_in_wave(expert_of(&groups->routes, route.token, route.choice));
    tile.first_row = slot;
    tile.rows = tile.batch != NO_EXPERT;
    return tile;
}

// The row of A and of B for a place in a tile. Past the tile's edge, these repeat its last.
INLINE int token_row(const TileArgs *args, Tile tile, int place) {
    const int row = tile.first_row + lesser(place, tile.rows - 1);
    return args->groups.gathers ? route_at(&args->groups, row).token : row;
}

INLINE int channel_row(const TileArgs *args, Tile tile, int place, bool is_up) {
    return weight_row(&args->out.activation, tile.first_column + lesser(place, tile.columns - 1), is_up);
}
