// RDNA3 and 3.5: a WMMA whose operands must be the same in both halves of the wave.
#pragma once

#include "arch/amd/wave32.h"

typedef short Short16 VECTOR(16);

INLINE int acc_row(int lane, int i) { return 2 * i + lane / 16; }

// Each half loads its own piece and they trade: loading both in each would halve the bytes in flight. This
// trade takes the LDS unit, for kernels whose VALU is busy dequantising.
INLINE Piece slice_piece_of(Fragment fragment, int i) {
    const Piece own = fragment.piece[i / 2];
    const uint32_t source = (uint32_t)(lane_id() % 16 + i % 2 * 16);
    const Piece piece = {from_lane(own.x, source), from_lane(own.y, source), from_lane(own.z, source),
                         from_lane(own.w, source)};
    return piece;
}

// The same trade on the VALU, in three instructions a word.
INLINE PiecePair pieces_of_both_halves(Piece own) {
    const Piece other = {from_other_half(own.x), from_other_half(own.y), from_other_half(own.z),
                         from_other_half(own.w)};
    return lane_id() < 16 ? join_pieces(own, other) : join_pieces(other, own);
}

INLINE AccVector wmma(ElementType type, PiecePair a, PiecePair b, AccVector acc) {
    if (type == FP16)
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(BIT_CAST(Half16, a), BIT_CAST(Half16, b), acc);
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(BIT_CAST(Short16, a), BIT_CAST(Short16, b), acc);
}

INLINE void matrix_step(ElementType type, Fragment a, Fragment b, Accumulator *acc) {
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++)
        acc->value =
            wmma(type, pieces_of_both_halves(a.piece[i]), pieces_of_both_halves(b.piece[i]), acc->value);
}

enum { DIES = 1, SLICE_PIECES = 2, SLICE_LANE_PIECES = 2, ACC_RUN = 1 };

INLINE int row_swizzle(int row) { return row % 8; }
INLINE int slice_column(int lane, int i) { return i; } // from LDS, both halves read both pieces

INLINE void slice_step(ElementType type, const Piece *a, const Piece *b, Accumulator *acc) {
    acc->value = wmma(type, join_pieces(a[0], a[1]), join_pieces(b[0], b[1]), acc->value);
}

// Each `true` makes the next operand signed.
INLINE void int8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    typedef int Int4 VECTOR(4);
    IntAccVector sums = BIT_CAST(IntAccVector, acc->value);
    UNROLL
    for (int i = 0; i < SLICE_LANE_PIECES; i++)
        sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, BIT_CAST(Int4, a[i]), true,
                                                          BIT_CAST(Int4, b[i]), sums, false);
    acc->value = BIT_CAST(AccVector, sums);
}
