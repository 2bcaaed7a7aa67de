// The last step of a sum: it is rounded once and stored.
#pragma once

#include "tile/args.h"
#include "util/pixels.h"
#include "util/scalar.h"

#include "formats/minifloat.h"

typedef struct {
    float value[PIECE_ELEMENTS];
} Octet;

INLINE Piece narrowed(ElementType type, const float *value) {
    const Piece piece = {narrow_pair(type, value[0], value[1]), narrow_pair(type, value[2], value[3]),
                         narrow_pair(type, value[4], value[5]), narrow_pair(type, value[6], value[7])};
    return piece;
}

INLINE Piece piece_of_floats(const float *value) {
    const Piece piece = {bits_from_float(value[0]), bits_from_float(value[1]), bits_from_float(value[2]),
                         bits_from_float(value[3])};
    return piece;
}

INLINE Octet octet_of(Piece low, Piece high) {
    const Octet octet = {{float_from_bits(low.x), float_from_bits(low.y), float_from_bits(low.z),
                          float_from_bits(low.w), float_from_bits(high.x), float_from_bits(high.y),
                          float_from_bits(high.z), float_from_bits(high.w)}};
    return octet;
}

INLINE Octet add_octets(Octet a, Octet b) {
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) a.value[i] += b.value[i];
    return a;
}

INLINE Octet widened(ElementType type, Piece piece) {
    Octet octet;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i += 2) {
        octet.value[i] = widen(type, (uint16_t)word_of(piece, i / 2));
        octet.value[i + 1] = widen_high(type, word_of(piece, i / 2));
    }
    return octet;
}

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

INLINE float column_scale(const Output *out, int column) {
    if (!out->scale.data) return 1;
    return load_scale(out->scale_format,
                      (const char *)out->scale.data +
                          column * out->scale.column_stride * (FORMAT_BITS(out->scale_format) / 8));
}

// To an aligned run.
INLINE void store_octet(ElementType type, void *data, int64_t offset, Octet acc) {
    if (type == FP32) {
        Piece *to = (Piece *)((float *)data + offset);
        to[0] = piece_of_floats(acc.value);
        to[1] = piece_of_floats(acc.value + 4);
    } else {
        *(Piece *)((uint16_t *)data + offset) =
            type == FP16 ? narrowed(FP16, acc.value) : narrowed(BF16, acc.value);
    }
}

// `offset` is the row's.
INLINE void store_sum(const Output *out, int64_t offset, int row, int column, float sum) {
    if (out->bias.data) sum += load_element(out->bias_type, out->bias, row, column);
    const MatrixView by_offset = {out->view.data, 1, out->view.column_stride};
    store_element(out->type, by_offset, offset, column, sum);
}
