// The codec of E2M1, which has no NaN and no infinity.
#pragma once

#include "formats/minifloat.h"

HOST_DEVICE float fp4_value(Format format, uint32_t code) { return decode(E2M1, code); }

#ifdef KERNEL_NAME
#include "formats/codec.h"

#define FP4_MAGNITUDES 0x77777777U

#ifdef HAS_BF16_PRODUCT
#include "formats/by_bf16_product.h"

INLINE Dequantized fp4_dequantize(Codes codes, uint32_t *flags) {
    codes.scale = checked_scale(codes, FP4_MAGNITUDES, flags);
    return dequantize_by_product(4, mantissa_bits(E2M1), exponent_bias(E2M1), codes);
}

#define HAS_STREAMED_FP4

// A pair is two codes that lie 16 bits apart, and one product moves both their signs and their magnitudes.
INLINE Dequantized fp4_dequantize_streamed(Codes codes, bool is_ordinary, uint32_t *flags) {
    enum { BOTH_EXPONENTS = 0x800080, REBIAS = 2 * FLOAT_BIAS - 1 };
    const uint32_t exponent =
        is_ordinary ? codes.scale + REBIAS - UNIT_SCALE : checked_scale(codes, FP4_MAGNITUDES, flags);
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 16; i++) {
        const uint32_t two = word_of(codes.piece, i / 4) >> i % 4 / 2 * 8 & 0xF000FU << i % 2 * 4;
        pairs[i] = two * (0x1040U >> i % 2 * 4) & 0x81C081C0U;
        if (!is_ordinary) pairs[i] = bf16_product(pairs[i], REBIAS * BOTH_EXPONENTS);
        pairs[i] = bf16_product(pairs[i], exponent * BOTH_EXPONENTS);
    }
    return from_pairs(pairs);
}

INLINE Piece in_fp4s_order(Piece values) { return with_halves_interleaved(values); }
#else
// There are eight magnitudes, so a table of their scaled high bytes and one of their low bytes fit two
// registers each, and one instruction looks up four codes.
typedef struct {
    uint32_t low[2], high[2];
} Magnitudes;

// In bf16, 0.5 and 1, and then 3 and 6. The other magnitudes share their bytes, and the selector 12 gives 0.
INLINE Magnitudes under_mx_scale(uint32_t scale) {
    const uint32_t ones = (scale & UINT8_MAX) * 0x800080U, small = ones - 0x80U, large = ones + 0x14000C0U;
    const Magnitudes table = {{pick_bytes(large, small, 0x0602000C), pick_bytes(large, small, 0x06020400)},
                              {pick_bytes(large, small, 0x0303010C), pick_bytes(large, small, 0x07070505)}};
    return table;
}

// Unless `in_order`, a word's even codes come before its odd ones, which saves two instructions of its 16.
INLINE void fp4_by_table(uint32_t word, Magnitudes table, bool in_order, uint32_t *pairs) {
    enum { FIRST_TWO = 0x05010400, LAST_TWO = 0x07030602 };
    UNROLL
    for (int half = 0; half < 2; half++) {
        const uint32_t codes = in_order ? pick_bytes(word >> 4, word, half ? LAST_TWO : FIRST_TWO)
                                        : word >> 4 * half,
                       index = codes & 7 * EACH_BYTE, signs = half && !in_order ? word : codes << 4;
        const uint32_t low = pick_bytes(table.low[1], table.low[0], index),
                       high = pick_bytes(table.high[1], table.high[0], index) | (signs & SIGN_BITS);
        pairs[half ? 2 : 0] = pick_bytes(high, low, FIRST_TWO);
        pairs[half ? 3 : 1] = pick_bytes(high, low, LAST_TWO);
    }
}

INLINE Dequantized fp4_under_safe_scale(Piece codes, uint32_t scale, bool in_order) {
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 4; i++) {
#ifdef HAS_SCALED_CONVERSION
        convert_scaled(E2M1, word_of(codes, i), float_from_bits(scale << FLOAT_MANTISSA), pairs + 4 * i);
#else
        fp4_by_table(word_of(codes, i), under_mx_scale(scale), in_order, pairs + 4 * i);
#endif
    }
    return from_pairs(pairs);
}

INLINE Dequantized fp4_dequantize(Codes codes, uint32_t *flags) {
    return fp4_under_safe_scale(codes.piece, checked_scale(codes, FP4_MAGNITUDES, flags), true);
}

#ifndef HAS_SCALED_CONVERSION
#define HAS_STREAMED_FP4

// With the table, the VALU only just keeps up with memory, so the check of a rare scale is worth a branch.
INLINE Dequantized fp4_dequantize_streamed(Codes codes, bool is_ordinary, uint32_t *flags) {
    if (__builtin_expect(!is_safe_scale(codes.scale), false)) {
        mark_path(WEIGHTS_PATH, 0);
        checked_scale(codes, FP4_MAGNITUDES, flags); // a zero is looked up rightly under any scale
    }
    return fp4_under_safe_scale(codes.piece, codes.scale, false);
}

INLINE Piece in_fp4s_order(Piece values) {
    const Piece piece = {pair_of_halves(values.x, values.y, false), pair_of_halves(values.z, values.w, false),
                         pair_of_halves(values.x, values.y, true), pair_of_halves(values.z, values.w, true)};
    return piece;
}
#endif
#endif
#endif
