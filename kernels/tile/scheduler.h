// Which tile of the output, and which split of K, a workgroup takes.
#pragma once

#include "tile/args.h"
#include "util/scalar.h"

typedef struct {
    int first_row, rows, first_column, columns; // columns are counted across all groups
    int first_k, end_k;
    int group, split;
} Tile;

// The hardware deals workgroups to the dies in turn. This gives each die, and so each L2, one run of tiles.
INLINE uint32_t place_in_order(uint32_t workgroup, uint32_t count) {
    const uint32_t die = workgroup % DIES, longer = count % DIES;
    return die * (count / DIES) + (die < longer ? die : longer) + workgroup / DIES;
}

// The workgroup's split of K and its group, for a tile that starts at `row` and at the group's `column`.
INLINE Tile tile_at(const TileArgs *args, int row, int most_rows, int column, int most_columns) {
    const int group = (int)((uint32_t)group_y() / (uint32_t)args->splits),
              split = group_y() - group * args->splits;
    const Tile tile = {row,
                       lesser(args->rows - row, most_rows),
                       group * args->columns + column,
                       lesser(args->columns - column, most_columns),
                       split * args->split_k,
                       lesser((split + 1) * args->split_k, args->k),
                       group,
                       split};
    return tile;
}

// Tiles that a counter deals drift apart along K. With a long one, they find each other's rows in the L2 only
// in a low band.
INLINE uint32_t raster_rows(const TileArgs *args) {
#ifdef HAS_WARPGROUPS
    if (args->counter && args->k > 8192) return 512;
#endif
    return 1024;
}

// Tiles go down a band and then across it, so that those in progress together share rows of A and of B.
INLINE Tile tile_in_order(const TileArgs *args, uint32_t index, int rows, int columns) {
    const uint32_t raster_tiles = raster_rows(args) / rows;
    const uint32_t down = ((uint32_t)args->rows + rows - 1) / rows;
    const uint32_t across = ((uint32_t)args->columns + columns - 1) / columns;
    const uint32_t place = place_in_order(index, down * across);
    const uint32_t raster_top = place / (raster_tiles * across) * raster_tiles,
                   in_raster = place - raster_top * across;
    const uint32_t raster_height = (uint32_t)lesser((int)(down - raster_top), (int)raster_tiles);
    return tile_at(args, (int)(raster_top + in_raster % raster_height) * rows, rows,
                   (int)(in_raster / raster_height) * columns, columns);
}

// Where the tile's split of K leaves its sums.
INLINE Output output_of_split(const TileArgs *args, Tile tile) {
    Output out = args->out;
    out.view.data = (float *)out.view.data + tile.split * args->split_stride;
    return out;
}
