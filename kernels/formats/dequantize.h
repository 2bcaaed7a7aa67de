// From a piece of 8- or 4-bit codes to bf16, times an MX scale, in as few instructions as each chip allows.
//
// That is exact, but for NaN and infinite codes and for scales that are not safe. Those set bits in `marks`,
// and a workgroup with a mark computes its tile again by tile/fallback.h.
#pragma once

#include "util/scalar.h"

#include "common/operand.h"

#define SIGN_BITS 0x80808080U
#define EACH_BYTE 0x01010101U

// What widening needs to know of an 8-bit format, so that the format costs a loop no branch.
typedef struct {
    Format format;
    int mantissa, bias;
    uint32_t
        to_special;   // carries into a byte's top bit from a NaN or an infinity, or in FNUZ from all but one
    uint32_t is_fnuz; // all ones, or none
} Codec;

INLINE Codec codec_of(Format format) {
    const Codec codec = {format, mantissa_bits(format), exponent_bias(format),
                         is_fnuz(format)  ? ~SIGN_BITS
                         : format == E4M3 ? EACH_BYTE
                                          : 4 * EACH_BYTE,
                         is_fnuz(format) ? ~0U : 0};
    return codec;
}

// The top bit of each byte that is a NaN or an infinity. The other bits mean nothing.
INLINE uint32_t special_codes(Codec codec, bool is_e4m3, uint32_t word) {
    if (is_e4m3) return (word + EACH_BYTE) ^ word; // only a NaN carries into the next byte
    const uint32_t carried = (word & ~SIGN_BITS) + codec.to_special;
    return (carried ^ codec.is_fnuz) & (word | ~codec.is_fnuz);
}

INLINE void flag_special_codes(Codec codec, bool is_e4m3, Piece codes, uint32_t *flags) {
    *flags |= SIGN_BITS & (special_codes(codec, is_e4m3, codes.x) | special_codes(codec, is_e4m3, codes.y) |
                           special_codes(codec, is_e4m3, codes.z) | special_codes(codec, is_e4m3, codes.w));
}

