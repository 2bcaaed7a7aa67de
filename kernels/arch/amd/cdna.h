// gfx90a, gfx942 and gfx950: wave64 and MFMA.
#pragma once

#include "arch/amd/amd.h"

INLINE float wave_sum(float value) {
    enum { ROW_SHIFT_RIGHT = 0x110, ROW_BROADCAST_15 = 0x142, ROW_BROADCAST_31 = 0x143 };
    value += DPP(value, ROW_SHIFT_RIGHT + 1, ALL_ROWS);
    value += DPP(value, ROW_SHIFT_RIGHT + 2, ALL_ROWS);
    value += DPP(value, ROW_SHIFT_RIGHT + 4, ALL_ROWS);
    value += DPP(value, ROW_SHIFT_RIGHT + 8, ALL_ROWS);
    value += DPP(value, ROW_BROADCAST_15, 0xA);
    value += DPP(value, ROW_BROADCAST_31, 0xC);
    return BIT_CAST(float,
                    __builtin_amdgcn_readlane(BIT_CAST(int, value), 63)); // only that lane has the total
}

INLINE int acc_row(int lane, int i) { return 4 * (lane / 16) + i; }

#ifdef __gfx950__
typedef __bf16 Bfloat8 VECTOR(8);

INLINE AccVector mfma(ElementType type, Piece a, Piece b, AccVector acc) {
    if (type == FP16)
        return __builtin_amdgcn_mfma_f32_16x16x32_f16(BIT_CAST(Half8, a), BIT_CAST(Half8, b), acc, 0, 0, 0);
    return __builtin_amdgcn_mfma_f32_16x16x32_bf16(BIT_CAST(Bfloat8, a), BIT_CAST(Bfloat8, b), acc, 0, 0, 0);
}
#else
typedef short Short4 VECTOR(4);
typedef _Float16 Half4 VECTOR(4);

INLINE AccVector mfma_k16(ElementType type, HalfPiece a, HalfPiece b, AccVector acc) {
    if (type == FP16)
        return __builtin_amdgcn_mfma_f32_16x16x16f16(BIT_CAST(Half4, a), BIT_CAST(Half4, b), acc, 0, 0, 0);
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(BIT_CAST(Short4, a), BIT_CAST(Short4, b), acc, 0, 0, 0);
}

INLINE AccVector mfma(ElementType type, Piece a, Piece b, AccVector acc) {
    return mfma_k16(type, a.hi, b.hi, mfma_k16(type, a.lo, b.lo, acc));
}
#endif

INLINE void matrix_step(ElementType type, Fragment a, Fragment b, Accumulator *acc) {
    acc->value = mfma(type, a.piece[0], b.piece[0], acc->value);
}

#ifdef __gfx90a__
enum { DIES = 1 };
#else
enum { DIES = 8 };
#endif
enum { SLICE_PIECES = 4, SLICE_LANE_PIECES = 1, ACC_RUN = 4 };

#ifdef __gfx950__
INLINE int row_swizzle(int row) { return row / 2 % 8; } // two rows span the 64 banks
#else
INLINE int row_swizzle(int row) { return row % 8; }
#endif
INLINE int slice_column(int lane, int i) { return lane / 16; }

INLINE void slice_step(ElementType type, const Piece *a, const Piece *b, Accumulator *acc) {
    acc->value = mfma(type, a[0], b[0], acc->value);
}

INLINE void int8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    IntAccVector sums = BIT_CAST(IntAccVector, acc->value);
#if defined(__gfx950__)
    sums = __builtin_amdgcn_mfma_i32_16x16x64_i8(BIT_CAST(IntAccVector, *a), BIT_CAST(IntAccVector, *b), sums,
                                                 0, 0, 0);
#elif defined(__gfx942__)
    const HalfPiece halves[] = {a->lo, b->lo, a->hi, b->hi};
    UNROLL
    for (int i = 0; i < 4; i += 2)
        sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(BIT_CAST(long, halves[i]), BIT_CAST(long, halves[i + 1]),
                                                     sums, 0, 0, 0);
#else
    UNROLL
    for (int i = 0; i < 4; i++)
        sums = __builtin_amdgcn_mfma_i32_16x16x16i8((int)(*a)[i], (int)(*b)[i], sums, 0, 0, 0);
#endif
    acc->value = BIT_CAST(AccVector, sums);
}

#define HAS_WIDE_MATRIX

