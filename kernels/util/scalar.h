// Single elements: conversions, loads and stores by a run-time type, and dot products of pieces.
#pragma once

#include "arch/arch.h"
#include "common/matrix_view.h"

INLINE int lesser(int a, int b) { return a < b ? a : b; }
INLINE int at_most(int64_t value, int limit) { return value < limit ? (int)value : limit; }

INLINE float widen(ElementType type, uint16_t bits) {
    return type == FP16 ? float_from_fp16(bits) : float_from_bits((uint32_t)bits << 16);
}

// To nearest, ties to even.
INLINE uint16_t narrow(ElementType type, float value) {
    if (type == FP16) return fp16_from_float(value);
    const uint32_t bits = bits_from_float(value);
    return value != value ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

INLINE uint32_t narrow_pair(ElementType type, float low, float high) {
#ifdef HAS_BF16_PAIR
    if (type == BF16) return bf16_pair(low, high);
#endif
    return narrow(type, low) | (uint32_t)narrow(type, high) << 16;
}

INLINE uint32_t word_of(Piece piece, int index) {
    return index == 0 ? piece.x : index == 1 ? piece.y : index == 2 ? piece.z : piece.w;
}

// Up to eight elements, `stride` apart, and then zeros. What lies past `count` is not read.
INLINE Piece gather_piece(const uint16_t *first, int64_t stride, int count) {
    uint32_t at[PIECE_ELEMENTS];
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) at[i] = i < count ? first[i * stride] : 0;
    const Piece piece = {at[0] | at[1] << 16, at[2] | at[3] << 16, at[4] | at[5] << 16, at[6] | at[7] << 16};
    return piece;
}

// The same for up to sixteen neighbouring bytes.
INLINE Piece gather_bytes(const char *first, int count) {
    Piece piece = {0, 0, 0, 0};
    NO_UNROLL
    for (int i = count - 1; i >= 0; i--) {
        const Piece moved = {piece.x << 8 | (uint8_t)first[i], piece.y << 8 | piece.x >> 24,
                             piece.z << 8 | piece.y >> 24, piece.w << 8 | piece.z >> 24};
        piece = moved;
    }
    return piece;
}

INLINE float load_element(ElementType type, MatrixView matrix, int64_t row, int64_t column) {
    const int64_t at = row * matrix.row_stride + column * matrix.column_stride;
    return type == FP32 ? ((const float *)matrix.data)[at] : widen(type, ((const uint16_t *)matrix.data)[at]);
}

INLINE void store_element(ElementType type, MatrixView matrix, int64_t row, int64_t column, float value) {
    const int64_t at = row * matrix.row_stride + column * matrix.column_stride;
    if (type == FP32)
        ((float *)matrix.data)[at] = value;
    else
        ((uint16_t *)matrix.data)[at] = narrow(type, value);
}

INLINE float widen_high(ElementType type, uint32_t word) {
    return type == FP16 ? float_from_fp16((uint16_t)(word >> 16)) : float_from_bits(word & 0xFFFF0000U);
}

INLINE float dot_word(ElementType type, uint32_t a, uint32_t b, float sum) {
    if (has_dot2(type)) return dot2(type, a, b, sum);
    sum += widen(type, (uint16_t)a) * widen(type, (uint16_t)b);
    return sum + widen_high(type, a) * widen_high(type, b);
}

INLINE float dot_piece(ElementType type, Piece a, Piece b, float sum) {
    sum = dot_word(type, a.x, b.x, sum);
    sum = dot_word(type, a.y, b.y, sum);
    sum = dot_word(type, a.z, b.z, sum);
    return dot_word(type, a.w, b.w, sum);
}
