// Addresses in the kernels that load whole pieces, where the plan vouches that strides are not negative and
// that a tile lies within BUFFER_REACH. A wave moves a base, and each lane keeps its 32-bit offsets from it.
#pragma once

#include "tile/fallback.h"

INLINE uint32_t row_bytes(const ItemView *view, int row) {
    return (uint32_t)row / SHUFFLE_ROWS * (uint32_t)view->group_stride +
           (uint32_t)row % SHUFFLE_ROWS * (uint32_t)view->row_stride;
}

INLINE bool is_preshuffled(const Operand *operand) { return operand->codes.run_stride != PIECE_BYTES; }

INLINE uint32_t offset_if(bool exists, uint32_t offset) {
    return opaque_offset(exists ? offset : BUFFER_REACH);
}

INLINE uint32_t piece_offset(const ItemView *codes, int row, int piece) {
    return row_bytes(codes, row) + (uint32_t)piece * (uint32_t)codes->run_stride;
}

INLINE uint32_t scale_offset(const ItemView *scales, int row, int index) {
    return row_bytes(scales, row) + (uint32_t)index / SCALE_RUN * (uint32_t)scales->run_stride +
           (uint32_t)index % SCALE_RUN * (uint32_t)scales->item_stride;
}

// An operand whose row 0 is `row`. A preshuffled one can only move by whole bands.
INLINE Operand from_corner(Operand operand, int row) {
    operand.codes.data = item_at(&operand.codes, row, 0);
    operand.scales.data = item_at(&operand.scales, row >> operand.scale_rows_log2, 0);
    return operand;
}

INLINE Operand a_from_corner(const ScaledArgs *args, Tile tile) {
    return from_corner(args->a, args->groups.gathers ? 0 : tile.first_row);
}

INLINE Operand b_from_corner(const ScaledArgs *args, Tile tile) {
    return from_corner(weights_of(args, tile), weight_row(&args->activation, tile.first_column, false));
}

// What a place in a tile holds, counted from those corners. Past the edge, B repeats its last row.
typedef struct {
    int row;
    bool exists;
} TileRow;

INLINE TileRow row_of_a(const ScaledArgs *args, Tile tile, int place) {
    const TileRow row = {args->groups.gathers ? token_row(args, tile, place) : place, place < tile.rows};
    return row;
}

// A gated tile has its gates in its first half, and their ups in its second. In a resident workgroup each
// block has, so that a gate's sums and its up's are in one lane.
INLINE TileRow row_of_b(const ScaledArgs *args, Tile tile, int place) {
#if PERSISTENT
    const bool is_up = args->activation.up_rows && place / 8 % 2;
    const int column = args->activation.up_rows ? place / MATRIX_SIDE * 8 + place % 8 : place;
#else
    const bool is_up = args->activation.up_rows && place >= TILE_N / 2;
    const int column = is_up ? place - TILE_N / 2 : place;
#endif
    const TileRow row = {weight_row(&args->activation, lesser(column, tile.columns - 1), is_up),
                         column < tile.columns};
    return row;
}

// Of the block scales of a gated tile's two halves.
INLINE uint32_t offset_of_half(const ScaledArgs *args, Tile tile, bool is_second) {
    const int64_t gates = scale_row(&args->b, weight_row(&args->activation, tile.first_column, false)),
                  ups = scale_row(&args->b, weight_row(&args->activation, tile.first_column, true));
    return is_second ? (uint32_t)(ups - gates) * (uint32_t)args->b.scales.row_stride : 0;
}

INLINE const char *piece_base(const ItemView *codes, int piece) {
    return opaque_address(codes->data + (uint64_t)(uint32_t)piece * (uint32_t)codes->run_stride);
}

INLINE const char *scale_base(const ItemView *scales, int index) {
    return opaque_address(scales->data +
                          (uint64_t)((uint32_t)index / SCALE_RUN) * (uint32_t)scales->run_stride +
                          (uint32_t)index % SCALE_RUN * (uint64_t)(uint32_t)scales->item_stride);
}

INLINE uint32_t unit_if_unscaled(const Operand *operand) {
    return operand->scaling == BLOCK_SCALED ? 0 : bits_from_float(1);
}

INLINE const char *block_scale_base(const ItemView *scales, int index) {
    return opaque_address(scales->data + (uint64_t)(uint32_t)index * (uint32_t)scales->item_stride);
}
