// wgmma, the asynchronous matrix instruction of a whole warpgroup, on rows with the 128-byte swizzle.
#pragma once

#include "arch/sm90/warpgroups.h"

// Dynamic shared memory, of the size that the launch asks for. The swizzle follows address bits, so it needs
// the alignment.
#define LARGE_SHARED(Type, name)                                                                             \
    extern SHARED __attribute__((aligned(1024))) char name##_bytes[];                                        \
    Type *const name = (Type *)name##_bytes /* NOLINT(bugprone-macro-parentheses) */

// wgmma and the TMA read through another proxy than the one that threads write through.
INLINE void fence_async_proxy(void) { asm volatile("fence.proxy.async.shared::cta;" : : : "memory"); }

INLINE void wgmma_fence(void) { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
INLINE void wgmma_commit(void) { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

#define WGMMA_WAIT(groups_left)                                                                              \
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"((int)(groups_left)) : "memory")

// The compiler does not know that accumulators change until the wait. This keeps its own uses of them
// outside.
INLINE void hold_float(float *value) { asm volatile("" : "+f"(*value) : : "memory"); }

INLINE void hold_accumulators(Accumulator *acc, int count) {
    UNROLL
    for (int i = 0; i < count * ACC_VALUES; i++) hold_float(&acc[i / ACC_VALUES].value[i % ACC_VALUES]);
}

// The compiler may make a branch of `? :`.
INLINE float either(bool is_first, float first, float second) {
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp.f32 %0, %0, %1, p; }"
        : "+f"(first)
        : "f"(second), "r"((int)is_first));
    return first;
}

INLINE void hold_piece(Piece *piece) {
    asm volatile("" : "+r"(piece->x), "+r"(piece->y), "+r"(piece->z), "+r"(piece->w) : : "memory");
}

// Rows of 128 bytes, swizzled, in runs of eight that are 1024 bytes apart. Addresses count pieces.
INLINE uint64_t matrix_descriptor(const Piece *rows, int pieces_on) {
    const uint32_t swizzle_128 = 1U << 30, run_pieces = 64;
    return (uint64_t)(swizzle_128 | run_pieces) << 32 |
           (lds_address(rows) % (1U << 18) / PIECE_BYTES + pieces_on);
}

#define ACC_1(s)                                                                                             \
    "+f"((s)->value[0]), "+f"((s)->value[1]), "+f"((s)->value[2]), "+f"((s)->value[3]), "+f"((s)->value[4]), \
        "+f"((s)->value[5]), "+f"((s)->value[6]), "+f"((s)->value[7])
#define ACC_2(s) ACC_1(s), ACC_1((s) + 1)
#define ACC_4(s) ACC_2(s), ACC_2((s) + 2)
#define ACC_8(s) ACC_4(s), ACC_4((s) + 4)
#define ACC_10(s) ACC_8(s), ACC_2((s) + 8)
#define ACC_12(s) ACC_8(s), ACC_4((s) + 8)
#define ACC_16(s) ACC_8(s), ACC_8((s) + 8)

// For each count of blocks: the numbers of the accumulators' operands, and those of the seven that follow.
#define TEN(tens)                                                                                            \
    ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens           \
    "7,%" #tens "8,%" #tens "9"
