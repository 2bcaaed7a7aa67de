// The codec of signed 8-bit integers. bf16 holds every one exactly, so none raises a flag. Their scales are
// promoted, or if they do not change along K, left to the epilogue.
#pragma once

#include "formats/minifloat.h"

HOST_DEVICE float int8_value(Format format, uint32_t code) { return (float)(int8_t)code; }

// To nearest, ties to even, and saturating. A NaN gives 0.
HOST_DEVICE uint32_t encode_int8(float value) {
    const float anchor = 0x1.8p23F; // floats of this size are integers, so the addition rounds
    const float clamped = value > INT8_MAX ? INT8_MAX : value < INT8_MIN ? INT8_MIN : value;
    return magnitude_bits(value) > INFINITY_BITS ? 0 : bits_of(clamped + anchor) & UINT8_MAX;
}

#ifdef KERNEL_NAME
#include "formats/codec.h"

#ifdef HAS_BF16_PRODUCT
// Such chips convert integers slowly. In the mantissa of 128, a code's low bits add themselves, and its sign
// bit doubles the 128 that comes off again.
INLINE uint32_t int8_pair(uint32_t word, int first) {
    enum { BOTH = 0x10001, BASE = 0x4300 };
    const uint32_t two = signed_pair(word, first, word, first + 1);
    return bf16_difference(and_or(two, 0x7F * BOTH, BASE * BOTH), and_or(two, 0x80 * BOTH, BASE * BOTH));
}
#else
INLINE uint32_t int8_pair(uint32_t word, int first) {
    const uint32_t two = word >> 8 * first;
    return exact_bf16_pair(int8_value(INT8, two), int8_value(INT8, two >> 8));
}
#endif

INLINE Dequantized int8_dequantize(Codes codes, uint32_t *flags) {
    uint32_t pairs[16] = {0};
    UNROLL
    for (int i = 0; i < PIECE_BYTES / 2; i++) pairs[i] = int8_pair(word_of(codes.piece, i / 2), i % 2 * 2);
    return from_pairs(pairs);
}
#endif
