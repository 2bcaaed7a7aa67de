// The codec of E2M1 under an E4M3 scale for each 16. Their product has six significant bits, which both
// 16-bit types hold. A scale that is NaN or negative raises a flag, and so does one of zero over codes that
// are not.
#pragma once

#include "formats/fp4.h"

HOST_DEVICE float nvfp4_value(Format format, uint32_t code) { return decode(E2M1, code); }

#ifdef KERNEL_NAME
// Moved to the top of an fp16, a scale is worth 2^-8 of its value, subnormals included.
enum { NV_REDUCTION_LOG2 = 8 };

INLINE float reduced_nv_scale(uint32_t scales, int half) {
    uint32_t both = scales * 0x8080 & 0x7F807F80;
    FORGET(both); // or 16-bit arithmetic borrows half of a register that a load is filling
    return half ? widen_high(FP16, both) : widen(FP16, (uint16_t)both);
}

INLINE uint32_t special_nv_scales(uint32_t scales) { return ((scales + 0x101) | scales) & 0x8080; }

INLINE bool has_rare_nv_scale(Codes codes) {
    return ((codes.scale - 0x101) | (codes.scale + 0x101)) & 0x8080;
}

INLINE void flag_nv_scales(Codes codes, uint32_t *flags) {
    const Piece piece = codes.piece;
    const uint32_t unscaled =
        (codes.scale & UINT8_MAX ? 0 : piece.x | piece.y) | (codes.scale >> 8 ? 0 : piece.z | piece.w);
    *flags |= (unscaled & FP4_MAGNITUDES) | special_nv_scales(codes.scale);
}

// Of a word. A caller that promotes by reduced_nv_scale() gives no scales, and gets the rest of their worth.
INLINE float scale_of_word(Codes codes, int word) {
    return (1 << NV_REDUCTION_LOG2) * (codes.has_scale ? reduced_nv_scale(codes.scale, word / 2) : 1);
}

#if defined(HAS_BF16_PRODUCT)
INLINE Dequantized under_nv_scales(Codes codes, bool in_order) {
    const Codes unscaled = {codes.piece, E2M1, false, false, UNIT_SCALE, BF16};
    uint32_t no_flags = 0, pairs[16];
    const Dequantized values =
        in_order ? fp4_dequantize(unscaled, &no_flags) : fp4_dequantize_streamed(unscaled, true, &no_flags);
    UNROLL
    for (int i = 0; i < 16; i++) {
        const float scale = scale_of_word(codes, i / 4);
        const uint32_t pair =
            bf16_product(word_of(values.piece[i / 4], i % 4), exact_bf16_pair(scale, scale));
        pairs[i] =
            codes.type == FP16 ? exact_fp16_pair(widen(BF16, (uint16_t)pair), widen_high(BF16, pair)) : pair;
    }
    return from_pairs(pairs);
}
#elif defined(HAS_SCALED_CONVERSION)
// The chip's conversion takes only a scale's exponent.
INLINE Dequantized under_nv_scales(Codes codes, bool in_order) {
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 4; i++)
        convert_fp4_times(codes.type, word_of(codes.piece, i), scale_of_word(codes, i), !codes.has_scale,
                          pairs + 4 * i);
    return from_pairs(pairs);
}
#else
// From 1 and 1.5 under the scale, and their halves. Four times a value has the same low byte.
INLINE Magnitudes under_nv_scale(ElementType type, float scale) {
    const uint32_t doubling = type == FP16 ? 0x400 : 0x80;
    const uint32_t whole = exact_pair(type, scale, 1.5F * scale), half = whole - doubling * 0x10001;
    const Magnitudes table = {{pick_bytes(whole, half, 0x0604000C), pick_bytes(whole, half, 0x06040200)},
                              {pick_bytes(whole, half, 0x0705010C),
                               pick_bytes(whole, half, 0x07050301) + (2 * doubling >> 8) * EACH_BYTE}};
    return table;
}

INLINE Dequantized under_nv_scales(Codes codes, bool in_order) {
    uint32_t pairs[16];
    UNROLL
    for (int i = 0; i < 4; i++)
        fp4_by_table(word_of(codes.piece, i), under_nv_scale(codes.type, scale_of_word(codes, i)), in_order,
                     pairs + 4 * i);
    return from_pairs(pairs);
}
#endif

INLINE Dequantized nvfp4_dequantize(Codes codes, uint32_t *flags) {
    flag_nv_scales(codes, flags);
    return under_nv_scales(codes, true);
}

// In the order of in_fp4s_order(), where there is one.
INLINE Dequantized nvfp4_dequantize_streamed(Codes codes, uint32_t *flags) {
    if (codes.has_scale && __builtin_expect(has_rare_nv_scale(codes), false)) {
        mark_path(WEIGHTS_PATH, 0);
        flag_nv_scales(codes, flags);
    }
    return under_nv_scales(codes, false);
}
#endif
