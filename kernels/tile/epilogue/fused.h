// Ends a convolution's sums: scale, bias, residual and activation, and then one rounding.
#pragma once

#include "util/output.h"

#include "common/activation.h"

INLINE bool has_scales(const Output *out) { return out->scale.data || out->tail.input_scale; }

INLINE bool is_fused(const Output *out) {
    return has_scales(out) || out->tail.residual.data || out->tail.activation;
}

INLINE float whole_scale(const Output *out, int column) {
    return (out->tail.input_scale ? *out->tail.input_scale : 1) * column_scale(out, column);
}

INLINE int64_t offset_at(const PixelView *view, int row, int column) {
    return row_offset(view, row) + column * view->column_stride;
}

INLINE float load_residual(const Tail *tail, int row, int column) {
    const MatrixView by_offset = {tail->residual.data, 1, 0};
    return by_offset.data
               ? load_element(tail->residual_type, by_offset, offset_at(&tail->residual, row, column), 0)
               : 0;
}

INLINE void store_fused_element(const Output *out, int row, int column, float sum, float residual) {
    sum *= whole_scale(out, column);
    if (out->bias.data) sum += load_element(out->bias_type, out->bias, row, column);
    if (out->tail.residual.data) sum += residual;
    apply_activation(out->tail.activation, 1, &sum, 1);
    const MatrixView by_offset = {out->view.data, 1, 0};
    store_element(out->type, by_offset, offset_at(&out->view, row, column), 0, sum);
}

// The first `count` of eight finished sums, `step` elements apart in a 16-bit output.
INLINE void scatter_octet(const Output *out, int64_t offset, int64_t step, int count, Octet acc) {
    const Piece piece = out->type == FP16 ? narrowed(FP16, acc.value) : narrowed(BF16, acc.value);
    uint16_t *to = (uint16_t *)out->view.data + offset;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++, to += step)
        if (i < count) *to = (uint16_t)(word_of(piece, i / 2) >> i % 2 * 16);
}

// The rest is for an output in pieces. `row` and `column` are a run's first.

INLINE Octet repeated(float value) {
    const Octet octet = {{value, value, value, value, value, value, value, value}};
    return octet;
}

INLINE Octet bias_of_run(const Output *out, bool along_rows, int column) {
    if (along_rows) return repeated(out->bias.data ? load_element(out->bias_type, out->bias, 0, column) : 0);
    return load_bias(out, column, 1, PIECE_ELEMENTS);
}

// It is left as bits, so that nothing waits for it until store_fused_run().
INLINE Piece start_residual(const Tail *tail, int row, int column) {
    const Piece zeros = {0, 0, 0, 0};
    if (!tail->residual.data) return zeros;
    return *(const Piece *)((const uint16_t *)tail->residual.data + offset_at(&tail->residual, row, column));
}

// `sums` have their scale and bias.
INLINE void store_fused_run(const Output *out, int row, int column, Octet acc, Piece residual) {
    if (out->tail.residual.data)
        acc = add_octets(acc,
                         out->tail.residual_type == FP16 ? widened(FP16, residual) : widened(BF16, residual));
    apply_activation(out->tail.activation, 1, acc.value, PIECE_ELEMENTS);
    store_octet(out->type, out->view.data, offset_at(&out->view, row, column), acc);
}
