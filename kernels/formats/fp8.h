// The codec of the four 8-bit floats. A NaN or an infinity raises a flag.
#pragma once

#include "formats/minifloat.h"

HOST_DEVICE float fp8_value(Format format, uint32_t code) { return decode(format, code); }

// Four codes of E4M3 as FNUZ's, which are worth half. Only -0 and the NaNs change.
HOST_DEVICE uint32_t e4m3_as_fnuz(uint32_t word) {
    const uint32_t magnitudes = word & ~SIGN_BITS, nans = (magnitudes + EACH_BYTE) & SIGN_BITS;
    return ((((magnitudes + ~SIGN_BITS) & word) | magnitudes) & ~(nans - (nans >> 7))) | nans;
}

#ifdef KERNEL_NAME
#include "formats/codec.h"

// The top bit of each byte that is a NaN or an infinity. The other bits mean nothing.
INLINE uint32_t special_codes(Codes codes, uint32_t word) {
    if (codes.is_known && is_fnuz(codes.format))
        return ((word ^ SIGN_BITS) - EACH_BYTE) & word; // it alone borrows
    // Where the chip's own is FNUZ, the magnitudes are at hand. Elsewhere a special code's carry changes its
    // sign.
    const uint32_t to_carry = (codes.format == E4M3 ? 1 : 4) * EACH_BYTE;
    if (codes.is_known) return HAS_FNUZ ? (word & ~SIGN_BITS) + to_carry : (word + to_carry) ^ word;
    // This carries into a byte's top bit from a special code, or in FNUZ from every code but the NaN and
    // zero.
    const uint32_t addend = is_fnuz(codes.format)  ? ~SIGN_BITS
                            : codes.format == E4M3 ? EACH_BYTE
                                                   : 4 * EACH_BYTE;
    const uint32_t if_fnuz = is_fnuz(codes.format) ? ~0U : 0;
    return (((word & ~SIGN_BITS) + addend) ^ if_fnuz) & (word | ~if_fnuz);
}

INLINE void flag_special_codes(Codes codes, uint32_t *flags) {
    uint32_t special = 0;
    UNROLL
    for (int i = 0; i < 4; i++) {
        special |= special_codes(codes, word_of(codes.piece, i));
        if (codes.is_known && is_fnuz(codes.format)) FORGET(special); // or an AND and this OR are not fused
    }
    *flags |= special & SIGN_BITS;
}

INLINE void flag_e4m3_nans(Piece piece, uint32_t *flags) {
    const Codes codes = {piece, E4M3, true, false, 0, BF16};
    flag_special_codes(codes, flags);
}

// Without -0, which FNUZ would read as a NaN, OCP's finite codes are FNUZ's for half the value.
INLINE uint32_t without_negative_zeros(uint32_t word) {
    uint32_t magnitudes = word & ~SIGN_BITS;
    FORGET(magnitudes); // or the compiler finds a way that takes one more instruction
    return ((magnitudes + ~SIGN_BITS) & word) | magnitudes;
}

INLINE Piece as_fnuz(Piece codes) {
    const Piece piece = {without_negative_zeros(codes.x), without_negative_zeros(codes.y),
                         without_negative_zeros(codes.z), without_negative_zeros(codes.w)};
    return piece;
}

#ifdef HAS_BF16_PRODUCT
#include "formats/by_bf16_product.h"

INLINE Dequantized fp8_dequantize(Codes codes, uint32_t *flags) {
    const Format format = codes.format;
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

// By the chip's own conversion. `format` is a constant.
INLINE void convert_fp8(Format format, uint32_t word, uint32_t scale, uint32_t *pairs) {
#ifdef HAS_SCALED_CONVERSION
    // FNUZ's codes are OCP's for twice the value, but its largest are not finite there. So the upper half of
    // the exponents go down by one, and up again in bf16.
    const uint32_t are_upper = is_fnuz(format) ? word & 0x40 * EACH_BYTE : 0;
    convert_scaled(mantissa_bits(format) == 3 ? E4M3 : E5M2,
                   word - (are_upper >> (6 - mantissa_bits(format))),
                   float_from_bits((scale - is_fnuz(format)) << FLOAT_MANTISSA), pairs);
    if (!is_fnuz(format)) return;
    pairs[0] += pick_bytes(0, are_upper, 0x04010400) << 1;
    pairs[1] += pick_bytes(0, are_upper, 0x04030402) << 1;
#elif defined(HAS_FP8)
    const bool halves = is_fnuz(NATIVE_E4M3) && !is_fnuz(format);
    const float factor = float_from_bits((scale + halves) << FLOAT_MANTISSA);
    float values[4];
    floats_of_fp8(mantissa_bits(format) == 2, halves ? without_negative_zeros(word) : word, factor, values);
    pairs[0] = exact_bf16_pair(values[0], values[1]);
    pairs[1] = exact_bf16_pair(values[2], values[3]);
#endif
}

INLINE Dequantized fp8_dequantize(Codes codes, uint32_t *flags) {
    flag_special_codes(codes, flags);
    const uint32_t scale = checked_scale(codes, ~SIGN_BITS, flags);
    uint32_t pairs[16] = {0};
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (codes.is_known)
            convert_fp8(codes.format, word_of(codes.piece, i), scale, pairs + 2 * i);
        else
            fp8_by_shifts(codes.format, word_of(codes.piece, i), scale, pairs + 2 * i);
    }
    return from_pairs(pairs);
}
#endif
#endif
