// How a step of K lies in the LDS of a workgroup whose waves all load and multiply.
#pragma once

#include "tile/offsets.h"

#if defined(HAS_TDM) && (PRODUCT == NATIVE_FP8 || PRODUCT == NATIVE_MX)
#define FEEDS_BY_TDM
#define STRIPS_ADJOIN 1
#endif

#include "scaled/steps.h"

enum {
    B_LDS_PIECES = B_DIRECT                 ? 0
                   : PRODUCT == DEQUANTIZED ? (int)STEP_PIECES
                                            : (int)B_PIECES,
    A_SCALES_IN_LDS = PRODUCT == NATIVE_MX && !SCALES_DIRECT,
    B_SCALES_IN_LDS = A_SCALES_IN_LDS && !B_DIRECT,
};

INLINE int lds_pieces(Side side) { return side == OF_A ? (int)A_PIECES : (int)B_LDS_PIECES; }
INLINE int side_rows(Side side) { return side == OF_A ? TILE_M : TILE_N; }

// Places are in bytes from a stage's start. A row's is for the first of 16, and a lane's is added to it.
#ifdef FEEDS_BY_TDM
// Each half of each operand is a part, which one wave loads and two read. A part's stages lie together, and
// in the large tile have a segment to themselves. Padding after each row spreads the banks.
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

// A preshuffled B keeps its order, in which a piece of a band's 16 rows is one run. Padding after each run
// makes the band as long as 16 plain rows.
enum { GROUP_RUN = SHUFFLE_ROWS * PIECE_BYTES, GROUP_RUN_PADDING = GROUP_RUN / B_PIECES };
INLINE int place_in_shuffle_group(int row, int piece) {
    return piece * (GROUP_RUN + GROUP_RUN_PADDING) + row * PIECE_BYTES;
}

INLINE int row_place(Side side, int row) {
    return part_place(side, row) + lane_place(side, row % (side_rows(side) / 2), 0);
}
INLINE int scale_row_place(Side side, int row) {
    return part_place(side, row) + PART_SCALES + row % (side_rows(side) / 2) * STEP_SCALES;
}
INLINE int scale_lane_place(int lane) { return lane % MATRIX_SIDE * STEP_SCALES; }
#else
// A's rows and B's, swizzled, and then their scales, each of which a copy has widened to a word.
enum {
    ROW_SCALE_BYTES = STEP_SCALES * (int)sizeof(uint32_t),
    B_PLACE = TILE_M * A_PIECES * PIECE_BYTES,
    SCALES_PLACE = B_PLACE + TILE_N * B_LDS_PIECES * PIECE_BYTES,
    STAGE_BYTES = SCALES_PLACE + (A_SCALES_IN_LDS * TILE_M + B_SCALES_IN_LDS * TILE_N) * ROW_SCALE_BYTES,
    FEED_BYTES = STAGES * STAGE_BYTES,
    LEAST_SUBTILE_ROWS = GREATER(STRIP_ROWS, 64),
};

// Only gfx950 has rows of four pieces.
INLINE int piece_swizzle(int pieces, int row) {
    return pieces == STEP_PIECES ? row_swizzle(row) : row / 8 % 2 * 2;
}

INLINE int lane_place(Side side, int row, int piece) {
    return (row * lds_pieces(side) + (piece ^ piece_swizzle(lds_pieces(side), row))) * PIECE_BYTES;
}
INLINE int row_place(Side side, int row) {
    return (int)side * B_PLACE + row * lds_pieces(side) * PIECE_BYTES;
}
INLINE int scale_row_place(Side side, int row) {
    return SCALES_PLACE + ((int)side * TILE_M + row) * ROW_SCALE_BYTES;
}
INLINE int scale_lane_place(int lane) {
    return lane % MATRIX_SIDE * ROW_SCALE_BYTES + lane / MATRIX_SIDE * (int)sizeof(uint32_t);
}
#endif

typedef union {
    Piece feed[FEED_BYTES / PIECE_BYTES];
    uint32_t acc[GREATER(FEED_BYTES / 4, LEAST_SUBTILE_ROWS *TILE_N)]; // the bits of floats on their way out
} Lds;

INLINE char *stage_at(Lds *lds, int stage) { return (char *)lds->feed + (uint32_t)(stage * STAGE_BYTES); }
