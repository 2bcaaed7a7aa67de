// A workgroup's LDS, which holds STAGES steps of K, and later the accumulators on their way out.
#pragma once

#include "tile/geometry.h"

// Each layout defines STAGE_BYTES, FEED_BYTES, LEAST_SUBTILE_ROWS, and places in bytes from a stage's start:
//
//   row_place(side, row)                  of a row that is the first of 16
//   lane_place(side, row, piece)          added to that, of a piece of one of those 16
//   read_place(side, row, piece, is_preshuffled)
//                                         the same, for an operand that may have kept its preshuffled order
//   scale_row_place(side, row), scale_lane_place(lane)
//                                         likewise for the MX scales that a lane gives its instruction
#if FEEDS_BY_TDM
#include "tile/amd/stage_padded.h"
#else
#include "tile/amd/stage_swizzled.h"
#endif

enum { LDS_BYTES = GREATER(FEED_BYTES, LEAST_SUBTILE_ROWS * TILE_N * sizeof(float)) };

typedef union {
    Piece feed[LDS_BYTES / PIECE_BYTES];
    uint32_t acc[LDS_BYTES / sizeof(uint32_t)]; // the bits of floats
} Lds;

// A stage goes by its first byte in LDS, which spares a loop a multiplication.
INLINE int nth_stage(int index) { return index * STAGE_BYTES; }
INLINE int to_next_stage(int stage) {
    return stage == nth_stage(STAGES - 1) ? -nth_stage(STAGES - 1) : (int)STAGE_BYTES;
}
INLINE int next_stage(int stage) { return STAGES == 1 ? 0 : stage + to_next_stage(stage); }
INLINE char *stage_at(Lds *lds, int stage) { return (char *)lds->feed + (uint32_t)stage; }
