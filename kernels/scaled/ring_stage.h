// How a step of K lies in a resident workgroup's ring. Codes and scales arrive as they are stored.
#pragma once

#include "scaled/steps.h"

enum {
    // A's rows are cut into panels of 128 bytes, and B's rows follow.
    PANELS = A_PIECES / STEP_PIECES,
    PANEL_PIECES = TILE_M * STEP_PIECES,
    STAGE_PIECES = PANELS * PANEL_PIECES + TILE_N * B_PIECES,
    // A copy takes no less than an aligned word, so each scale comes in the word that holds it, which suits
    // any strides. MX scales lie block after block. Block scales are A's rows' and then B's two halves'.
    HAS_MX_SCALES = PRODUCT == WIDENED && !PROMOTES,
    STAGE_SCALE_WORDS = PROMOTES ? TILE_M + 2 : HAS_MX_SCALES * TILE_N * STEP_SCALES,
    PARTS_TAKE_TURNS = PRODUCT == WIDENED,
    PATCH_ROWS = PRODUCT == WIDENED || TILE_M <= 64 ? 32 : 64,
};

#include "tile/ring.h"

// Any eight rows have one piece in all the banks, and rows of 128 bytes are as wgmma wants them.
INLINE int b_swizzle(int row) { return row * B_PIECES / STEP_PIECES % B_PIECES; }

INLINE int b_slot(int row, int piece) {
    return PANELS * PANEL_PIECES + row * B_PIECES + (piece ^ b_swizzle(row));
}

// Whether each row has all of a step's MX scales in one word, which then comes once, as the first block's.
INLINE bool scales_share_word(const Steps *steps) {
    const ItemView *scales = &steps->b.scales;
    return steps->b.scaling != MX_SCALED ||
           (scales->item_stride == 1 &&
            ((uint32_t)(uintptr_t)scales->data |
             (uint32_t)(scales->row_stride | scales->band_stride | scales->run_stride)) %
                    STEP_SCALES ==
                0);
}

INLINE int byte_in_word(const char *address) { return (int)((uintptr_t)address % sizeof(uint32_t)); }
