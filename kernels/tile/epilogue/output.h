// The epilogue's scale and bias, and its one rounding, for any kernel that has an Output.
#pragma once

#include "tile/args.h"
#include "util/octet.h"
#include "util/pixels.h"

// The bias of up to eight columns that are `gap` apart, where it is one row.
// The type is asked once, as a branch between the loads would make each wait for the one before.
INLINE Octet load_bias(const Output *out, int first, int gap, int count) {
    Octet bias = {{0}};
    if (!out->bias.data) return bias;
    const int64_t stride = out->bias.column_stride;
    if (out->bias_type == FP32) {
        UNROLL
        for (int i = 0; i < PIECE_ELEMENTS; i++)
            if (i < count) bias.value[i] = ((const float *)out->bias.data)[(first + i * gap) * stride];
        return bias;
    }
    const uint16_t *from = (const uint16_t *)out->bias.data + first * stride;
    const bool is_piece =
        gap == 1 && stride == 1 && count >= PIECE_ELEMENTS && (uintptr_t)from % PIECE_BYTES == 0;
    const Piece bits = is_piece ? *(const Piece *)from : gather_piece(from, gap * stride, count);
    return out->bias_type == FP16 ? widened(FP16, bits) : widened(BF16, bits);
}

INLINE float load_scale(Format format, const void *address) {
    if (format == E8M0) return scale_value(*(const uint8_t *)address);
    return format == AS_FP32 ? *(const float *)address
                             : widen(format == AS_FP16 ? FP16 : BF16, *(const uint16_t *)address);
}

INLINE float nth_scale(const Output *out, int index) {
    if (!out->scale.data) return 1;
    return load_scale(out->scale_format,
                      (const char *)out->scale.data +
                          index * out->scale.column_stride * (format_bits(out->scale_format) / 8));
}

// Of a scaled product's weight.
INLINE float column_scale(const Output *out, int column) {
    return (HAS_FNUZ && out->doubles ? 2.0F : 1.0F) * nth_scale(out, row_scale_index(out->parts, column));
}
