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
#else
// There are eight magnitudes, so a table of their scaled high bytes and one of their low bytes fit two
// registers each, and one instruction looks up four codes.
INLINE void fp4_by_table(uint32_t word, uint32_t scale, uint32_t *pairs) {
    enum { LOW_BYTES = 0x06040200, HIGH_BYTES = 0x07050301, FIRST_TWO = 0x05010400, LAST_TWO = 0x07030602 };
    const uint32_t ones = scale * 0x800080U, halves = (ones - 0x800080U) << 16;
    const uint32_t table[] = {halves, ones + 0x400000U, ones + 0xC00080U, ones + 0x1400100U};
    UNROLL
    for (int half = 0; half < 2; half++) {
        const uint32_t codes = pick_bytes(word >> 4, word, half ? LAST_TWO : FIRST_TWO),
                       index = codes & 7 * EACH_BYTE;
        const uint32_t low = pick_bytes(pick_bytes(table[3], table[2], LOW_BYTES),
                                        pick_bytes(table[1], table[0], LOW_BYTES), index);
        const uint32_t high = pick_bytes(pick_bytes(table[3], table[2], HIGH_BYTES),
                                         pick_bytes(table[1], table[0], HIGH_BYTES), index) |
                              (codes << 4 & SIGN_BITS);
        pairs[half ? 2 : 0] = pick_bytes(high, low, FIRST_TWO);
        pairs[half ? 3 : 1] = pick_bytes(high, low, LAST_TWO);
    }
}

INLINE Dequantized fp4_dequantize(Codes codes, uint32_t *flags) {
    const uint32_t scale = checked_scale(codes, FP4_MAGNITUDES, flags);
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 4; i++) {
#ifdef HAS_SCALED_CONVERSION
        convert_scaled(E2M1, word_of(codes.piece, i), float_from_bits(scale << FLOAT_MANTISSA),
                       pairs + 4 * i);
#else
        fp4_by_table(word_of(codes.piece, i), scale, pairs + 4 * i);
#endif
    }
    return from_pairs(pairs);
}
#endif
#endif
