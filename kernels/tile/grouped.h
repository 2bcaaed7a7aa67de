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
// no prefix sum of their tiles. The lanes search runs of experts, and then the experts of one run.
INLINE Tile tile_in_slot(const Groups *groups, Tile tile, int slot, int rows) {
    static_assert(MAX_EXPERTS <= WAVE_SIZE * WAVE_SIZE, "two rounds must find any expert");
    tile.batch = 0;
    NO_UNROLL
    for (int run = groups->count > WAVE_SIZE ? WAVE_SIZE : 1; run; run /= WAVE_SIZE) {
        const int last = tile.batch + (lane_id() + 1) * run - 1;
        const bool is_passed =
            last < groups->count - 1 && (int)((uint32_t)end_of(groups, last) / (uint32_t)rows) + last < slot;
        tile.batch += run * same_in_wave((int)wave_sum(is_passed ? 1.0F : 0.0F));
    }
    const int start = end_of(groups, tile.batch - 1), end = end_of(groups, tile.batch);
    const int top = (slot - tile.batch - (int)((uint32_t)start / (uint32_t)rows)) * rows;
    tile.first_row = same_in_wave(start + top);
    tile.rows = same_in_wave(top < 0 ? 0 : lesser(end - start - top, rows));
    return tile;
}

// The slot has a tile if one starts at its row.
INLINE Tile tile_at_row(const Groups *groups, Tile tile, int row, int rows) {
    const bool is_sorted = groups->ends.view.data;
    tile.first_row = row;
    tile.rows = 0;
    if (is_sorted && row >= end_of(groups, groups->count - 1)) return tile;
    const Route route = route_at(groups, row);
    tile.batch = expert_of(&groups->routes, route.token, route.choice);
    tile.rows = tile.batch != NO_EXPERT;
    if (!is_sorted || !tile.rows) return tile;
    const int start = end_of(groups, tile.batch - 1), end = end_of(groups, tile.batch);
    tile.rows = (uint32_t)(row - start) % (uint32_t)rows ? 0 : lesser(end - row, rows);
    return tile;
}

INLINE Tile cut_at_seams(const TileArgs *args, Tile tile, int width) {
    const int index = (int)((uint32_t)tile.first_column / (uint32_t)width), seam = args->groups.seam;
    tile.first_column = column_at_seams(index, width, seam);
    tile.columns =
        lesser(column_at_seams(index + 1, width, seam), args->out.activation.up_rows) - tile.first_column;
    return tile;
}

// `columns` counts rows of B, here and below, and a gated tile has half as many outputs.
INLINE int output_width(const TileArgs *args, int columns) {
    return args->out.activation.up_rows ? columns / 2 : columns;
}

INLINE int slot_of(const Groups *groups, Tile tile, int rows) {
    return groups->first_slot + (int)((uint32_t)tile.first_row / (uint32_t)rows);
}

INLINE Tile with_experts_columns(const TileArgs *args, Tile tile, int columns) {
    tile.first_column += args->groups.first_column;
    return args->groups.seam ? cut_at_seams(args, tile, columns / 2) : tile;
}

// A grouped tile may have no rows, and is found from memory that the previous kernel writes.
INLINE Tile tile_of_expert(const TileArgs *args, Tile tile, int rows, int columns) {
    const Groups *groups = &args->groups;
    if (!groups->count) return tile;
    await_previous_kernel();
    const int slot = slot_of(groups, tile, rows);
    tile = with_experts_columns(args, tile, columns);
    if (!groups->has_slot_for_each_row) return tile_in_slot(groups, tile, slot, rows);
    tile = tile_at_row(groups, tile, slot, rows);
    tile.batch = same_in_wave(tile.batch);
    tile.rows = same_in_wave(tile.rows);
    return tile;
}

INLINE Tile find_tile(const TileArgs *args, int index, int rows, int columns) {
    return tile_of_expert(args, tile_in_order(args, (uint32_t)index, rows, output_width(args, columns)), rows,
                          columns);
}

// The row of A and of B for a place in a tile. Past the tile's edge, these repeat its last.
INLINE int token_row(const TileArgs *args, Tile tile, int place) {
    const int row = tile.first_row + lesser(place, tile.rows - 1);
    return args->groups.gathers ? route_at(&args->groups, row).token : row;
}

INLINE int channel_row(const TileArgs *args, Tile tile, int place, bool is_up) {
    return weight_row(&args->out.activation, tile.first_column + lesser(place, tile.columns - 1), is_up);
}
