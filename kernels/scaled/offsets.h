// Addresses in the kernels that load whole pieces, where the plan vouches that strides are not negative and that
// a tile lies within BUFFER_REACH. A wave moves a base, and each lane keeps its 32-bit offsets from it.
#pragma once

#include "scaled/exact.h"

INLINE uint32_t row_bytes(const ItemView *view, int row) {
    return (uint32_t)row / BAND_ROWS * (uint32_t)view->band_stride + (uint32_t)row % BAND_ROWS * (uint32_t)view->row_stride;
}

INLINE uint32_t piece_offset(const ItemView *codes, int row, int piece) {
    return row_bytes(codes, row) + (uint32_t)piece * (uint32_t)codes->run_stride;
}

INLINE uint32_t scale_offset(const ItemView *scales, int row, int index) {
    return row_bytes(scales, row) + (uint32_t)index / SCALE_RUN * (uint32_t)scales->run_stride + (uint32_t)index % SCALE_RUN * (uint32_t)scales->item_stride;
}

// A view whose row 0 is `row`. A preshuffled view can only move by whole bands.
INLINE ItemView from_row(ItemView view, int row) {
    view.data = item_at(&view, row, 0);
    return view;
}

INLINE const char *piece_base(const ItemView *codes, int piece) {
    return codes->data + (uint64_t)(uint32_t)piece * (uint32_t)codes->run_stride;
}

INLINE const char *scale_base(const ItemView *scales, int index) {
    return scales->data + (uint64_t)((uint32_t)index / SCALE_RUN) * (uint32_t)scales->run_stride + (uint32_t)index % SCALE_RUN * (uint64_t)(uint32_t)scales->item_stride;
}

// A weight's block scale as it was loaded. It may have any format, and a branch round a load would wait for it,
// so there is a masked load for each size.
typedef struct {
    uint32_t of_size[3];
} RawScale;

INLINE RawScale fetch_block_scale(const Factor *factor, const char *base, uint32_t offset) {
    RawScale raw;
    UNROLL
    for (int i = 0; i < 3; i++)
        raw.of_size[i] = item_or_zero(base, factor->scaling == BLOCK_SCALED && FORMAT_BITS(factor->scale_format) == 8 << i ? offset : BUFFER_REACH, 1 << i);
    return raw;
}

// An operand with no scales loads zero, and wants one.
INLINE float float_scale(const Factor *factor, uint32_t bits) {
    return float_from_bits(bits | (factor->scaling == BLOCK_SCALED ? 0 : bits_from_float(1)));
}

INLINE float block_scale_of(const Factor *factor, RawScale raw) {
    const Format format = factor->scale_format;
    const uint32_t of_byte = format == E8M0 ? bits_from_float(scale_value(raw.of_size[0])) : 0;
    const uint32_t of_half = format == AS_FP16 ? bits_from_float(widen(FP16, (uint16_t)raw.of_size[1])) : raw.of_size[1] << 16;
    return float_scale(factor, of_byte | of_half | raw.of_size[2]);
}
