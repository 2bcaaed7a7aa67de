// Which tile of the output, which batch and which split of K a workgroup takes.
#pragma once

#include "tile/args.h"
#include "util/scalar.h"

typedef struct {
    int first_row, rows, first_column, columns; // columns are counted across the whole batch
    int first_k, end_k;
    int batch, split;
} Tile;

// The hardware sends workgroups to the dies round-robin. This gives each die, and so each L2, one run of
// tiles.
INLINE uint32_t place_in_order(uint32_t workgroup, uint32_t count) {
    const uint32_t die = workgroup % DIES, longer = count % DIES;
    return die * (count / DIES) + (die < longer ? die : longer) + workgroup / DIES;
}

// The tile that starts at `row`, and at `column` of its batch.
INLINE Tile tile_at(const TileArgs *args, int batch, int split, int row, int most_rows, int column,
                    int most_columns) {
    const Schedule *schedule = &args->schedule;
    const Tile tile = {row,
                       lesser(args->rows - row, most_rows),
                       batch * args->columns + column,
                       lesser(args->columns - column, most_columns),
                       split * schedule->split_k,
                       lesser((split + 1) * schedule->split_k, args->k),
                       batch,
                       split};
    return tile;
}

// Tiles go down a raster group of rows and then across it, so that those in progress together share rows of A
// and of B in the L2.
INLINE Tile tile_in_order(const TileArgs *args, uint32_t index, int rows, int columns) {
    const uint32_t raster_tiles = (uint32_t)args->schedule.raster_rows / rows;
    const uint32_t down = ((uint32_t)args->rows + rows - 1) / rows;
    const uint32_t across = ((uint32_t)args->columns + columns - 1) / columns;
    const uint32_t place = place_in_order(index, down * across);
    const uint32_t top = place / (raster_tiles * across) * raster_tiles, within = place - top * across;
    const uint32_t height = (uint32_t)lesser((int)(down - top), (int)raster_tiles);
    const int batch = (int)((uint32_t)group_y() / (uint32_t)args->schedule.splits);
    return tile_at(args, batch, group_y() - batch * args->schedule.splits,
                   (int)(top + within % height) * rows, rows, (int)(within / height) * columns, columns);
}

// No more than `most` of a tile's rows, from its row `top` on.
INLINE Tile rows_from(Tile tile, int top, int most) {
    tile.first_row += top;
    tile.rows = lesser(tile.rows - top, most);
    return tile;
}

// Where the tile's split of K leaves its sums, and its batch's own scale and bias.
INLINE Output output_of(const TileArgs *args, Tile tile) {
    Output out = args->out;
    out.parts = &args->scale_map.parts;
    out.view.data = (float *)out.view.data + tile.split * args->schedule.split_stride;
    out.scale.data = (char *)out.scale.data + tile.batch * out.scale_batch_stride;
    out.bias.data = (char *)out.bias.data + tile.batch * out.bias_batch_stride;
    return out;
}
