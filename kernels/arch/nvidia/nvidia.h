// What an NVIDIA chip has without the instructions that are Hopper's own: warps of 32, and mma.sync.
#pragma once

#include "arch/basics.h"

#define KERNEL(name, threads, Args)                                                                          \
    extern "C" __attribute__((global, launch_bounds(threads))) void name(const Args args)
#define KERNEL_SHARING_CU(name, threads, workgroups, Args)                                                   \
    extern "C" __attribute__((global, launch_bounds(threads, workgroups))) void name(const Args args)
#define KERNEL_UP_TO(name, threads, Args) KERNEL_SHARING_CU(name, threads, 1, Args)
#define INLINE static inline __attribute__((device, always_inline))
#define SHARED __attribute__((shared))
#define HOLD(value) ((void)0) // ptxas would see through it
#define FORGET(value) ((void)0)
#define HOLD_SCALAR(value) ((void)0)
#define READ_AFRESH(args) (&(args)) // instructions read them in place

enum {
    WAVE_SIZE = 32,
    FRAGMENT_PIECES = 2,
    FRAGMENT_ROW_PAD = 4,
    ACC_VALUES = 8,
    ACC_COLUMNS = 2,
    ACC_RUN = 2
};

typedef struct __attribute__((aligned(PIECE_BYTES))) {
    uint32_t x, y, z, w;
} Piece;

// The mask changes nothing, but shows the compiler that dividing the id needs no care for a sign.
INLINE int thread_id(void) { return (int)(threadIdx.x & 1023U); }
INLINE int lane_id(void) { return thread_id() % WAVE_SIZE; }
INLINE int wave_id(void) { return thread_id() / WAVE_SIZE; }
INLINE int group_x(void) { return (int)blockIdx.x; }
INLINE int group_y(void) { return (int)blockIdx.y; }
INLINE int groups_across(void) { return (int)gridDim.x; }
INLINE void lds_barrier(void) { __syncthreads(); }

INLINE float for_broadcast(float value) { return value; }

INLINE void pair_for_broadcast(float *first, float *second) {}

INLINE uint32_t opaque_offset(uint32_t offset) {
    asm("" : "+r"(offset));
    return offset;
}

INLINE const char *opaque_address(const char *address) {
    asm("" : "+l"(address));
    return address;
}

INLINE void keep_order(void) {} // the loads are volatile, which orders them

INLINE void wave_barrier(void) { asm volatile("bar.warp.sync -1;" : : : "memory"); }

#define LOADS_CROSS_BRANCHES
enum { DIES = 1, DOT2_IS_CHEAPER = false, LOADS_RETURN_IN_ORDER = false, SHUFFLES_SECOND_OPERAND = true };

INLINE void mark_path(Path path, uint32_t formats) {}

INLINE uint32_t lds_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

typedef const char *Buffer;

INLINE Buffer buffer_at(const void *base) { return (Buffer)base; }

// Volatile, so that no load moves above await_previous_kernel().
#define PREDICATED_LOAD(instruction, piece, address, valid)                                                  \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p " instruction " {%0, %1, %2, %3}, [%4]; }"        \
                 : "+r"((piece).x), "+r"((piece).y), "+r"((piece).z), "+r"((piece).w)                        \
                 : "l"(address), "r"((int)(valid)))

INLINE void buffer_load(Piece *piece, Buffer buffer, uint32_t offset, bool valid) {
    PREDICATED_LOAD("ld.global.v4.b32", *piece, buffer + offset, valid);
}

INLINE void buffer_stream(Piece *piece, Buffer buffer, uint32_t offset, bool valid) {
    PREDICATED_LOAD("ld.global.L1::no_allocate.L2::128B.v4.b32", *piece, buffer + offset, valid);
}

INLINE void buffer_share(Piece *piece, Buffer buffer, uint32_t offset, bool valid) {
    buffer_stream(piece, buffer, offset, valid); // which keeps it out of the L1 alone
}

INLINE void buffer_load_masked(Piece *piece, Buffer buffer, uint32_t offset) {
    buffer_load(piece, buffer, offset, offset < BUFFER_REACH);
}

#define PREDICATED_ITEM(type, item, address, valid)                                                          \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global." type " %0, [%1]; }"                   \
                 : "+r"(item)                                                                                \
                 : "l"(address), "r"((int)(valid)))

typedef uint32_t LoadedByte, LoadedPair;

INLINE uint32_t extend_byte(LoadedByte byte) { return byte; }
INLINE uint32_t extend_pair(LoadedPair pair) { return pair; }

