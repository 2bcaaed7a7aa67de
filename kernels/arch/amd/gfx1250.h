// gfx1250: a WMMA over 32 of K, two pieces a lane.
#pragma once

#include "arch/amd/wave32.h"

typedef __bf16 Bfloat16 VECTOR(16);

INLINE int acc_row(int lane, int i) { return 8 * (lane / 16) + i; }

// The zeros turn off negation and operand reuse.
INLINE AccVector wmma(ElementType type, PiecePair a, PiecePair b, AccVector acc) {
    if (type == FP16)
        return __builtin_amdgcn_wmma_f32_16x16x32_f16(0, BIT_CAST(Half16, a), 0, BIT_CAST(Half16, b), 0, acc,
                                                      0, 0);
    return __builtin_amdgcn_wmma_f32_16x16x32_bf16(0, BIT_CAST(Bfloat16, a), 0, BIT_CAST(Bfloat16, b), 0, acc,
                                                   0, 0);
}

INLINE void matrix_step(ElementType type, Fragment a, Fragment b, Accumulator *acc) {
    acc->value =
        wmma(type, join_pieces(a.piece[0], a.piece[1]), join_pieces(b.piece[0], b.piece[1]), acc->value);
}

enum { DIES = 8, SLICE_PIECES = 4, SLICE_LANE_PIECES = 2, ACC_RUN = 4 };

INLINE int row_swizzle(int row) { return row / 2 % 8; } // two rows span the 64 banks
INLINE int slice_column(int lane, int i) { return lane / 16 + 2 * i; }

INLINE void slice_step(ElementType type, const Piece *a, const Piece *b, Accumulator *acc) {
    acc->value = wmma(type, join_pieces(a[0], a[1]), join_pieces(b[0], b[1]), acc->value);
}

// Each `true` makes the next operand signed.
INLINE void int8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    const IntAccVector of_a = BIT_CAST(IntAccVector, join_pieces(a[0], a[1])),
                       of_b = BIT_CAST(IntAccVector, join_pieces(b[0], b[1]));
    acc->value = BIT_CAST(AccVector, __builtin_amdgcn_wmma_i32_16x16x64_iu8(
                                         true, of_a, true, of_b, BIT_CAST(IntAccVector, acc->value), 0, 0));
}

#define HAS_MX

enum { MX_SCALE_BYTES = 4 };

typedef int MxOperand VECTOR(16);

// fp4 fills only two pieces, and the instruction then reads no more.
INLINE MxOperand mx_operand(const Piece *pieces) {
    const PiecePair low = join_pieces(pieces[0], pieces[1]), high = join_pieces(pieces[2], pieces[3]);
    return BIT_CAST(MxOperand,
                    __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
}

// A macro, as the formats must be constants. The zeros take E8M0 scales from lanes 0 to 15, and turn off
// reuse.
#define MX_STEP(a_format, a, a_scale, b_format, b, b_scale, acc)                                             \
    ((acc)->value = __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(                                        \
         MX_FORMAT(a_format), mx_operand(a), MX_FORMAT(b_format), mx_operand(b), 0, (acc)->value, 0, 0,      \
         (int)(a_scale), 0, 0, (int)(b_scale), 0, 0))

// Early silicon lacks the unscaled instruction. A scale that the compiler knows would go in a scalar
// register, whose bytes the hardware may not read as it does a lane's.
INLINE void fp8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    uint32_t ones = 0x7F7F7F7F;
    FORGET(ones);
    MX_STEP(E4M3, a, ones, E4M3, b, ones, acc);
}

#define HAS_COPY_TO_LDS

typedef const char *Cursor;

INLINE Cursor cursor_at(const char *base) { return base; }
INLINE void advance_cursor(Cursor *cursor, uint32_t bytes) {
    *cursor += bytes;
    HOLD_SCALAR(*cursor); // or the compiler adds to each lane's address instead
}

#define HAS_MASKED_BY_BIT

INLINE uint32_t mask_bit(int index) { return 1U << index; }

// The bit comes spread over a word, which is what copy_to_lds() chooses an address with. The instruction
// takes the index modulo 32.
INLINE uint32_t masked_by_bit(uint32_t offset, uint32_t bits, uint32_t index) {
    return offset % BUFFER_REACH | (__builtin_amdgcn_sbfe(bits, index, 1) & BUFFER_REACH);
}

INLINE uint32_t pick_bits(uint32_t mask, uint32_t if_set, uint32_t if_clear) {
    uint32_t picked = (mask & if_set) | (~mask & if_clear);
    FORGET(picked); // or two of these become one on 64 bits, which has no v_bfi
    return picked;
}

// This copy has no range check. Skipping a masked lane could skip a whole instruction and upset the count of
// those in flight, so it copies zeros instead.
INLINE void copy_to_lds(Piece *first, const char *base, uint32_t offset) {
    typedef int Int4 __attribute__((vector_size(PIECE_BYTES)));
    static const Int4 zeros = {0};
    const char *own = base + offset % BUFFER_REACH;
    HOLD(own); // or the offset, with its mask, is extended to 64 bits in every step
    uint32_t masked = (uint32_t)((int)offset >> 31);
    FORGET(masked); // or it becomes a comparison, which is one more instruction
    const HalfPiece of_zeros = BIT_CAST(HalfPiece, &zeros), of_own = BIT_CAST(HalfPiece, own);
    const HalfPiece chosen = {pick_bits(masked, of_zeros.x, of_own.x),
                              pick_bits(masked, of_zeros.y, of_own.y)};
    const void *from = BIT_CAST(const void *, chosen);
    __builtin_amdgcn_global_load_async_to_lds_b128((IN_MEMORY Int4 *)from, (IN_LDS Int4 *)(first + lane_id()),
                                                   0, CACHE_DEFAULT);
}

INLINE void copy_at_cursor(Piece *first, Cursor from, uint32_t offset) { copy_to_lds(first, from, offset); }

// A masked lane copies from the base, which spares the VALU a choice between two 64-bit addresses.
INLINE uint32_t row_copy_offset(uint32_t offset) { return offset % BUFFER_REACH; }

INLINE void copy_row_at_cursor(Piece *first, Cursor from, uint32_t *offset) {
    typedef int Int4 __attribute__((vector_size(PIECE_BYTES)));
    HOLD(*offset); // or it is extended before the loop, and takes two registers and a 64-bit addition
    __builtin_amdgcn_global_load_async_to_lds_b128((IN_MEMORY Int4 *)(from + *offset),
                                                   (IN_LDS Int4 *)(first + lane_id()), 0, CACHE_DEFAULT);
}

#define AWAIT_COPIES(left) __builtin_amdgcn_s_wait_asynccnt(left)

INLINE void copy_barrier(void) { lds_barrier(); }

#include "arch/amd/tdm.h"
