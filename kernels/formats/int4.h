// The codec of unsigned 4-bit integers, which are worth the code less a zero point. Both 16-bit types hold
// that exactly, so the kernels are built for each. Neither holds it times its scale, which is therefore
// promoted.
#pragma once

#include "formats/int8.h"

enum { LARGEST_INT4 = 15 };

// Before the zero point.
HOST_DEVICE float int4_value(Format format, uint32_t code) { return (float)code; }

HOST_DEVICE uint32_t encode_int4(float value, uint32_t zero) {
    const int code = (int8_t)encode_int8(value) + (int)zero;
    return code < 0 ? 0 : code > LARGEST_INT4 ? (uint32_t)LARGEST_INT4 : (uint32_t)code;
}

#ifdef KERNEL_NAME
#include "formats/codec.h"

INLINE Dequantized int4_dequantize(Codes codes, uint32_t *flags) {
    const float zero = for_broadcast((float)codes.scale);
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 4; i++) {
        uint32_t even = word_of(codes.piece, i) & 15 * EACH_BYTE,
                 odd = word_of(codes.piece, i) >> 4 & 15 * EACH_BYTE;
        FORGET(even); // or each code is masked on its own
        FORGET(odd);
        UNROLL
        for (int byte = 0; byte < 4; byte++) {
            const FloatPair values = bytes_less(even, odd, byte, zero);
            pairs[4 * i + byte] = exact_pair(codes.type, values.x, values.y);
        }
    }
    return from_pairs(pairs);
}

// With a code in the top of its mantissa, 16 becomes 16 more than the code. That takes two instructions a
// pair, and the caller takes the offset off again with the zero point, through the sum of the tokens. The
// bottom of the mantissa would save a shift a word, but its offset of 128 or 1024 would cancel away three or
// six more bits.
enum { INT4_OFFSET = 16 };

// A pair is two codes that lie 16 bits apart.
INLINE Dequantized int4_plus_offset(Codes codes) {
    enum { BOTH = 0x10001 };
    const int place = codes.type == FP16 ? 6 : 3;
    const uint32_t offsets = (codes.type == FP16 ? 0x4C00U : 0x4180U) * BOTH;
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 16; i++) {
        const uint32_t word = word_of(codes.piece, i / 4);
        const int shift = place - i % 4 * 4;
        pairs[i] = and_or(shift > 0 ? word << shift : word >> -shift, (15U << place) * BOTH, offsets);
    }
    return from_pairs(pairs);
}
#endif