INLINE void load_byte(LoadedByte *byte, Buffer buffer, uint32_t offset, bool valid) {
    PREDICATED_ITEM("u8", *byte, buffer + offset, valid);
}

INLINE Piece piece_or_zeros(const void *base, uint32_t offset) {
    Piece piece = {0, 0, 0, 0};
    buffer_stream(&piece, buffer_at(base), offset, offset < BUFFER_REACH);
    return piece;
}

typedef struct {
    uint32_t x, y;
} HalfPiece;

INLINE HalfPiece half_or_zeros(const void *base, uint32_t offset) {
    HalfPiece half = {0, 0};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; "
                 "@p ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(half.x), "+r"(half.y)
                 : "l"(buffer_at(base) + offset), "r"((int)(offset < BUFFER_REACH)));
    return half;
}

INLINE uint32_t item_or_zero(const void *base, uint32_t offset, int bytes) {
    const char *address = buffer_at(base) + offset;
    uint32_t item = 0;
    if (bytes == 1) PREDICATED_ITEM("u8", item, address, offset < BUFFER_REACH);
    if (bytes == 2) PREDICATED_ITEM("u16", item, address, offset < BUFFER_REACH);
    if (bytes == 4) PREDICATED_ITEM("u32", item, address, offset < BUFFER_REACH);
    return item;
}

INLINE uint32_t item_if(bool is_wanted, const void *base, uint32_t offset, int bytes) {
    return item_or_zero(base, is_wanted ? offset : BUFFER_REACH, bytes);
}

#ifndef LAUNCHES_EARLY
INLINE void prefetch_pieces(const void *first, int count) {}
INLINE void await_previous_kernel(void) {}
INLINE void admit_next_kernel(void) {}
#endif

INLINE uint32_t from_place_in_eight(uint32_t value, int place) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 0x181F, -1;" : "+r"(value) : "r"(place));
    return value;
}

INLINE uint32_t from_place_in_quad(uint32_t value, int place) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 0x1C1F, -1;" : "+r"(value) : "r"(place));
    return value;
}

INLINE uint32_t byte_of(uint32_t word, int byte) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x4440 + byte));
    return word;
}

INLINE int same_in_wave(int value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

INLINE bool any_in_wave(bool value) {
    uint32_t any;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.b32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"((int)value));
    return any;
}

INLINE uint64_t wave_ballot(bool value) {
    uint32_t bits;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
                 : "=r"(bits)
                 : "r"((int)value));
    return bits;
}

INLINE int count_bits(uint64_t bits) {
    int count;
    asm("popc.b64 %0, %1;" : "=r"(count) : "l"(bits));
    return count;
}

INLINE float quick_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

INLINE float quick_reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

INLINE float float_from_bits(uint32_t bits) {
    float value;
    asm("mov.b32 %0, %1;" : "=f"(value) : "r"(bits));
    return value;
}

INLINE uint32_t bits_from_float(float value) {
    uint32_t bits;
    asm("mov.b32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}

INLINE double double_from_bits(uint64_t bits) {
    double value;
    asm("mov.b64 %0, %1;" : "=d"(value) : "l"(bits));
    return value;
}

INLINE float float_from_fp16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE uint16_t fp16_from_float(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE uint32_t pair_of_halves(uint32_t first, uint32_t second, bool are_high) {
    uint32_t pair;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(pair) : "r"(first), "r"(second), "r"(are_high ? 0x7632 : 0x5410));
    return pair;
}

INLINE uint32_t and_or(uint32_t word, uint32_t mask, uint32_t bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}

INLINE uint32_t exact_fp16_pair(float low, float high) {
    uint32_t bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

typedef struct {
    float x, y;
} FloatPair;

// A conversion is slow. In the low bits of 2^23, a byte adds itself.
INLINE FloatPair bytes_less(uint32_t first, uint32_t second, int byte, float subtrahend) {
    const uint32_t anchor = bits_from_float(0x1p23F);
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(first) : "r"(anchor), "r"(0x7650 + byte));
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(second) : "r"(anchor), "r"(0x7650 + byte));
    const FloatPair values = {float_from_bits(first) - (0x1p23F + subtrahend),
                              float_from_bits(second) - (0x1p23F + subtrahend)};
    return values;
}

#define HAS_BF16_PAIR
INLINE uint32_t bf16_pair(float low, float high) {
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

#define HAS_FP8
#define NATIVE_E4M3 E4M3
enum { CONVERTS_EVERY_FP8 = false };
#define HAS_BF16_PRODUCT

// Of both halves. Subnormals are kept.
INLINE uint32_t bf16_product(uint32_t a, uint32_t b) {
    uint32_t product;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

INLINE uint32_t bf16_difference(uint32_t a, uint32_t b) {
    asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

// One byte of each word, sign-extended to the two halves of the result.
INLINE uint32_t signed_pair(uint32_t low, int low_byte, uint32_t high, int high_byte) {
    const uint32_t selectors = (0x80 + 0x11 * low_byte) | (0xC4 + 0x11 * high_byte) << 8;
    uint32_t pair;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(pair) : "r"(low), "r"(high), "r"(selectors));
    return pair;
}

INLINE uint32_t byte_of_each_word(Piece piece, int byte) {
    uint32_t low, high;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(low) : "r"(piece.x), "r"(piece.y), "r"(0x40 + 0x11 * byte));
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(high) : "r"(piece.z), "r"(piece.w), "r"(0x40 + 0x11 * byte));
    return pair_of_halves(low, high, false);
}

INLINE bool has_dot2(ElementType type) { return false; }
INLINE float dot2(ElementType type, uint32_t a, uint32_t b, float sum) { __builtin_unreachable(); }

INLINE uint32_t from_lane(uint32_t value, uint32_t lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
    return value;
}

INLINE uint32_t from_lane_in_quad(uint32_t value, int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(distance));
    return value;
}

