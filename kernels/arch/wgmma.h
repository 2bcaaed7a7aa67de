// sm_90a's part of the tile engine: cp.async into 128-byte-swizzled rows, and wgmma from them.
#pragma once

#define HAS_COPY_TO_LDS
#define HAS_WARPGROUPS

// Past 48 KB, shared memory must be dynamic. The swizzle follows address bits, so it needs the alignment.
#define LARGE_SHARED(Type, name)                                                                             \
    extern SHARED __attribute__((aligned(1024))) char name##_bytes[];                                        \
    Type *const name = (Type *)name##_bytes /* NOLINT(bugprone-macro-parentheses) */

enum { DIES = 1, SUM_RUN = 2, WARPGROUP_WAVES = 4 };

INLINE int row_swizzle(int row) { return row % 8; }

INLINE uint32_t lds_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

INLINE void copy_to_lds(Piece *first, const char *base, uint32_t offset) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(lds_address(first) + lane_id() * PIECE_BYTES), "l"(base + offset),
                   "r"(offset < BUFFER_REACH ? PIECE_BYTES : 0)
                 : "memory");
}

INLINE void end_copy_batch(void) { asm volatile("cp.async.commit_group;" : : : "memory"); }

#define AWAIT_COPIES(batches_left, batch_size)                                                               \
    asm volatile("cp.async.wait_group %0;" : : "n"((int)(batches_left)) : "memory")

// wgmma reads through another proxy than the one that copies and stores write through.
INLINE void show_to_products(void) { asm volatile("fence.proxy.async.shared::cta;" : : : "memory"); }

INLINE void copy_barrier(void) {
    show_to_products();
    lds_barrier();
}

// Once the compiler knows that all lanes agree, it keeps descriptors in uniform registers.
INLINE int warpgroup_id(void) { return same_in_wave(wave_id() / WARPGROUP_WAVES); }

INLINE void begin_product_batch(void) { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
INLINE void end_product_batch(void) { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

#define AWAIT_PRODUCTS(batches_left)                                                                         \
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"((int)(batches_left)) : "memory")

// The compiler does not know that sums change until the wait. This keeps its own uses of them outside.
INLINE void hold_sums(Sums *sums, int count) {
    UNROLL
    for (int i = 0; i < count * LANE_SUMS; i++)
        asm volatile("" : "+f"(sums[i / LANE_SUMS].value[i % LANE_SUMS]) : : "memory");
}

// Rows of 128 bytes, swizzled, in runs of eight that are 1024 bytes apart. Addresses count pieces.
INLINE uint64_t matrix_descriptor(const Piece *rows, int pieces_on) {
    const uint32_t swizzle_128 = 1U << 30, run_pieces = 64;
    return (uint64_t)(swizzle_128 | run_pieces) << 32 |
           (lds_address(rows) % (1U << 18) / PIECE_BYTES + pieces_on);
}

#define SUMS_8(s)                                                                                            \
    "+f"((s).value[0]), "+f"((s).value[1]), "+f"((s).value[2]), "+f"((s).value[3]), "+f"((s).value[4]),      \
        "+f"((s).value[5]), "+f"((s).value[6]), "+f"((s).value[7])
#define SUMS_32(s) SUMS_8((s)[0]), SUMS_8((s)[1]), SUMS_8((s)[2]), SUMS_8((s)[3])
#define SUMS_64(s) SUMS_32(s), SUMS_32((s) + 4)
#define SUMS_128(s) SUMS_64(s), SUMS_64((s) + 8)

// Operands whose numbers start with the same digits.
#define TEN(tens)                                                                                            \
    ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens           \
    "7,%" #tens "8,%" #tens "9"
#define FIRST_30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define OPERANDS_32 "{" FIRST_30 ",%30,%31}, %32, %33"
#define OPERANDS_64 "{" FIRST_60 ",%60,%61,%62,%63}, %64, %65"
#define OPERANDS_128                                                                                         \
    "{" FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10)                                                         \
        TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129"

#define ADDS_32 "%34"
#define ADDS_64 "%66"
#define ADDS_128 "%130"

// `shape` ends with K and the types. `options` say: negate neither operand and, for 16 bits, transpose
// neither.
#define WGMMA(columns, count, shape, options, adds, sums, a, b)                                              \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " ADDS_##count                                              \
                 ", 0; wgmma.mma_async.sync.aligned.m64n" #columns shape " " OPERANDS_##count                \
                 ", p, " options "; }"                                                                       \
                 : SUMS_##count(sums)                                                                        \
                 : "l"(a), "l"(b), "r"((int)(adds)))
#define WGMMA_16(columns, count, type, ...)                                                                  \
    WGMMA(columns, count, "k16.f32." type "." type, "1, 1, 0, 0", __VA_ARGS__)

// Starts 64 rows of `a` by 16 * `blocks` rows of `b`, over two pieces of K. The offsets are in pieces. The
// product is added to the sums, or takes their place. E4M3 is for 4 or 8 blocks.
// NOLINTBEGIN(bugprone-branch-clone): it does not read the assembly
INLINE void start_product(Format format, int blocks, bool adds, const Piece *a, const Piece *b, int a_offset,
                          int b_offset, Sums *sums) {
    const uint64_t rows = matrix_descriptor(a, a_offset), columns = matrix_descriptor(b, b_offset);
    if (blocks == 4 && format == AS_FP16) WGMMA_16(64, 32, "f16", adds, sums, rows, columns);
    if (blocks == 4 && format == AS_BF16) WGMMA_16(64, 32, "bf16", adds, sums, rows, columns);
    if (blocks == 4 && format == E4M3) WGMMA(64, 32, "k32.f32.e4m3.e4m3", "1, 1", adds, sums, rows, columns);
    if (blocks == 8 && format == AS_FP16) WGMMA_16(128, 64, "f16", adds, sums, rows, columns);
    if (blocks == 8 && format == AS_BF16) WGMMA_16(128, 64, "bf16", adds, sums, rows, columns);
    if (blocks == 8 && format == E4M3) WGMMA(128, 64, "k32.f32.e4m3.e4m3", "1, 1", adds, sums, rows, columns);
    if (blocks == 16 && format == AS_FP16) WGMMA_16(256, 128, "f16", adds, sums, rows, columns);
    if (blocks == 16 && format == AS_BF16) WGMMA_16(256, 128, "bf16", adds, sums, rows, columns);
}
// NOLINTEND(bugprone-branch-clone)
