// RDNA4: a WMMA over 16 of K, one piece a lane.
#pragma once

#include "arch/amd/wave32.h"

typedef short Short8 VECTOR(8);

INLINE int acc_row(int lane, int i) { return 8 * (lane / 16) + i; }

INLINE AccVector wmma(ElementType type, Piece a, Piece b, AccVector acc) {
    if (type == FP16)
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(BIT_CAST(Half8, a), BIT_CAST(Half8, b), acc);
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(BIT_CAST(Short8, a), BIT_CAST(Short8, b), acc);
}

INLINE void matrix_step(ElementType type, Fragment a, Fragment b, Accumulator *acc) {
    acc->value = wmma(type, a.piece[1], b.piece[1], wmma(type, a.piece[0], b.piece[0], acc->value));
}

enum { DIES = 1, SLICE_PIECES = 2, SLICE_LANE_PIECES = 1, ACC_RUN = 4 };

INLINE int row_swizzle(int row) { return row % 8; }
INLINE int slice_column(int lane, int i) { return lane / 16; }

INLINE void slice_step(ElementType type, const Piece *a, const Piece *b, Accumulator *acc) {
    acc->value = wmma(type, a[0], b[0], acc->value);
}

typedef int Int2 VECTOR(2);

// Each `true` makes the next operand signed.
INLINE IntAccVector wmma_int8(HalfPiece a, HalfPiece b, IntAccVector sums) {
    return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, BIT_CAST(Int2, a), true, BIT_CAST(Int2, b),
                                                            sums, false);
}

INLINE void int8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    acc->value = BIT_CAST(
        AccVector, wmma_int8(a->hi, b->hi, wmma_int8(a->lo, b->lo, BIT_CAST(IntAccVector, acc->value))));
}

INLINE AccVector wmma_fp8(HalfPiece a, HalfPiece b, AccVector acc) {
    return __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(BIT_CAST(Int2, a), BIT_CAST(Int2, b), acc);
}

INLINE void fp8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    UNROLL
    for (int i = 0; i < 4; i++)
        acc->value = wmma_fp8(a[i].hi, b[i].hi, wmma_fp8(a[i].lo, b[i].lo, acc->value));
}
