// What lets warpgroups take different roles: mbarriers, barriers of one warpgroup and of a cluster, and
// registers that move from one warpgroup to another.
#pragma once

#include "arch/arch.h"

enum { WARPGROUP_WAVES = 4, WARPGROUP_THREADS = WARPGROUP_WAVES * WAVE_SIZE };

// Once the compiler knows that all lanes agree, it keeps descriptors in uniform registers.
INLINE int warpgroup_id(void) { return same_in_wave(wave_id() / WARPGROUP_WAVES); }

// The thread's place in its warpgroup. What follows from it is worked out here, and does not wait in
// registers through the loops around.
INLINE int thread_afresh(void) {
    uint32_t thread = (uint32_t)thread_id();
    asm volatile("" : "+r"(thread));
    return (int)(thread % WARPGROUP_THREADS);
}

INLINE void cp_async_word(uint32_t *to, const char *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" : : "r"(lds_address(to)), "l"(from) : "memory");
}

INLINE void await_all_copies(void) { asm volatile("cp.async.wait_all;" : : : "memory"); }

// In LDS. Each time that `count` arrivals have come, its phase flips.
typedef uint64_t Mbarrier;

INLINE void init_mbarrier(Mbarrier *barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(lds_address(barrier)), "r"(count)
                 : "memory");
}

INLINE void arrive(Mbarrier *barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(lds_address(barrier)) : "memory");
}

// Its lanes must have met since they last read what this releases, as they do when they await products.
INLINE void arrive_for_wave(Mbarrier *barrier, bool does) {
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; setp.ne.and.b32 p, %1, 0, p; "
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :
                 : "r"(lds_address(barrier)), "r"((int)does)
                 : "memory");
}

// For what a thread has written itself, if arrive_after_copies() is to cover that too.
INLINE void fence_writes(void) { asm volatile("fence.acq_rel.cta;" : : : "memory"); }

// Arrives once the thread's copies have landed, but returns at once.
INLINE void arrive_after_copies(Mbarrier *barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                 :
                 : "r"(lds_address(barrier))
                 : "memory");
}

// Its phase does not flip until the thread's copies have landed, however many arrive.
INLINE void expect_copies(Mbarrier *barrier) {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" : : "r"(lds_address(barrier)) : "memory");
}

// Until the phase is another than this. It is 0 at first.
INLINE void await_phase(Mbarrier *barrier, uint32_t phase) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
        :
        : "r"(lds_address(barrier)), "r"(phase)
        : "memory");
}

// For any warpgroup but the first, whose number is that of lds_barrier().
INLINE void warpgroup_barrier(int warpgroup) {
    asm volatile("bar.sync %0, 128;" : : "r"(warpgroup) : "memory");
}

// For all the warpgroups but the first, which are so many.
INLINE void consumers_barrier(int count) {
    asm volatile("bar.sync 15, %0;" : : "r"(count * WARPGROUP_THREADS) : "memory");
}

// Ping-pong between two warpgroups. Each has a barrier, at which it waits and the other does not.
INLINE void await_ping(int warpgroup) { asm volatile("bar.sync %0, 256;" : : "r"(8 + warpgroup) : "memory"); }
INLINE void ping(int warpgroup) { asm volatile("bar.arrive %0, 256;" : : "r"(8 + warpgroup) : "memory"); }

INLINE bool any_in_warpgroup(int warpgroup, uint32_t value) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; bar.red.or.pred p, %1, 128, p; selp.b32 %0, 1, 0, p; }"
        : "+r"(value)
        : "r"(warpgroup)
        : "memory");
    return same_in_wave((int)value);
}

// The two halves of a barrier for a cluster's threads, less those that have ended. It orders only LDS.
INLINE void arrive_in_cluster(void) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208 // the usual fence reaches the whole GPU
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" : : : "memory");
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" : : : "memory");
#else
    asm volatile("barrier.cluster.arrive.aligned;" : : : "memory");
#endif
}

INLINE void await_cluster(void) { asm volatile("barrier.cluster.wait.aligned;" : : : "memory"); }

// What the cluster's workgroup of that rank has in the same place, or zeros.
INLINE Piece piece_in_cluster(const Piece *place, int rank, bool exists) {
    Piece piece = {0, 0, 0, 0};
    asm volatile(
        "{ .reg .pred p; .reg .b32 there; setp.ne.b32 p, %6, 0; mapa.shared::cluster.u32 there, %4, %5; "
        "@p ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [there]; }"
        : "+r"(piece.x), "+r"(piece.y), "+r"(piece.z), "+r"(piece.w)
        : "r"(lds_address(place)), "r"(rank), "r"((int)exists)
        : "memory");
    return piece;
}

// Returns what the counter held. It goes back to zero at the `period`th call.
INLINE int count_up(uint32_t *counter, int period) {
    int count;
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(count)
                 : "l"(counter), "r"(period - 1)
                 : "memory");
    return count;
}

#define SHRINK_TO_REGISTERS(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"((int)(count)))
#define GROW_TO_REGISTERS(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"((int)(count)))

// Each word is a square of 8 by 8 elements, in which a quad of lanes has a row. Lane l says where row l % 8
// of square l / 8 goes, or that column.
INLINE void stmatrix(Piece *line, bool as_rows, Piece squares) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; "
                 "@p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4}; "
                 "@!p stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4}; }"
                 :
                 : "r"(lds_address(line)), "r"(squares.x), "r"(squares.y), "r"(squares.z), "r"(squares.w),
                   "r"((int)as_rows)
                 : "memory");
}
