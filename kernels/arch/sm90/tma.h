// The tensor memory accelerator (TMA), which moves a box between memory and swizzled LDS on one lane's order.
// What lies outside the tensor arrives as zeros. Corners are given innermost axis first, and that one counts
// bytes.
#pragma once

#include "arch/sm90/tensor_maps.h"
#include "arch/sm90/warpgroups.h"

#define KERNEL_WITH_MAPS(name, threads, workgroups, Args)                                                    \
    extern "C" __attribute__((global, launch_bounds(threads, workgroups))) void name(                        \
        const Args args, const __attribute__((grid_constant)) TensorMaps maps)

// True in one lane, and always the same. Unlike a test of the lane's id, it spares each copy a loop.
INLINE bool is_elected(void) {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

INLINE void prefetch_map(const TensorMap *map) { asm volatile("prefetch.tensormap [%0];" : : "l"(map)); }

// The barrier then also waits until so many bytes have landed.
INLINE void arrive_and_expect_bytes(Mbarrier *barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(lds_address(barrier)), "r"(bytes)
                 : "memory");
}

typedef struct {
    Piece *to;
    const TensorMap *map;
    Mbarrier *landed;
} TmaCopy;

#define TMA_LOAD(shape, corner, copy, ...)                                                                   \
    asm volatile("cp.async.bulk.tensor." shape ".shared::cluster.global.mbarrier::complete_tx::bytes "       \
                 "[%0], " corner ";"                                                                         \
                 :                                                                                           \
                 : "r"(lds_address((copy).to)), "l"((copy).map), "r"(lds_address((copy).landed)),            \
                   __VA_ARGS__                                                                               \
                 : "memory")

INLINE void tma_load_2d(TmaCopy copy, int byte, int row) {
    TMA_LOAD("2d", "[%1, {%3, %4}], [%2]", copy, "r"(byte), "r"(row));
}

INLINE void tma_load_5d(TmaCopy copy, const int *at) {
    TMA_LOAD("5d", "[%1, {%3, %4, %5, %6, %7}], [%2]", copy, "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
             "r"(at[4]));
}

// A row for each window from the one that starts `at` on, from so many pixels into it along three axes.
INLINE void tma_load_im2col(TmaCopy copy, const int *at, const int *into) {
    TMA_LOAD("5d.im2col", "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}", copy, "r"(at[0]), "r"(at[1]),
             "r"(at[2]), "r"(at[3]), "r"(at[4]), "h"((uint16_t)into[0]), "h"((uint16_t)into[1]),
             "h"((uint16_t)into[2]));
}

// Those who wrote the box must fence_async_proxy(), and then meet the lane that stores it.
INLINE void tma_store(const TensorMap *map, const int *at, const Piece *from) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];"
                 :
                 : "l"(map), "r"(lds_address(from)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
                 : "memory");
}

INLINE void commit_tma_stores(void) { asm volatile("cp.async.bulk.commit_group;" : : : "memory"); }

// Until the lane's stores have read their LDS.
#define AWAIT_TMA_STORES(left)                                                                               \
    asm volatile("cp.async.bulk.wait_group.read %0;" : : "n"((int)(left)) : "memory")
