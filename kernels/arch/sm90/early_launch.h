// Programmatic dependent launch, by which a kernel starts while the one before it ends.
#pragma once

#include "arch/nvidia/nvidia.h"

// This is safe while the previous kernel may still write the data, because it only fills the L2, where those
// writes land.
INLINE void prefetch_pieces(const void *first, int count) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(first), "r"(count * PIECE_BYTES));
}

INLINE void await_previous_kernel(void) { asm volatile("griddepcontrol.wait;" : : : "memory"); }
INLINE void admit_next_kernel(void) { asm volatile("griddepcontrol.launch_dependents;"); }
