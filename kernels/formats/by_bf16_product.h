// Dequantises fp8 and fp4 on NVIDIA's chips, which multiply pairs of bf16. A code whose exponent and mantissa
// are moved to a bf16's low exponent and high mantissa bits is its own value times a constant, subnormals
// included.
#pragma once

#include "formats/codec.h"

// `bits` is a constant. Sign extension brings each code's sign along.
INLINE Dequantized dequantize_by_product(int bits, int mantissa, int bias, Codes codes) {
    enum { BOTH = 0x10001, MANTISSA = 7 };
    const int shift = MANTISSA - mantissa, word_pairs = 16 / bits;
    const uint32_t kept = (0x8000U | ((1U << (bits - 1)) - 1) << shift) * BOTH;
    const uint32_t power = opaque_offset(1U << shift); // multiplying spares the busier unit that shifts
    const uint32_t rebias = (uint32_t)(2 * FLOAT_BIAS - bias) * (BOTH << MANTISSA);
    uint32_t pairs[16] = {0};
    UNROLL
    for (int each = 0; each < 4 * word_pairs; each++) {
        const uint32_t word = word_of(codes.piece, each / word_pairs);
        const int i = each % word_pairs;
        const uint32_t pair = bits == 4 ? signed_pair(word << 4, i, word, i) << (shift - 4)
                                        : signed_pair(word, 2 * i, word, 2 * i + 1) * power;
        pairs[each] = bf16_product(pair & kept, rebias);
        if (codes.has_scale) pairs[each] = bf16_product(pairs[each], codes.scale * (BOTH << MANTISSA));
    }
    return from_pairs(pairs);
}

// An ordinary scale is safe, and fits one bf16 together with the format's change of bias. That saves a
// product. `format` is a constant.
INLINE bool is_ordinary_scale(Format format, uint32_t scale) {
    return scale - LEAST_SAFE_SCALE <= (uint32_t)(UNIT_SCALE + exponent_bias(format) - LEAST_SAFE_SCALE);
}

INLINE Dequantized dequantize_ordinary(Format format, Piece piece, uint32_t scale) {
    const Codes codes = {piece, format, false, false, 0, BF16};
    return dequantize_by_product(code_bits(format), mantissa_bits(format),
                                 exponent_bias(format) + UNIT_SCALE - (int)scale, codes);
}
