// gfx950's instructions for scaled formats.
#pragma once

#include "arch/amd/amd.h"

#define HAS_MX
#define HAS_AGPRS
#define HAS_SCALED_CONVERSION

enum { MX_SCALE_BYTES = 1 };

typedef int MxOperand VECTOR(8);

// fp4 fills only the first piece, and the instruction then reads no more.
INLINE MxOperand mx_operand(const Piece *pieces) {
    return BIT_CAST(MxOperand, join_pieces(pieces[0], pieces[1]));
}

// A macro, as the formats must be constants. An fp8 lane holds halves of two blocks, and scales neither of
// them alone: lane l gives the scale of block l / 16 to whichever lanes hold it.
#define MX_STEP_BY_BYTE(byte, a_format, a, a_scale, b_format, b, b_scale, acc)                               \
    ((acc)->value = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(                                        \
         mx_operand(a), mx_operand(b), (acc)->value, MX_FORMAT(a_format), MX_FORMAT(b_format), byte,         \
         (int)(a_scale), byte, (int)(b_scale)))
#define MX_STEP(...) MX_STEP_BY_BYTE(0, __VA_ARGS__)

// Two literal zeros ask for the instruction without scales.
INLINE void fp8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    MX_STEP(E4M3, a, 0, E4M3, b, 0, acc);
}

#define CONVERT_PAIR(format, word, scale, index)                                                             \
    BIT_CAST(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_##format(word, scale, index))

// A word of E4M3, E5M2 or E2M1 times a power of two, as two or four pairs of bf16.
INLINE void convert_scaled(Format format, uint32_t word, float scale, uint32_t *pairs) {
    if (format == E2M1) {
        pairs[0] = CONVERT_PAIR(fp4, word, scale, 0);
        pairs[1] = CONVERT_PAIR(fp4, word, scale, 1);
        pairs[2] = CONVERT_PAIR(fp4, word, scale, 2);
        pairs[3] = CONVERT_PAIR(fp4, word, scale, 3);
    } else if (format == E5M2) {
        pairs[0] = CONVERT_PAIR(bf8, word, scale, false);
        pairs[1] = CONVERT_PAIR(bf8, word, scale, true);
    } else {
        pairs[0] = CONVERT_PAIR(fp8, word, scale, false);
        pairs[1] = CONVERT_PAIR(fp8, word, scale, true);
    }
}

#define EACH_FP4_PAIR(type, word, scale)                                                                     \
    {__builtin_amdgcn_cvt_scalef32_pk_##type##_fp4(word, scale, 0),                                          \
     __builtin_amdgcn_cvt_scalef32_pk_##type##_fp4(word, scale, 1),                                          \
     __builtin_amdgcn_cvt_scalef32_pk_##type##_fp4(word, scale, 2),                                          \
     __builtin_amdgcn_cvt_scalef32_pk_##type##_fp4(word, scale, 3)}

// A word of E2M1 times a factor, where the type holds the products. `is_power_of_two` is a constant.
INLINE void convert_fp4_times(ElementType type, uint32_t word, float factor, bool is_power_of_two,
                              uint32_t *pairs) {
    if (type == FP16) {
        const Half2 values[] = EACH_FP4_PAIR(f16, word, is_power_of_two ? factor : 1);
        const Half2 factors = BIT_CAST(Half2, exact_fp16_pair(factor, factor));
        UNROLL
        for (int i = 0; i < 4; i++)
            pairs[i] = BIT_CAST(uint32_t, is_power_of_two ? values[i] : values[i] * factors);
    } else if (is_power_of_two) {
        convert_scaled(E2M1, word, factor, pairs);
    } else { // bf16 has no packed product
        const Float2 values[] = EACH_FP4_PAIR(f32, word, 1);
        FORGET(factor); // as for_broadcast() does, but once for all the words that share it
        UNROLL
        for (int i = 0; i < 4; i++) {
            const HalfPiece bits = BIT_CAST(HalfPiece, values[i] * factor);
            pairs[i] = pair_of_halves(bits.x, bits.y, true);
        }
    }
}