// Blocks of zeros are common, and have the scale 0, so they must not count.
INLINE uint32_t safe_scale(int bits, Piece codes, uint32_t scale, uint32_t *flags) {
    const uint32_t magnitudes =
        (codes.x | codes.y | codes.z | codes.w) & (bits == 4 ? 0x77777777U : ~SIGN_BITS);
    const bool is_safe = scale - LEAST_SAFE_SCALE <= GREATEST_SAFE_SCALE - LEAST_SAFE_SCALE;
#ifdef HAS_BF16_PRODUCT // zeros times any scale come out right
    *flags |= is_safe ? 0 : magnitudes;
    return scale;
#else
    *flags |= is_safe ? 0 : magnitudes | (scale + 1) >> 8;
    return nearest_safe_scale(scale);
#endif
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

// Exact values have nothing in their low halves.
INLINE uint32_t high_halves(float low, float high) {
    return bits_from_float(low) >> 16 | (bits_from_float(high) & 0xFFFF0000U);
}

// A code whose exponent and mantissa are moved to a wider float's low exponent and high mantissa bits is its
// own value times a constant, subnormals included. Sign extension brings the sign along.
#ifdef HAS_BF16_PRODUCT
INLINE void dequantize_word(Codec codec, bool is_e4m3, int bits, uint32_t word, bool scales, uint32_t scale,
                            uint32_t *pairs) {
    enum { BOTH = 0x10001, MANTISSA = 7 };
    const int shift = MANTISSA - codec.mantissa;
    const uint32_t kept = (0x8000U | ((1U << (bits - 1)) - 1) << shift) * BOTH;
    const uint32_t power =
        opaque_offset(1U << shift); // a multiplication leaves the unit that shifts to the rest
    const uint32_t rebias = (uint32_t)(2 * FLOAT_BIAS - codec.bias) * (BOTH << MANTISSA);
    UNROLL
    for (int i = 0; i < 16 / bits; i++) {
        const uint32_t pair = bits == 4 ? signed_pair(word << 4, i, word, i) << (shift - 4)
                                        : signed_pair(word, 2 * i, word, 2 * i + 1) * power;
        pairs[i] = bf16_product(pair & kept, rebias);
        if (scales) pairs[i] = bf16_product(pairs[i], scale * (BOTH << MANTISSA));
    }
}
#else
INLINE void widen_fp8_by_shifts(Codec codec, uint32_t word, uint32_t scale, uint32_t *pairs) {
    const int shift = FLOAT_MANTISSA - codec.mantissa;
    float values[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint32_t moved = (uint32_t)(int8_t)(word >> 8 * i) << shift & (0x80000000U | 0x7FU << shift);
        values[i] = __builtin_ldexpf(float_from_bits(moved), (int)scale - codec.bias);
    }
    pairs[0] = high_halves(values[0], values[1]);
    pairs[1] = high_halves(values[2], values[3]);
}

// fp4 has eight magnitudes, so a table of their scaled high bytes and one of their low bytes fit two
// registers each.
INLINE void widen_fp4_by_table(uint32_t word, uint32_t scale, uint32_t *pairs) {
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

INLINE void dequantize_word(Codec codec, bool is_e4m3, int bits, uint32_t word, bool scales, uint32_t scale,
                            uint32_t *pairs) {
#ifdef HAS_SCALED_CONVERSION
    if (bits == 4 || is_e4m3) {
        convert_scaled(bits == 4 ? E2M1 : E4M3, word, float_from_bits(scale << FLOAT_MANTISSA), pairs);
        return;
    }
#elif defined(HAS_FP8)
    if (is_e4m3) {
        const bool halves = is_fnuz(NATIVE_E4M3);
        const float factor = float_from_bits((scale + halves) << FLOAT_MANTISSA);
        float values[4];
        floats_of_fp8(halves ? without_negative_zeros(word) : word, values);
        pairs[0] = high_halves(values[0] * factor, values[1] * factor);
        pairs[1] = high_halves(values[2] * factor, values[3] * factor);
        return;
    }
#endif
    if (bits == 4)
        widen_fp4_by_table(word, scale, pairs);
    else
        widen_fp8_by_shifts(codec, word, scale, pairs);
}
#endif

// Two pieces from 8-bit codes, and four from fp4.
typedef struct {
    Piece piece[4];
} Dequantized;

// Most checkpoints are E4M3. Where that has a quicker way, a caller gives it a branch in which `is_e4m3` is
// constant.
INLINE bool has_own_branch(Codec codec) {
#ifdef HAS_FP8
    return __builtin_expect(codec.format == E4M3, true);
#else
    return false;
#endif
}

INLINE Dequantized dequantize_words(Codec codec, bool is_e4m3, int bits, Piece codes, bool scales,
                                    uint32_t scale) {
    uint32_t pairs[16] = {0};
    UNROLL
    for (int i = 0; i < 4; i++)
        dequantize_word(codec, is_e4m3, bits, word_of(codes, i), scales, scale, pairs + i * 16 / bits);
    const Dequantized widened = {{{pairs[0], pairs[1], pairs[2], pairs[3]},
                                  {pairs[4], pairs[5], pairs[6], pairs[7]},
                                  {pairs[8], pairs[9], pairs[10], pairs[11]},
                                  {pairs[12], pairs[13], pairs[14], pairs[15]}}};
    return widened;
}

// `is_e4m3`, `bits` and `scales` are constants.
INLINE Dequantized dequantize_piece(Codec codec, bool is_e4m3, int bits, Piece codes, bool scales,
                                    uint32_t scale, uint32_t *flags) {
    if (is_e4m3 || bits == 4) codec = codec_of(bits == 4 ? E2M1 : E4M3);
    if (bits == 8) flag_special_codes(codec, is_e4m3, codes, flags);
    scale = scales ? safe_scale(bits, codes, scale, flags) : (uint32_t)UNIT_SCALE;
    return dequantize_words(codec, is_e4m3, bits, codes, scales, scale);
}

#ifdef HAS_BF16_PRODUCT
// One that is safe, and fits one bf16 with e4m3's or fp4's change of bias. That saves a product.
INLINE bool is_ordinary_scale(int bits, uint32_t scale) {
    return scale - LEAST_SAFE_SCALE <=
           (uint32_t)(UNIT_SCALE + exponent_bias(bits == 4 ? E2M1 : E4M3) - LEAST_SAFE_SCALE);
}

INLINE Dequantized dequantize_ordinary(int bits, Piece codes, uint32_t scale, uint32_t *flags) {
    Codec scaled = codec_of(bits == 4 ? E2M1 : E4M3);
    if (bits == 8) flag_special_codes(scaled, true, codes, flags);
    scaled.bias += UNIT_SCALE - (int)scale;
    return dequantize_words(scaled, true, bits, codes, false, 0);
}
#endif

// As dequantize_piece(), where values are seldom large. An e4m3 block whose scale is not ordinary would be
// past 32768, so the mark costs no model anything.
INLINE Dequantized dequantize_weights(Codec codec, bool is_e4m3, int bits, Piece codes, bool scales,
                                      uint32_t scale, uint32_t *flags) {
#ifdef HAS_BF16_PRODUCT
    if (is_e4m3 && scales) {
        const uint32_t magnitudes = (codes.x | codes.y | codes.z | codes.w) & ~SIGN_BITS;
        if (!is_ordinary_scale(8, scale)) *flags |= magnitudes | (scale & 0x80);
        return dequantize_ordinary(8, codes, scale, flags);
    }
#endif
    return dequantize_piece(codec, is_e4m3, bits, codes, scales, scale, flags);
}

// An fp16 is the sum of two bf16: its high bits, and what they leave. An infinity or a NaN leaves nothing.
INLINE float fp16_part(float value, bool is_low) {
    const float high = float_from_bits(bits_from_float(value) & 0xFFFF0000U), rest = value - high;
    const float low = rest == rest ? rest : 0;
    return is_low ? low : high;
}

INLINE Piece fp16_parts(Piece halves, bool is_low) {
    uint32_t pairs[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] = high_halves(fp16_part(widen(FP16, (uint16_t)word_of(halves, i)), is_low),
                               fp16_part(widen_high(FP16, word_of(halves, i)), is_low));
    const Piece piece = {pairs[0], pairs[1], pairs[2], pairs[3]};
    return piece;
}

// Whether any thread of the workgroup has a mark. `votes` is LDS that nobody is using, a word for each wave.
INLINE bool workgroup_has_flags(uint32_t flags, uint32_t *votes, int waves) {
    const float count = wave_sum(flags ? 1.0F : 0.0F);
    if (lane_id() == 0) votes[thread_id() / WAVE_SIZE] = bits_from_float(count);
    lds_barrier(); // every wave has voted
    uint32_t any = 0;
    for (int wave = 0; wave < waves; wave++) any |= votes[wave];
    lds_barrier(); // every wave has counted
    return any;
}
