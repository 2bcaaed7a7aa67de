// Weights are dequantised to bf16, whose range their scales need. An fp16 activation meets them as the sum of
// two bf16: its high bits, and what those leave.
#pragma once

#include "formats/codec.h"

// The high part of `value` if `ignored` is all ones, and the low part if it is 0xFFFF: the value, less its
// own bits outside that mask. The part is the result's high half. Where the difference is NaN, the mask
// stands in for it, so a NaN's high part is a NaN, and the low part of a NaN or an infinity is zero.
INLINE float fp16_part(float value, uint32_t ignored) {
    const float part = value - float_from_bits(bits_from_float(value) & ~ignored);
    return part == part ? part : float_from_bits(ignored);
}

INLINE Piece fp16_parts(Piece halves, bool is_low) {
    uint32_t ignored = is_low ? 0xFFFFU : ~0U, pairs[4];
    HOLD(ignored); // or its complement takes a register too
    UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] = exact_bf16_pair(fp16_part(widen(FP16, (uint16_t)word_of(halves, i)), ignored),
                                   fp16_part(widen_high(FP16, word_of(halves, i)), ignored));
    const Piece piece = {pairs[0], pairs[1], pairs[2], pairs[3]};
    return piece;
}

// Quicker, where all lanes want the high parts. Widening sets a NaN's top bit of mantissa, so it stays a NaN.
INLINE Piece high_fp16_parts(Piece halves) {
    uint32_t pairs[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] =
            exact_bf16_pair(widen(FP16, (uint16_t)word_of(halves, i)), widen_high(FP16, word_of(halves, i)));
    const Piece piece = {pairs[0], pairs[1], pairs[2], pairs[3]};
    return piece;
}
