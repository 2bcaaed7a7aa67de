// How a step of K lies in a resident workgroup's ring. Codes and scales arrive as they are stored.
#pragma once

#include "scaled/steps.h"

#define TAKES_SLABS (PRODUCT == NATIVE_FP8 && TILE_M > 64)    // see loop_upright.h
#define HAS_FEW_ROWS (PRODUCT == DEQUANTIZED && TILE_M == 16) // and loop_few_rows.h

enum {
    // A's rows are cut into panels of 128 bytes, and B's rows follow.
    PANELS = A_PIECES / STEP_PIECES,
    PANEL_PIECES = TILE_M * STEP_PIECES,
    A_BYTES = PANELS * PANEL_PIECES * PIECE_BYTES,
    A_ALWAYS_HAS_MAP = TAKES_SLABS, // as it is never gathered
    B_ALWAYS_HAS_MAP = false,
    MULTIPLIES_A_IN_LDS = !HAS_FEW_ROWS,
    MULTIPLIES_B_IN_LDS = PRODUCT != DEQUANTIZED,
    STAGE_PIECES = PANELS * PANEL_PIECES + TILE_N * B_PIECES,
    // Scales are B's rows' if they are MX's, and otherwise A's rows' and then B's two halves'. See
    // ring_scales.h.
    HAS_MX_SCALES = PRODUCT == DEQUANTIZED && !PROMOTES,
    PIECE_WORDS = PIECE_BYTES / sizeof(uint32_t),
    PIECE_STEPS = HAS_MX_SCALES ? PIECE_BYTES / STEP_SCALES
                  : TAKES_SLABS ? PIECE_WORDS
                                : 1,
    ROW_SCALE_WORDS = TILE_M * PIECE_STEPS,
    STAGE_SCALE_WORDS = PROMOTES ? ROW_SCALE_WORDS + 2 : HAS_MX_SCALES * TILE_N * PIECE_WORDS,
    CONSUMERS_PING_PONG = PRODUCT == DEQUANTIZED && !HAS_FEW_ROWS,
    PATCH_ROWS = PRODUCT == DEQUANTIZED || TILE_M <= 64 ? 32
                 : TAKES_SLABS                          ? TILE_M / 2
                                                        : 64,
};

#include "tile/sm90/pipeline.h"

// Any eight rows have one piece in all the banks, and rows of 128 bytes are as wgmma wants them.
INLINE int b_swizzle(int row) { return row * B_PIECES / STEP_PIECES % B_PIECES; }

INLINE int b_slot(int row, int piece) {
    return PANELS * PANEL_PIECES + row * B_PIECES + (piece ^ b_swizzle(row));
}
