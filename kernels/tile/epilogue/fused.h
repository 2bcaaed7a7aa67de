// The fused epilogue, for an element or a run of eight: scales, bias, residual, activation and multiplier.
#pragma once

#include "common/activation.h"
#include "tile/epilogue/output.h"

INLINE bool has_scales(const Output *out) { return out->scale.data || out->input_scale || out->has_factors; }

INLINE bool is_fused(const Output *out) {
    return has_scales(out) || out->residual.data || out->multiplier.data || out->activation.kind;
}

INLINE float whole_scale(const Output *out, int column) {
    if (out->has_factors) return out->alpha; // no operation has those and scales too
    return (out->input_scale ? *out->input_scale : 1) * nth_scale(out, column);
}

INLINE float residual_factor(const Output *out) { return out->has_factors ? out->beta : 1; }

INLINE int64_t offset_at(const PixelView *view, int row, int column) {
    return row_offset(view, row) + column * view->column_stride;
}

INLINE float load_at(ElementType type, const PixelView *view, int row, int column) {
    const MatrixView by_offset = {view->data, 1, 0};
    return load_element(type, by_offset, offset_at(view, row, column), 0);
}

INLINE float load_residual(const Output *out, int row, int column) {
    return out->residual.data ? load_at(out->residual_type, &out->residual, row, column) : 0;
}

// Products and sums share an expression just where a run's do, since only those are fused.
INLINE void store_fused_element(const Output *out, int row, int column, float sum, float residual) {
    const float bias = out->bias.data ? load_element(out->bias_type, out->bias, row, column) : 0;
    sum = sum * whole_scale(out, column) + bias;
    if (out->residual.data) sum += residual * residual_factor(out);
    apply_activation(out->activation.kind, 1, &sum, 1);
    if (out->multiplier.data) sum *= load_at(out->multiplier_type, &out->multiplier, row, column);
    const MatrixView by_offset = {out->view.data, 1, 0};
    store_element(out->type, by_offset, offset_at(&out->view, row, column), 0, sum);
}

// The first `count` of eight results, `step` elements apart in a 16-bit output.
INLINE void scatter_octet(const Output *out, int64_t offset, int64_t step, int count, Octet sums) {
    const Piece piece = out->type == FP16 ? narrowed(FP16, sums.value) : narrowed(BF16, sums.value);
    uint16_t *to = (uint16_t *)out->view.data + offset;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++, to += step)
        if (i < count) *to = (uint16_t)(word_of(piece, i / 2) >> i % 2 * 16);
}

// The rest is for an output in pieces. `row` and `column` are a run's first.

INLINE Octet bias_of_run(const Output *out, bool along_rows, int column) {
    if (along_rows) return repeated(out->bias.data ? load_element(out->bias_type, out->bias, 0, column) : 0);
    return load_bias(out, column, 1, PIECE_ELEMENTS);
}

INLINE Piece run_at_place(const PixelView *view, int row, int column) {
    return *(const Piece *)((const uint16_t *)view->data + offset_at(view, row, column));
}

// It is left as bits, so that nothing waits for it until store_fused_run().
INLINE Piece start_residual(const Output *out, int row, int column) {
    const Piece zeros = {0, 0, 0, 0};
    if (!out->residual.data) return zeros;
    return run_at_place(&out->residual, row, column);
}

INLINE Octet widened_as(ElementType type, Piece piece) {
    return type == FP16 ? widened(FP16, piece) : widened(BF16, piece);
}

// `sums` have their scale and bias.
INLINE void store_fused_run(const Output *out, int row, int column, Octet sums, Piece residual) {
    if (out->residual.data)
        sums =
            times_plus(widened_as(out->residual_type, residual), for_broadcast(residual_factor(out)), sums);
    apply_activation(out->activation.kind, 1, sums.value, PIECE_ELEMENTS);
    if (out->multiplier.data) {
        const Octet factors = widened_as(out->multiplier_type, run_at_place(&out->multiplier, row, column));
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++) sums.value[i] *= factors.value[i];
    }
    store_octet(out->type, out->view.data, offset_at(&out->view, row, column), sums);
}
