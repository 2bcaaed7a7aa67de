// Addresses in the kernels that load whole pieces, where the plan vouches that strides are not negative and
// that a tile lies within BUFFER_REACH. A wave moves a base, and each lane keeps its 32-bit offsets from it.
#pragma once

#include "tile/grouped.h"
#include "tile/variant.h"

INLINE uint32_t row_bytes(const ItemView *view, int row) {
    if (!IS_SCALED) return (uint32_t)row * (uint32_t)view->row_stride;
    return (uint32_t)row / SHUFFLE_ROWS * (uint32_t)view->group_stride +
           (uint32_t)row % SHUFFLE_ROWS * (uint32_t)view->row_stride;
}

// From one piece of a K-major row to the next.
INLINE uint32_t piece_stride(const ItemView *codes) {
    return IS_SCALED ? (uint32_t)codes->run_stride : (uint32_t)PIECE_BYTES;
}

INLINE bool is_preshuffled(const Operand *operand) { return operand->codes.run_stride != PIECE_BYTES; }

INLINE uint32_t offset_if(bool exists, uint32_t offset) {
    return opaque_offset(exists ? offset : BUFFER_REACH);
}

INLINE uint32_t piece_offset(const ItemView *codes, int row, int piece) {
    return row_bytes(codes, row) + (uint32_t)piece * piece_stride(codes);
}

INLINE uint32_t scale_offset(const ItemView *scales, int row, int index) {
    return row_bytes(scales, row) + (uint32_t)index / SCALE_RUN * (uint32_t)scales->run_stride +
           (uint32_t)index % SCALE_RUN * (uint32_t)scales->item_stride;
}

INLINE const char *piece_base(const ItemView *codes, int piece) {
    return opaque_address(codes->data + (uint64_t)(uint32_t)piece * piece_stride(codes));
}

INLINE const char *scale_base(const ItemView *scales, int index) {
    return opaque_address(scales->data +
                          (uint64_t)((uint32_t)index / SCALE_RUN) * (uint32_t)scales->run_stride +
                          (uint32_t)index % SCALE_RUN * (uint64_t)(uint32_t)scales->item_stride);
}

INLINE const char *block_scale_base(const ItemView *scales, int index) {
    return opaque_address(scales->data + (uint64_t)(uint32_t)index * (uint32_t)scales->item_stride);
}

// An operand with no block scales loads zeros for them. ORed with this, they become ones.
INLINE uint32_t unit_if_unscaled(const Operand *operand) {
    return operand->scaling == BLOCK_SCALED ? 0 : bits_from_float(1);
}

// The operand whose row 0 is `row`. A preshuffled one can only move by whole groups.
INLINE Operand from_row(Operand operand, int row) {
    operand.codes.data =
        IS_SCALED ? item_at(&operand.codes, row, 0) : operand.codes.data + row * operand.codes.row_stride;
    operand.scales.data = item_at(&operand.scales, row >> operand.scale_rows_log2, 0);
    return operand;
}

// The operands from a tile's corner. Rows that are gathered count from the start. A batch is experts,
// which share A, or a convolution's groups, whose B has no batch stride: a tile's columns count across them.
INLINE Operand a_from_corner(const TileArgs *args, Tile tile) {
    const bool gathers = A_LAYOUT & GATHERED || (IS_SCALED && args->groups.gathers);
    return from_row(IS_SCALED ? args->a : matrix_of_batch(args->a, tile.batch), gathers ? 0 : tile.first_row);
}

INLINE Operand b_from_corner(const TileArgs *args, Tile tile) {
    const int row =
        IS_SCALED ? weight_row(&args->out.activation, tile.first_column, false) : tile.first_column;
    return from_row(matrix_of_batch(args->b, tile.batch), B_LAYOUT & GATHERED ? 0 : row);
}

// The row that a place in a tile holds, counted from those corners.
typedef struct {
    int row;
    bool exists;
} TileRow;

INLINE TileRow row_of_a(const TileArgs *args, Tile tile, int place) {
    const TileRow row = {IS_SCALED && args->groups.gathers ? token_row(args, tile, place) : place,
                         place < tile.rows};
    return row;
}

// A transposed load takes neighbouring rows, so where gates and ups alternate, they do in the tile too.
INLINE bool keeps_interleaving(const Activation *activation) {
    return IS_SCALED && B_LAYOUT == TRANSPOSED && activation->row_shift;
}

// In a gated tile, `gate_run` gates alternate with their ups. Past the edge, a scaled B repeats its last row,
// for the kernels that load it unmasked.
INLINE TileRow row_of_b(const TileArgs *args, Tile tile, int place, uint32_t gate_run) {
    const bool is_gated = IS_SCALED && args->out.activation.up_rows;
    if (keeps_interleaving(&args->out.activation)) gate_run = 1;
    const uint32_t run = (uint32_t)place / gate_run;
    const int column = is_gated ? (int)(run / 2 * gate_run + (uint32_t)place % gate_run) : place;
    const TileRow row = {
        IS_SCALED ? weight_row(&args->out.activation, lesser(column, tile.columns - 1), is_gated && run % 2)
                  : place,
        column < tile.columns};
    return row;
}

// int8 tokens have one each.
INLINE float scale_of_token(const TileArgs *args, int row) {
    return *(const float *)(args->a.scales.data + row * args->a.scales.row_stride);
}

// From the block scales of a tile's first half to those of the half asked for. They differ if it is gated, or
// two blocks wide. No tile is both.
INLINE uint32_t offset_of_half(const TileArgs *args, Tile tile, bool is_second) {
    const Activation *activation = &args->out.activation;
    const int further = TILE_N > SCALE_BLOCK && tile.columns > SCALE_BLOCK ? SCALE_BLOCK : 0;
    const int64_t first = scale_row(&args->b, weight_row(activation, tile.first_column, false)),
                  second = scale_row(&args->b, weight_row(activation, tile.first_column + further, true));
    return is_second ? (uint32_t)(second - first) * (uint32_t)args->b.scales.row_stride : 0;
}
