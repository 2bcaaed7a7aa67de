// How a step of K lies in a stage of the pipeline, and what else a variant needs there. Codes and scales
// arrive as they are stored.
#pragma once

#include "tile/steps.h"

#define TAKES_SLABS (PRODUCT == NATIVE_FP8 && TILE_M > 64)    // see scaled/loop_blockscale_slabs.h
#define HAS_FEW_ROWS (PRODUCT == DEQUANTIZED && TILE_M == 16) // see scaled/loop_mma_sync.h

static_assert(B_CODEC == NO_CODEC || B_CODEC == FP8 || B_CODEC == FP4, "other codecs take AMD's engine");

enum {
    // A's rows are cut into panels of 128 bytes, and B's rows follow.
    PANELS = A_PIECES / STEP_PIECES,
    PANEL_PIECES = TILE_M * STEP_PIECES,
    A_BYTES = PANELS * PANEL_PIECES * PIECE_BYTES,
    STAGE_PIECES = PANELS * PANEL_PIECES + TILE_N * B_PIECES,
    B_BYTES = STAGE_PIECES * PIECE_BYTES - A_BYTES,
    // Threads copy an operand that has no tensor map. Where every launch has one, there is no code for that.
    A_ALWAYS_HAS_MAP = IS_SCALED ? TAKES_SLABS : A_LAYOUT == K_MAJOR,
    B_ALWAYS_HAS_MAP = !IS_SCALED,
    // Whether wgmma reads the operand from LDS, and not from registers.
    MULTIPLIES_A_IN_LDS = !HAS_FEW_ROWS,
    MULTIPLIES_B_IN_LDS = PRODUCT != DEQUANTIZED,
    // A stage's scales are those of B's rows if they are MX, and otherwise those of A's rows and then of B's
    // two
    // halves. A piece of them serves PIECE_STEPS steps.
    HAS_MX_SCALES = SCALING == MX_SCALED,
    PIECE_WORDS = PIECE_BYTES / sizeof(uint32_t),
    PIECE_STEPS = HAS_MX_SCALES ? PIECE_BYTES / STEP_SCALES
                  : TAKES_SLABS ? PIECE_WORDS
                                : 1,
    ROW_SCALE_WORDS = TILE_M * PIECE_STEPS,
    STAGE_SCALE_WORDS = PROMOTES ? ROW_SCALE_WORDS + 2 : HAS_MX_SCALES * TILE_N * PIECE_WORDS,
    CONSUMERS_PING_PONG = PRODUCT == DEQUANTIZED && !HAS_FEW_ROWS,
    // Of the patch of LDS through which a consumer's fp32 sums leave.
    PATCH_ROWS = PRODUCT == DEQUANTIZED || TILE_M <= (IS_SCALED ? 64 : 32) ? 32
                 : TAKES_SLABS                                             ? TILE_M / 2
                                                                           : 64,
};

// Any eight rows have one piece in all the banks, and rows of 128 bytes are as wgmma wants them.
INLINE int b_swizzle(int row) { return row * B_PIECES / STEP_PIECES % B_PIECES; }

INLINE int b_slot(int row, int piece) {
    return PANELS * PANEL_PIECES + row * B_PIECES + (piece ^ b_swizzle(row));
}
