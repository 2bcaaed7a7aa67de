// What a kernel hands to a codec and gets back, and the helpers that codecs share.
#pragma once

#include "formats/minifloat.h"
#include "util/scalar.h"

// A piece of codes, as a kernel hands it to a codec.
typedef struct {
    Piece piece;
    Format format;
    bool is_known;    // a constant, and true if the format is one too: see formats/dequantize.h
    bool has_scale;   // a constant
    uint32_t scale;   // the MX scale to multiply by; NVFP4's two, low byte first; or int4's zero point
    ElementType type; // a constant, for the formats that are IS_TYPED_FORMAT
} Codes;

// In bf16, or in that type: two pieces from 8-bit codes, and four from 4-bit ones.
typedef struct {
    Piece piece[4];
} Dequantized;

INLINE Dequantized from_pairs(const uint32_t *pairs) {
    const Dequantized all = {{{pairs[0], pairs[1], pairs[2], pairs[3]},
                              {pairs[4], pairs[5], pairs[6], pairs[7]},
                              {pairs[8], pairs[9], pairs[10], pairs[11]},
                              {pairs[12], pairs[13], pairs[14], pairs[15]}}};
    return all;
}

// Two floats as a pair of bf16, where that loses nothing and so needs no rounding.
INLINE uint32_t exact_bf16_pair(float low, float high) {
    return pair_of_halves(bits_from_float(low), bits_from_float(high), true);
}

INLINE uint32_t exact_pair(ElementType type, float low, float high) {
    return type == FP16 ? exact_fp16_pair(low, high) : exact_bf16_pair(low, high);
}

// Elements 0, 4, 1, 5 and so on, which is how pairs of 4-bit codes that lie 16 bits apart come.
INLINE Piece with_halves_interleaved(Piece values) {
    const Piece piece = {pair_of_halves(values.x, values.z, false), pair_of_halves(values.x, values.z, true),
                         pair_of_halves(values.y, values.w, false), pair_of_halves(values.y, values.w, true)};
    return piece;
}

INLINE bool is_safe_scale(uint32_t scale) {
    return scale - LEAST_SAFE_SCALE <= GREATEST_SAFE_SCALE - LEAST_SAFE_SCALE;
}

// The scale to use. One that is not safe raises a flag, unless the bits of `magnitude` are zero in every
// code: blocks of zeros are common, and have the scale 0.
INLINE uint32_t checked_scale(Codes codes, uint32_t magnitude, uint32_t *flags) {
    if (!codes.has_scale) return UNIT_SCALE;
    const uint32_t magnitudes = (codes.piece.x | codes.piece.y | codes.piece.z | codes.piece.w) & magnitude;
    const bool is_safe = is_safe_scale(codes.scale);
#ifdef HAS_BF16_PRODUCT // which gives zeros times any scale their right value, NaN included
    *flags |= is_safe ? 0 : magnitudes;
    return codes.scale;
#else
    *flags |= is_safe ? 0 : magnitudes | (codes.scale + 1) >> 8;
    return nearest_safe_scale(codes.scale);
#endif
}