typedef double Double4 VECTOR(4);

INLINE int wide_acc_row(bool is_fp64, int lane, int i) {
    return is_fp64 ? 4 * i + lane / 16 : acc_row(lane, i);
}

INLINE void fp32_step(float a, float b, float *sums) {
    AccVector acc = {sums[0], sums[1], sums[2], sums[3]};
    acc = __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, acc, 0, 0, 0);
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++) sums[i] = acc[i];
}

INLINE void fp64_step(double a, double b, double *sums) {
    Double4 acc = {sums[0], sums[1], sums[2], sums[3]};
    acc = __builtin_amdgcn_mfma_f64_16x16x4f64(a, b, acc, 0, 0, 0);
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++) sums[i] = acc[i];
}

#ifdef __gfx942__
INLINE AccVector mfma_fp8(HalfPiece a, HalfPiece b, AccVector acc) {
    return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(BIT_CAST(long, a), BIT_CAST(long, b), acc, 0, 0, 0);
}

INLINE void fp8_step(const Piece *a, const Piece *b, Accumulator *acc) {
    UNROLL
    for (int i = 0; i < 2; i++)
        acc->value = mfma_fp8(a[i].hi, b[i].hi, mfma_fp8(a[i].lo, b[i].lo, acc->value));
}
#endif

#ifdef __gfx950__
#include "arch/amd/gfx950_mx.h"
#endif

#ifdef __gfx950__ // earlier chips copy only 4 bytes a lane
#define HAS_COPY_TO_LDS
#define HAS_SCALAR_COPY_PLACE

// A buffer's descriptor. Moving one takes two instructions, and making one anew up to five.
typedef Piece Cursor;

INLINE Cursor cursor_at(const char *base) {
    const uint64_t address = (uintptr_t)base;
    const Cursor cursor = {(uint32_t)address, (uint16_t)(address >> 32), BUFFER_REACH - PIECE_BYTES,
                           BUFFER_FLAGS};
    return cursor;
}

INLINE void advance_cursor(Cursor *cursor, uint32_t bytes) {
    const uint64_t address = ((uint64_t)cursor->y << 32 | cursor->x) + bytes;
    cursor->x = (uint32_t)address;
    cursor->y = (uint32_t)(address >> 32);
    HOLD_SCALAR(*cursor); // or the compiler keeps its words apart, and moves them together for each use
}

#ifdef __HIP__ // clang's builtin takes only an opaque descriptor, which cannot be moved
__attribute__((device)) void buffer_load_lds(Cursor from, IN_LDS void *first, int bytes, uint32_t offset,
                                             int scalar_offset, int immediate,
                                             int cache) __asm("llvm.amdgcn.raw.buffer.load.lds");
#endif

// A lane that is out of range writes zeros.
INLINE void copy_at_cursor(Piece *first, Cursor from, uint32_t offset) {
    buffer_load_lds(from, (IN_LDS void *)first, PIECE_BYTES, offset, 0, 0, CACHE_DEFAULT);
}

INLINE void copy_to_lds(Piece *first, const char *base, uint32_t offset) {
    copy_at_cursor(first, cursor_at(base), offset);
}

INLINE uint32_t row_copy_offset(uint32_t offset) { return offset; }
INLINE void copy_row_at_cursor(Piece *first, Cursor from, const uint32_t *offset) {
    copy_at_cursor(first, from, *offset);
}

// Lane l fills first[l] with a word, or with one byte that is extended to a word.
INLINE void copy_item_at_cursor(uint32_t *first, Cursor from, uint32_t offset, bool is_word) {
    if (is_word)
        buffer_load_lds(from, (IN_LDS void *)first, sizeof *first, offset, 0, 0, CACHE_DEFAULT);
    else
        buffer_load_lds(from, (IN_LDS void *)first, 1, offset, 0, 0, CACHE_DEFAULT);
}

// s_waitcnt's fields: the count of loads is split in two, and all ones in a field wait for nothing.
#define LEAVE_LOADS(count) (0x0F70 | (count) % 16 | (count) / 16 << 14)

#define AWAIT_COPIES(left) __builtin_amdgcn_s_waitcnt(LEAVE_LOADS(left))

// A workgroup's fence would also wait for every copy in flight. A wave's only holds the compiler back.
INLINE void copy_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
    AWAIT_LDS();
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront", "local");
}
#endif
