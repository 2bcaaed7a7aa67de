// HOST_DEVICE marks a function that kernels and host code both compile, so that they give the same bits.
#pragma once

#ifdef KERNEL_NAME // which the build defines for every kernel
#include "arch/arch.h"
#define HOST_DEVICE INLINE
#else
#define HOST_DEVICE static inline __attribute__((always_inline))
#endif