INLINE float wave_sum(float value) {
    UNROLL
    for (int distance = 1; distance < WAVE_SIZE; distance *= 2) {
        float other;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(distance));
        value += other;
    }
    return value;
}

typedef struct {
    Piece piece[FRAGMENT_PIECES];
} Fragment;

typedef struct {
    float value[ACC_VALUES];
} Accumulator;

INLINE void add_elementwise_product(Accumulator *acc, Accumulator a, Accumulator b) {
    UNROLL
    for (int i = 0; i < ACC_VALUES; i++) acc->value[i] += a.value[i] * b.value[i];
}

INLINE int fragment_row(int lane, int i) { return lane / 4 + 8 * i; }
INLINE int fragment_column(int lane, int i) { return lane % 4; }
INLINE int fragment_swizzle(int row, int piece) { return piece; } // padding keeps offsets constant
INLINE int acc_row(int lane, int i) { return 8 * (i / 4) + 2 * (lane % 4) + i % 2; }
INLINE int acc_column(int lane, int i) { return lane / 4 + 8 * (i / 2 % 2); }

INLINE uint32_t from_column(const uint32_t *words, int i, int column) {
    return from_place_in_quad(words[i], column);
}

INLINE void trade_across_columns(uint32_t *low, uint32_t *high, int distance) {
    const bool is_second = lane_id() & distance;
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const uint32_t received = from_lane_in_quad(is_second ? low[i] : high[i], distance);
        low[i] = is_second ? received : low[i];
        high[i] = is_second ? high[i] : received;
    }
}

#define MMA(depth, type, acc, a0, a1, a2, a3, b0, b1)                                                        \
    asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type ".f32 "                                 \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                    \
        : "+f"((acc)[0]), "+f"((acc)[1]), "+f"((acc)[2]), "+f"((acc)[3])                                     \
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

// For eight rows of `a`, which takes the instruction's second place. That wants its registers in the order
// that a load leaves them. In the first place they would be shuffled, and the shuffle would wait for a load
// long before its use.
INLINE void half_matrix_step(ElementType type, Piece rows, Fragment b, float *quad) {
    const Piece top = b.piece[0], bottom = b.piece[1];
    if (type == FP16) { // NOLINT(bugprone-branch-clone): it does not read the assembly
        MMA("k16", "f16", quad, top.x, bottom.x, top.y, bottom.y, rows.x, rows.y);
        MMA("k16", "f16", quad, top.z, bottom.z, top.w, bottom.w, rows.z, rows.w);
    } else {
        MMA("k16", "bf16", quad, top.x, bottom.x, top.y, bottom.y, rows.x, rows.y);
        MMA("k16", "bf16", quad, top.z, bottom.z, top.w, bottom.w, rows.z, rows.w);
    }
}

INLINE void matrix_step(ElementType type, Fragment a, Fragment b, Accumulator *acc) {
    half_matrix_step(type, a.piece[0], b, acc->value);
    half_matrix_step(type, a.piece[1], b, acc->value + 4);
}
