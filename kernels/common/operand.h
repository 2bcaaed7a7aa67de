// An operand of a scaled product, as plans, kernels and the CPU back end all see it.
#pragma once

#include "formats/minifloat.h"

// Preshuffled operands keep a band of rows together: the band's runs of 16 bytes, or of 4 scales, lie row
// after row, so that a wave's load is contiguous. Plain strides are a special case of that.
enum { SHUFFLE_ROWS = 16, SCALE_RUN = 4 };

// A matrix of items: elements, bytes of two fp4, or scales. Strides count bytes, and may have either sign.
typedef struct {
    const char *data;
    int64_t group_stride, row_stride, run_stride, item_stride;
    int32_t run_log2;
} ItemView;

typedef enum {
    UNSCALED,
    MX_SCALED,    // an E8M0 byte for each 32 of K
    BLOCK_SCALED, // a float for each 128 of K; strides of zero make that one for each row, or one in all
} Scaling;

typedef struct {
    ItemView codes, scales;
    Format format, scale_format;
    Scaling scaling;
    int32_t scale_rows_log2; // rows that share their scales
    int32_t gap_row, gap;    // blocks of rows start afresh at `gap_row`, as if `gap` more came before it
} Operand;

PORTABLE const char *item_at(const ItemView *view, int64_t row, int64_t item) {
    return view->data + (int64_t)((uint64_t)row / SHUFFLE_ROWS) * view->group_stride +
           (row & (SHUFFLE_ROWS - 1)) * view->row_stride + (item >> view->run_log2) * view->run_stride +
           (item & ((1 << view->run_log2) - 1)) * view->item_stride;
}

// Of the element at `k`.
PORTABLE const char *code_at(const Operand *operand, int64_t row, int64_t k) {
    return item_at(&operand->codes, row, k >> (operand->format == E2M1));
}

PORTABLE int64_t scale_row(const Operand *operand, int64_t row) {
    return (row + (row >= operand->gap_row ? operand->gap : 0)) >> operand->scale_rows_log2;
}

PORTABLE const char *scale_at(const Operand *operand, int64_t row, int64_t k) {
    return item_at(&operand->scales, scale_row(operand, row), k >> (operand->scaling == MX_SCALED ? 5 : 7));
}

// Under these MX scales every code of every format is a normal bf16, or zero.
enum { LEAST_SAFE_SCALE = 18, UNIT_SCALE = 127, GREATEST_SAFE_SCALE = 238 };

PORTABLE uint32_t nearest_safe_scale(uint32_t scale) {
    return scale < LEAST_SAFE_SCALE      ? LEAST_SAFE_SCALE
           : scale > GREATEST_SAFE_SCALE ? GREATEST_SAFE_SCALE
                                         : scale;
}
