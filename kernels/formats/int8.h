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

INLINE Dequantized int8_dequantize(Codes codes, uint32_t *flags) {
    uint32_t pairs[16] = {0};
    UNROLL
    for (int i = 0; i < PIECE_BYTES / 2; i++) {
        const uint32_t two = word_of(codes.piece, i / 2) >> i % 2 * 16;
        pairs[i] = exact_bf16_pair(int8_value(INT8, two), int8_value(INT8, two >> 8));
    }
    return from_pairs(pairs);
}
#endif