#define FIRST_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define FIRST_30 FIRST_8 ",%8,%9" TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define FIRST_90 FIRST_60 TEN(6) TEN(7) TEN(8)
#define OPERANDS_1(form) form(FIRST_8, 8, 9, 10, 11, 12, 13, 14)
#define OPERANDS_2(form) form(FIRST_8 ",%8,%9,%10,%11,%12,%13,%14,%15", 16, 17, 18, 19, 20, 21, 22)
#define OPERANDS_4(form) form(FIRST_30 ",%30,%31", 32, 33, 34, 35, 36, 37, 38)
#define OPERANDS_8(form) form(FIRST_60 ",%60,%61,%62,%63", 64, 65, 66, 67, 68, 69, 70)
#define OPERANDS_10(form) form(FIRST_60 TEN(6) TEN(7), 80, 81, 82, 83, 84, 85, 86)
#define OPERANDS_12(form) form(FIRST_90 ",%90,%91,%92,%93,%94,%95", 96, 97, 98, 99, 100, 101, 102)
#define OPERANDS_16(form)                                                                                    \
    form(FIRST_90 TEN(9) TEN(10) TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127", 128, 129, 130, 131,     \
         132, 133, 134)

// The ones negate neither operand, and the zeros transpose neither.
#define FP8_IN_LDS(acc, adds, b, a, x, y, z, w) "{" acc "}, %" #a ", %" #b ", %" #adds ", 1, 1"
#define BOTH_IN_LDS(...) FP8_IN_LDS(__VA_ARGS__) ", 0, 0"
#define A_IS_HELD(acc, adds, b, a, x, y, z, w)                                                               \
    "{" acc "}, {%" #x ", %" #y ", %" #z ", %" #w "}, %" #b ", %" #adds ", 1, 1, 0"

// 64 rows of `a` by 16 * `blocks` rows of `b`, over two pieces of K. It is added to the accumulators, or
// takes their place.
typedef struct {
    int blocks, adds; // constants
    uint64_t a, b;    // descriptors
    Piece held_a;     // or a lane's share of `a` itself
} Product;

#define WGMMA_THAT(adds, columns, count, shape, form, product, acc)                                          \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns shape " " OPERANDS_##count(form) ";"           \
                 : ACC_##count(acc)                                                                          \
                 : "n"(adds), "l"((product).b), "l"((product).a), "r"((product).held_a.x),                   \
                   "r"((product).held_a.y), "r"((product).held_a.z), "r"((product).held_a.w))
#define WGMMA(columns, count, shape, form, product, acc)                                                     \
    if ((product).blocks == (count) && (product).adds)                                                       \
        WGMMA_THAT(1, columns, count, shape, form, product, acc);                                            \
    if ((product).blocks == (count) && !(product).adds)                                                      \
    WGMMA_THAT(0, columns, count, shape, form, product, acc)
#define WGMMA_OF_ANY_WIDTH(...)                                                                              \
    WGMMA(16, 1, __VA_ARGS__);                                                                               \
    WGMMA(32, 2, __VA_ARGS__);                                                                               \
    WGMMA(64, 4, __VA_ARGS__);                                                                               \
    WGMMA(128, 8, __VA_ARGS__);                                                                              \
    WGMMA(160, 10, __VA_ARGS__);                                                                             \
    WGMMA(192, 12, __VA_ARGS__);                                                                             \
    WGMMA(256, 16, __VA_ARGS__)

// NOLINTBEGIN(readability-function-cognitive-complexity): lists of instructions
INLINE void start_fp8_product(Product product, Accumulator *acc) {
    WGMMA_OF_ANY_WIDTH("k32.f32.e4m3.e4m3", FP8_IN_LDS, product, acc);
}

INLINE void start_fp16_product(Product product, Accumulator *acc) {
    WGMMA_OF_ANY_WIDTH("k16.f32.f16.f16", BOTH_IN_LDS, product, acc);
}

INLINE void start_bf16_product(Product product, Accumulator *acc) {
    WGMMA_OF_ANY_WIDTH("k16.f32.bf16.bf16", BOTH_IN_LDS, product, acc);
}

// In bf16, with `a` in registers, which must keep it until the product ends. Its words are pairs of K: of the
// lane's two acc_column() in the first piece, and then in the second. The offset is in pieces.
INLINE void start_held_product(int blocks, bool adds, Piece a, const Piece *b, int b_offset,
                               Accumulator *acc) {
    const Product product = {blocks, adds, 0, matrix_descriptor(b, b_offset), a};
    WGMMA_OF_ANY_WIDTH("k16.f32.bf16.bf16", A_IS_HELD, product, acc);
}
// NOLINTEND(readability-function-cognitive-complexity)

INLINE void start_product(Format format, int blocks, bool adds, const Piece *a, const Piece *b, int a_offset,
                          int b_offset, Accumulator *acc) {
    const Product product = {
        blocks, adds, matrix_descriptor(a, a_offset), matrix_descriptor(b, b_offset), {0}};
    if (format == E4M3) start_fp8_product(product, acc);
    if (format == AS_FP16) start_fp16_product(product, acc);
    if (format == AS_BF16) start_bf16_product(product, acc);
}
