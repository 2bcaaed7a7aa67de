// gfx1250's tensor data mover (TDM), which copies a rectangle of bytes to LDS on one wave's order, and the
// barriers round it.
#pragma once

#include "arch/amd/amd.h"

#define HAS_TDM

// Waves that read one segment of LDS at the same time wait for each other.
enum { LDS_SEGMENT_BYTES = 64 * 1024 };

typedef struct {
    int width, height;             // `width` is a multiple of 4 bytes
    int valid_width, valid_height; // at least 1; the rest is filled with zeros, and not read
    uint32_t row_stride;
    int run, padding; // in LDS each `run` bytes, a power of two from 16, are followed by so many, or by none
    int multicast;    // a bit for each workgroup of the cluster that asks for the same bytes, or 0
} TdmShape;

// Every argument must be the same in all lanes.
INLINE void tdm_load(void *to, const char *from, TdmShape shape) {
    typedef int Int4 VECTOR(4);
    typedef int Int8 VECTOR(8);
    // With the early timeout, workgroups that have asked do not wait for one that is late.
    enum { IS_VALID = 1, IS_IMAGE = (int)(2U << 30), PADS = 1 << 20, EARLY_TIMEOUT = 1 << 21 };
    const int interval = __builtin_ctz((uint32_t)shape.run) - 3, amount = shape.padding / 4 - 1;
    const int modes = (shape.padding ? PADS | interval << 22 | amount << 25 : 0) |
                      (shape.multicast ? EARLY_TIMEOUT | shape.multicast : 0);
    const uint64_t address = (uintptr_t)from;
    const Int4 ends = {IS_VALID, (int)LDS_ADDRESS(to), (int)address, (int)(address >> 32) | IS_IMAGE};
    const Int8 sizes = {modes,
                        shape.valid_width << 16,
                        shape.valid_height << 16,
                        shape.width << 16,
                        shape.height,
                        (int)shape.row_stride,
                        0,
                        0};
    __builtin_amdgcn_tensor_load_to_lds_d2(ends, sizes, CACHE_DEFAULT);
}

// No fence waits for these copies.
#define AWAIT_TDM_LOADS(left) __builtin_amdgcn_s_wait_tensorcnt(left)

// The two halves of an lds_barrier(). In assembly, for the reason that bare_barrier() gives.
INLINE void arrive_at_barrier(void) {
    release_lds();
    ASSEMBLY("s_barrier_signal -1");
}

INLINE void await_barrier(void) {
    ASSEMBLY("s_barrier_wait -1");
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

// Follows a workgroup's own barrier, so that one wave can speak for it.
INLINE void cluster_barrier(int wave) {
    if (wave == 0) ASSEMBLY("s_barrier_signal -3");
    ASSEMBLY("s_barrier_wait -3");
}

// The next 8 KB of code, so that the main loop's first trip does not miss the instruction cache.
INLINE void prefetch_instructions(void) {
    ASSEMBLY("s_prefetch_inst_pc_rel 0, null, 31");
    ASSEMBLY("s_prefetch_inst_pc_rel 4096, null, 31");
}
