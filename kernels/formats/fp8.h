// The codec of the four 8-bit floats. A NaN or an infinity raises a flag.
#pragma once

#include "formats/minifloat.h"

HOST_DEVICE float fp8_value(Format format, uint32_t code) { return decode(format, code); }

#ifdef KERNEL_NAME
#include "formats/codec.h"

// The top bit of each byte that is a NaN or an infinity. The other bits mean nothing.
INLINE uint32_t special_codes(Codes codes, uint32_t word) {
    if (codes.is_e4m3) return (word + EACH_BYTE) ^ word; // only a NaN carries into the next byte
    // This carries into a byte's top bit from a special code, or in FNUZ from every code but the NaN and
    // zero.
    const uint32_t addend = is_fnuz(codes.format)  ? ~SIGN_BITS
                            : codes.format == E4M3 ? EACH_BYTE
                                                   : 4 * EACH_BYTE;
    const uint32_t if_fnuz = is_fnuz(codes.format) ? ~0U : 0;
    return (((word & ~SIGN_BITS) + addend) ^ if_fnuz) & (word | ~if_fnuz);
}

INLINE void flag_special_codes(Codes codes, uint32_t *flags) {
    *flags |= SIGN_BITS & (special_codes(codes, codes.piece.x) | special_codes(codes, codes.piece.y) |
                           special_codes(codes, codes.piece.z) | special_codes(codes, codes.piece.w));
}

INLINE void flag_e4m3_nans(Piece piece, uint32_t *flags) {
    const Codes codes = {piece, E4M3, true, false, 0};
    flag_special_codes(codes, flags);
}

// Without -0, which FNUZ would read as a NaN, OCP's finite codes are FNUZ's for half the value.
INLINE uint32_t without_negative_zeros(uint32_t word) {
    return word & (((word & ~SIGN_BITS) + ~SIGN_BITS) | ~SIGN_BITS);
}

INLINE Piece as_fnuz(Piece codes) {
    const Piece piece = {without_negative_zeros(codes.x), without_negative_zeros(codes.y),
                         without_negative_zeros(codes.z), without_negative_zeros(codes.w)};
    return piece;
}

#ifdef HAS_BF16_PRODUCT
#include "formats/by_bf16_product.h"

INLINE Dequantized fp8_dequantize(Codes codes, uint32_t *flags) {
    const Format format = codes.is_e4m3 ? E4M3 : codes.format;
    flag_special_codes(codes, flags);
    codes.scale = checked_scale(codes, ~SIGN_BITS, flags);
    return dequantize_by_product(8, mantissa_bits(format), exponent_bias(format), codes);
}
#else
// A code whose exponent and mantissa are moved to a float's low exponent and high mantissa bits is its own
// value times a constant, subnormals included. Sign extension brings the sign along.
INLINE void fp8_by_shifts(Format format, uint32_t word, uint32_t scale, uint32_t *pairs) {
    const int shift = FLOAT_MANTISSA - mantissa_bits(format);
    float values[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint32_t moved = (uint32_t)(int8_t)(word >> 8 * i) << shift & (0x80000000U | 0x7FU << shift);
        values[i] = __builtin_ldexpf(float_from_bits(moved), (int)scale - exponent_bias(format));
    }
    pairs[0] = exact_bf16_pair(values[0], values[1]);
    pairs[1] = exact_bf16_pair(values[2], values[3]);
}

INLINE void dequantize_e4m3(uint32_t word, uint32_t scale, uint32_t *pairs) {
#ifdef HAS_SCALED_CONVERSION
    convert_scaled(E4M3, word, float_from_bits(scale << FLOAT_MANTISSA), pairs);
#elif defined(HAS_FP8)
    const bool halves = is_fnuz(NATIVE_E4M3);
    const float factor = float_from_bits((scale + halves) << FLOAT_MANTISSA);
    float values[4];
    floats_of_fp8(halves ? without_negative_zeros(word) : word, values);
    pairs[0] = exact_bf16_pair(values[0] * factor, values[1] * factor);
    pairs[1] = exact_bf16_pair(values[2] * factor, values[3] * factor);
#else
    fp8_by_shifts(E4M3, word, scale, pairs);
#endif
}

INLINE Dequantized fp8_dequantize(Codes codes, uint32_t *flags) {
    flag_special_codes(codes, flags);
    const uint32_t scale = checked_scale(codes, ~SIGN_BITS, flags);
    uint32_t pairs[16] = {0};
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (codes.is_e4m3)
            dequantize_e4m3(word_of(codes.piece, i), scale, pairs + 2 * i);
        else
            fp8_by_shifts(codes.format, word_of(codes.piece, i), scale, pairs + 2 * i);
    }
    return from_pairs(pairs);
}
#endif
#endif
