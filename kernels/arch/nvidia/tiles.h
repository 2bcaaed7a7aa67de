// What AMD's tile engine asks of a chip, from ldmatrix, mma.sync and cp.async.
#pragma once

#include "arch/nvidia/nvidia.h"

// A lane gives ldmatrix the very address that it would read on RDNA4.
enum { SLICE_PIECES = 2, SLICE_LANE_PIECES = 1 };

INLINE int row_swizzle(int row) { return row % 8; }
INLINE int slice_column(int lane, int i) { return lane / 16; }

// The lane gets word lane % 4 of the pieces that lanes lane / 4, + 8, + 16 and + 24 point to.
INLINE Piece read_slice_piece(const char *place) {
    Piece piece;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(piece.x), "=r"(piece.y), "=r"(piece.z), "=r"(piece.w)
                 : "r"(lds_address(place))
                 : "memory");
    return piece;
}

INLINE uint32_t own_word_from(Piece piece, uint32_t lane) {
    const uint32_t x = from_lane(piece.x, lane), y = from_lane(piece.y, lane), z = from_lane(piece.z, lane),
                   w = from_lane(piece.w, lane);
    return lane_id() & 2 ? (lane_id() & 1 ? w : z) : (lane_id() & 1 ? y : x);
}

INLINE Piece as_slice_piece(Piece piece) {
    const uint32_t first = (uint32_t)lane_id() / 4;
    const Piece words = {own_word_from(piece, first), own_word_from(piece, first + 8),
                         own_word_from(piece, first + 16), own_word_from(piece, first + 24)};
    return words;
}

// This has another order of K than ldmatrix gives, so both operands must come this way.
INLINE Piece slice_piece_of(Fragment fragment, int i) {
    const Piece top = fragment.piece[0], bottom = fragment.piece[1];
    const Piece first = {top.x, bottom.x, top.y, bottom.y}, second = {top.z, bottom.z, top.w, bottom.w};
    return i ? second : first;
}

// Eight rows of `a` at a time.
#define SLICE_MMA(shape, type, a, b, acc)                                                                    \
    MMA(shape, type, (acc)->value, (b).x, (b).y, (b).z, (b).w, (a).x, (a).z);                                \
    MMA(shape, type, (acc)->value + 4, (b).x, (b).y, (b).z, (b).w, (a).y, (a).w)

INLINE void slice_step(ElementType type, const Piece *a, const Piece *b, Accumulator *acc) {
    if (type == FP16) { // NOLINT(bugprone-branch-clone): it does not read the assembly
        SLICE_MMA("k16", "f16", *a, *b, acc);
    } else {
        SLICE_MMA("k16", "bf16", *a, *b, acc);
    }
}

INLINE void int8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        uint32_t sums[4];
        UNROLL
        for (int i = 0; i < 4; i++) sums[i] = bits_from_float(acc->value[4 * half + i]);
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(b->x), "r"(b->y), "r"(b->z), "r"(b->w), "r"(half ? a->y : a->x), "r"(half ? a->w : a->z));
        UNROLL
        for (int i = 0; i < 4; i++) acc->value[4 * half + i] = float_from_bits(sums[i]);
    }
}

INLINE void fp8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    UNROLL
    for (int i = 0; i < 4; i++) {
        SLICE_MMA("k32", "e4m3", a[i], b[i], acc);
    }
}

INLINE void raise_priority(void) {}
INLINE void lower_priority(void) {}

// Zeros, if the offset has the bit BUFFER_REACH.
INLINE void cp_async_piece(Piece *to, const char *base, uint32_t offset) {
    asm volatile(
        "{ .reg .pred p; setp.lt.s32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }"
        :
        : "r"(lds_address(to)), "l"(base + offset), "r"(offset)
        : "memory");
}

INLINE void commit_copies(void) { asm volatile("cp.async.commit_group;" : : : "memory"); }

#define AWAIT_COPY_GROUPS(left) asm volatile("cp.async.wait_group %0;" : : "n"((int)(left)) : "memory")

#define HAS_COPY_TO_LDS

// Each copy is a group of its own, so that a wait counts copies as it does on AMD.
INLINE void copy_to_lds(Piece *first, const char *base, uint32_t offset) {
    cp_async_piece(first + lane_id(), base, offset);
    commit_copies();
}

#define AWAIT_COPIES AWAIT_COPY_GROUPS

typedef const char *Cursor;

INLINE Cursor cursor_at(const char *base) { return base; }
INLINE void advance_cursor(Cursor *cursor, uint32_t bytes) { *cursor += bytes; }
INLINE void copy_at_cursor(Piece *first, Cursor from, uint32_t offset) { copy_to_lds(first, from, offset); }
INLINE uint32_t row_copy_offset(uint32_t offset) { return offset; }
INLINE void copy_row_at_cursor(Piece *first, Cursor from, const uint32_t *offset) {
    copy_to_lds(first, from, *offset);
}
INLINE void copy_barrier(void) { lds_barrier(); }

// A fragment's two instructions each take half of every piece, and a slice's take two whole pieces. Once the
// four lanes of a row have traded halves, a fragment is summed as a slice is.
#define FRAGMENTS_PERMUTE_K
INLINE Piece in_order_of_slices(Piece piece) {
    uint32_t low[] = {piece.x, piece.y}, high[] = {piece.z, piece.w};
    trade_across_columns(low, high, 2);
    const Piece traded = {low[0], low[1], high[0], high[1]};
    return traded;
}
