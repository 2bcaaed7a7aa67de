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
