// The layout of the stages that the TDM fills. It cannot swizzle, so padding after each row spreads the
// banks. Each half of each operand is a part, which one wave loads and two read. A part's stages lie
// together, and in the largest tile have a segment of LDS to themselves.
#pragma once

#include "tile/operand.h"

enum {
    PARTS = B_DIRECT ? 2 : 4,
    PART_ROWS = (B_DIRECT ? TILE_M : GREATER(TILE_M, TILE_N)) / 2,
    PART_SCALES = PART_ROWS * (GREATER(A_PIECES, B_LDS_PIECES) + 1) * PIECE_BYTES,
    STAGE_BYTES = PART_SCALES + PART_ROWS * STEP_SCALES,
    PART_BYTES = PART_ROWS == 128 ? (int)LDS_SEGMENT_BYTES : STAGES * STAGE_BYTES,
    FEED_BYTES = PARTS * PART_BYTES,
    LEAST_SUBTILE_ROWS = TILE_M,
};

static_assert(STAGES * STAGE_BYTES <= PART_BYTES, "a part must fit its segment");

INLINE int part_place(Side side, int row) {
    return (2 * (int)side + row / (side_rows(side) / 2)) * PART_BYTES;
}
INLINE int lane_place(Side side, int row, int piece) {
    return (row * (lds_pieces(side) + 1) + piece) * PIECE_BYTES;
}

// A preshuffled B keeps its order, in which a piece of a group's 16 rows is one run. Padding after each run
// makes the group as long as 16 plain rows.
enum { GROUP_RUN = SHUFFLE_ROWS * PIECE_BYTES, GROUP_RUN_PADDING = GROUP_RUN / B_PIECES };

INLINE int read_place(Side side, int row, int piece, bool is_preshuffled) {
    if (!is_preshuffled) return lane_place(side, row, piece);
    return piece * (GROUP_RUN + GROUP_RUN_PADDING) + row * PIECE_BYTES;
}

INLINE int row_place(Side side, int row) {
    return part_place(side, row) + lane_place(side, row % (side_rows(side) / 2), 0);
}
INLINE int scale_row_place(Side side, int row) {
    return part_place(side, row) + PART_SCALES + row % (side_rows(side) / 2) * STEP_SCALES;
}
INLINE int scale_lane_place(int lane) { return lane % MATRIX_SIDE * STEP_SCALES; }
