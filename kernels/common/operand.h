// An operand of a product, A or B alike, as plans, kernels and the CPU back end all see it: a batch of
// matrices whose rows run along K. It is K-major if its items are neighbours in memory, and transposed if its
// rows are.
#pragma once

#include "formats/traits.h"

// A preshuffled matrix keeps each group of so many rows together. The group's runs of 16 bytes, or of 4
// scales, lie row after row, so that a wave's load is contiguous. Plain strides are a special case of that.
enum { SHUFFLE_ROWS = 16, SCALE_RUN = 4 };

// An item is an element, a byte of two packed codes, or a scale. Strides count bytes, and may have either
// sign.
typedef struct {
    const char *data;
    int64_t group_stride, row_stride, run_stride, item_stride;
    int32_t run_log2;     // of the items in a run
    int64_t batch_stride; // to the next expert, or the next group of a convolution's channels
} ItemView;

typedef enum {
    UNSCALED,
    MX_SCALED,    // an E8M0 byte for each 32 of K
    BLOCK_SCALED, // a float for each 128 of K; strides of zero make that one for each row, or one in all
    NV_SCALED,    // an E4M3 byte for each 16 of K
    GROUP_SCALED, // a weight's: a float for each group of 32, 64 or 128 of K, as common/scale_map.h finds it
} Scaling;

typedef struct {
    ItemView codes, scales;
    Format format, scale_format;
    Scaling scaling;
    int32_t scale_rows_log2; // of the rows that share their scales
    int32_t gap_row, gap;    // blocks of rows start afresh at `gap_row`, as if `gap` more came before it
} Operand;

HOST_DEVICE const char *item_at(const ItemView *view, int64_t row, int64_t item) {
    return view->data + (int64_t)((uint64_t)row / SHUFFLE_ROWS) * view->group_stride +
           (row & (SHUFFLE_ROWS - 1)) * view->row_stride + (item >> view->run_log2) * view->run_stride +
           (item & ((1 << view->run_log2) - 1)) * view->item_stride;
}

// The item that holds the element at `k`.
HOST_DEVICE const char *code_at(const Operand *operand, int64_t row, int64_t k) {
    return item_at(&operand->codes, row, k >> is_packed(operand->format));
}

HOST_DEVICE int64_t scale_row(const Operand *operand, int64_t row) {
    return (row + (row >= operand->gap_row ? operand->gap : 0)) >> operand->scale_rows_log2;
}

HOST_DEVICE const char *scale_at(const Operand *operand, int64_t row, int64_t k) {
    const int k_log2 = operand->scaling == MX_SCALED ? 5 : operand->scaling == NV_SCALED ? 4 : 7;
    return item_at(&operand->scales, scale_row(operand, row), k >> k_log2);
}

HOST_DEVICE Operand matrix_of_batch(Operand operand, int64_t batch) {
    operand.codes.data += batch * operand.codes.batch_stride;
    if (operand.scaling != UNSCALED) operand.scales.data += batch * operand.scales.batch_stride;
    return operand;
}
