// Addresses in the kernels that load whole pieces, where the plan vouches that strides are not negative and
// that a tile lies within BUFFER_REACH. A wave moves a base, and each lane keeps its 32-bit offsets from it.
#pragma once

#include "scaled/exact.h"

INLINE uint32_t row_bytes(const ItemView *view, int row) {
    return (uint32_t)row / BAND_ROWS * (uint32_t)view->band_stride +
           (uint32_t)row % BAND_ROWS * (uint32_t)view->row_stride;
}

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
INLINE Factor from_corner(Factor factor, int row) {
    factor.codes.data = item_at(&factor.codes, row, 0);
    factor.scales.data = item_at(&factor.scales, row >> factor.scale_rows_log2, 0);
    return factor;
}

INLINE Factor a_from_corner(const ScaledArgs *args, Tile tile) { return from_corner(args->a, args->groups.gathers ? 0 : tile.first_row); }

INLINE Factor b_from_corner(const ScaledArgs *args, Tile tile) {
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

// A gated tile has its gates in its first half, and their ups in its second.
INLINE TileRow row_of_b(const ScaledArgs *args, Tile tile, int place) {
    const bool is_up = args->activation.up_rows && place >= TILE_N / 2;
    const int column = is_up ? place - TILE_N / 2 : place;
    const TileRow row = {weight_row(&args->activation, lesser(column, tile.columns - 1), is_up), column < tile.columns};
    return row;
}

INLINE const char *piece_base(const ItemView *codes, int piece) {
    return opaque_address(codes->data + (uint64_t)(uint32_t)piece * (uint32_t)codes->run_stride);
}

INLINE const char *scale_base(const ItemView *scales, int index) {
    return opaque_address(scales->data +
                          (uint64_t)((uint32_t)index / SCALE_RUN) * (uint32_t)scales->run_stride +
                          (uint32_t)index % SCALE_RUN * (uint64_t)(uint32_t)scales->item_stride);
}

// A weight's block scale on its way to a float. It may have any format, and a branch round a load would wait
// for it, so there is a masked load for each size.
typedef struct {
    uint32_t offset[3], loaded[3];
    uint32_t is_fp16, is_e8m0, unit; // masks; and the bits of 1 if there is no scale, which loads as zero
} WeightScale;

INLINE uint32_t unit_if_unscaled(const Factor *factor) {
    return factor->scaling == BLOCK_SCALED ? 0 : bits_from_float(1);
}

// For one half of the tile. The two differ only if it is gated.
INLINE WeightScale weight_scale_of(const ScaledArgs *args, Tile tile, bool of_second_half) {
    const Factor *factor = &args->b;
    const int64_t down = scale_row(factor, weight_row(&args->activation, tile.first_column, of_second_half)) - scale_row(factor, weight_row(&args->activation, tile.first_column, false));
    const Format format = factor->scale_format;
    WeightScale scale = {
        {0}, {0}, format == AS_FP16 ? ~0U : 0, format == E8M0 ? ~0U : 0, unit_if_unscaled(factor)};
    UNROLL
    for (int i = 0; i < 3; i++) {
        scale.offset[i] = factor->scaling == BLOCK_SCALED && FORMAT_BITS(format) == 8 << i ? (uint32_t)down * (uint32_t)factor->scales.row_stride : BUFFER_REACH;
        HOLD(scale.offset[i]);
    }
    HOLD(scale.is_fp16);
    HOLD(scale.is_e8m0);
    return scale;
}

INLINE void fetch_weight_scale(WeightScale *scale, const char *address) {
    UNROLL
    for (int i = 0; i < 3; i++) scale->loaded[i] = item_or_zero(address, scale->offset[i], 1 << i);
}

INLINE float weight_scale_value(const WeightScale *scale) {
    uint32_t byte = scale->loaded[0], half = scale->loaded[1];
    HOLD(byte); // or the compiler widens them just after the loads, and waits for them there
    HOLD(half);
    const uint32_t of_half =
        (bits_from_float(widen(FP16, (uint16_t)half)) & scale->is_fp16) | (half << 16 & ~scale->is_fp16);
    return float_from_bits((bits_from_float(scale_value(byte)) & scale->is_e8m0) | of_half |
                           scale->loaded[2] | scale->unit);
}

// Where a wave spans both halves of a tile, its odd lanes load the second half's scale.
INLINE void share_weight_scales(float own, float *of_half) {
    const float other = float_from_bits(from_lane_in_quad(bits_from_float(own), 1));
    of_half[0] = lane_id() % 2 ? other : own;
    of_half[1] = lane_id() % 2 ? own : other;
}

INLINE const char *block_scale_base(const ItemView *scales, int index) {
    return opaque_address(scales->data + (uint64_t)(uint32_t)index * (uint32_t)scales->item_stride);
}
