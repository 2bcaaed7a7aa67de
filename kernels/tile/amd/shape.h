// The shape of the work in a workgroup whose waves all load, multiply and store.
#pragma once

#include "arch/arch.h"
#include "tile/variant.h"

#if defined(HAS_TDM) && (PRODUCT == NATIVE_FP8 || PRODUCT == NATIVE_MX)
#define FEEDS_BY_TDM 1
#else
#define FEEDS_BY_TDM 0
#endif

#if defined(HAS_COPY_TO_LDS) && STAGES > 1 && !FEEDS_BY_TDM
#define COPIES_TO_LDS 1
#else
#define COPIES_TO_LDS 0
#endif

// Its accumulators take half a CU's registers.
#define IS_HUGE_TILE (TILE_M * TILE_N >= 256 * 256)

enum {
    STEP_K = TILED_STEP_K(PRODUCT, A_BITS, B_BITS, SCALE_WORDS) * STEP_BYTES / (STEP_PIECES * PIECE_BYTES),
    STRIPS_ADJOIN = FEEDS_BY_TDM,
    GATE_RUN = TILE_N / 2,
    LOAD_THREADS = WAVES_M * WAVES_N * WAVE_SIZE,
    STORE_THREADS = LOAD_THREADS,
    SUBTILE_COLUMNS = TILE_N,
};

INLINE int store_thread(void) { return thread_id(); }
