// A thread's share of loading one step of an operand, A or B alike. The operand's layout is one of:
//
//   K_MAJOR      A row's elements are neighbours. A thread's ith load is the piece for slot
//                i * LOAD_THREADS + thread_id() of the operand's part of a stage.
//   TRANSPOSED   The rows are neighbours. A thread loads a block, which tile/transpose.h turns over.
//   GATHERED     As either of those, but the operation says where the loads are in each step.
#pragma once

#include "tile/steps.h"

enum {
    A_LOADS = TILE_M * A_PIECES / LOAD_THREADS,
    B_LOADS = B_DIRECT ? 0 : TILE_N * B_PIECES / LOAD_THREADS,
    MOST_LOADS = GREATER(A_LOADS, B_LOADS),
    B_LDS_PIECES = B_DIRECT                 ? 0
                   : PRODUCT == DEQUANTIZED ? (int)STEP_PIECES
                                            : (int)B_PIECES,
    // The MX scales that a matrix instruction takes.
    A_SCALES_IN_LDS = PRODUCT == NATIVE_MX && !SCALES_DIRECT,
    B_SCALES_IN_LDS = A_SCALES_IN_LDS && !B_DIRECT,
    MX_PRODUCTS = (PRODUCT == NATIVE_MX) * STEP_SCALES / SCALE_RUN, // for each block, in a step
};

static_assert(TILE_M * A_PIECES % LOAD_THREADS == 0 && TILE_N * B_PIECES % LOAD_THREADS == 0,
              "threads must share loads evenly");

// Of each of a thread's loads. One with the bit BUFFER_REACH stands for zeros, which masks edges and padding.
typedef struct {
    uint32_t of[MOST_LOADS];
} Offsets;

typedef struct {
    const char *base;
    Offsets offsets;
} Source;

// Constants of a side.
INLINE bool is_transposed(Side side) { return (side == OF_A ? A_LAYOUT : B_LAYOUT) & TRANSPOSED; }
INLINE bool is_gathered(Side side) { return (side == OF_A ? A_LAYOUT : B_LAYOUT) & GATHERED; }
INLINE int side_rows(Side side) { return side == OF_A ? TILE_M : TILE_N; }
INLINE int load_count(Side side) { return side == OF_A ? (int)A_LOADS : (int)B_LOADS; }
INLINE int memory_pieces(Side side) { return side == OF_A ? (int)A_PIECES : (int)B_PIECES; }
INLINE int lds_pieces(Side side) { return side == OF_A ? (int)A_PIECES : (int)B_LDS_PIECES; }
INLINE int piece_k(Side side) { return STEP_K / memory_pieces(side); }

// What a piece's place in its row of LDS is XORed with. Only CDNA has rows of four pieces: fp4 on gfx950's 64
// banks, and half steps on its predecessors' 32.
INLINE int piece_swizzle(Side side, int row) {
    if (lds_pieces(side) > STEP_PIECES) return row % (2 * STEP_PIECES);
    return lds_pieces(side) == STEP_PIECES ? row_swizzle(row) : row / (IS_NATIVE ? 8 : 2) % 2 * 2;
}

// Four lanes take four pieces of the same transposed rows, so that a wave's loads cover whole cache lines and
// its writes to LDS all banks.
enum { NEAR_PIECES = 4 };

// The row of the tile that a thread's ith load is for; or the first of the run that all its loads are for.
INLINE int loaded_row(Side side, int i) {
    if (is_transposed(side))
        return thread_id() / NEAR_PIECES % (side_rows(side) / TRANSPOSED_RUN) * TRANSPOSED_RUN;
    // The two forms are equal. Each leaves its own kernels fewer registers than the other would.
    const int pieces = memory_pieces(side);
    return IS_SCALED ? (i * LOAD_THREADS + thread_id()) / pieces
                     : i * (LOAD_THREADS / pieces) + thread_id() / pieces;
}

// The piece of that row. A copy straight to LDS can only write a wave's pieces side by side, so the swizzle
// is applied to the piece that a thread reads.
INLINE int loaded_piece(Side side) {
    if (is_transposed(side))
        return thread_id() / (side_rows(side) / TRANSPOSED_RUN * NEAR_PIECES) * NEAR_PIECES +
               thread_id() % NEAR_PIECES;
    const int pieces = memory_pieces(side);
    const int place =
        thread_id() % pieces ^ (pieces == lds_pieces(side) ? piece_swizzle(side, loaded_row(side, 0)) : 0);
    // Where a step has two MX products, they take its blocks in turn, so that a lane's two scales are
    // neighbours.
    const int run = GREATER(pieces / STEP_PIECES, 1), block = place / run;
    return MX_PRODUCTS == 2 ? (block % 4 * 2 + block / 4) * run + place % run : place;
}

// From a row's start to a thread's ith load of it. A transposed load takes two neighbouring k.
INLINE uint32_t offset_in_row(const ItemView *codes, Side side, int i) {
    if (!is_transposed(side)) return piece_offset(codes, 0, loaded_piece(side));
    return (uint32_t)(loaded_piece(side) * PIECE_ELEMENTS + 2 * i) * (uint32_t)codes->item_stride;
}

// They are the same in every step, which only moves the base. Rows past the edge are masked: loading the last
// row in their place would queue them all on one line of the L2.
INLINE Offsets offsets_of(const Steps *steps, Side side) {
    const ItemView *codes = &operand_of(steps, side)->codes;
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < load_count(side) && !is_gathered(side); i++) {
        const TileRow at = row_at(steps, side, loaded_row(side, i));
        offsets.of[i] = offset_if(at.exists, row_bytes(codes, at.row) + offset_in_row(codes, side, i));
    }
    return offsets;
}

INLINE const char *step_base(const Steps *steps, Side side, int step) {
    const ItemView *codes = &operand_of(steps, side)->codes;
    if (is_transposed(side))
        return codes->data + (uint64_t)(uint32_t)step * (STEP_K * (uint32_t)codes->item_stride);
    return piece_base(codes, step * memory_pieces(side));
}

#if (A_LAYOUT | B_LAYOUT) & GATHERED
// The operation defines this, and the Gather that it finds in `steps`.
INLINE Source gathered_source(const Steps *steps, Side side, int step);
#endif

INLINE Source source_at(const Steps *steps, Side side, const Offsets *offsets, int step) {
#if (A_LAYOUT | B_LAYOUT) & GATHERED
    if (is_gathered(side)) return gathered_source(steps, side, step);
#endif
    const Source source = {step_base(steps, side, step), *offsets};
    return source;
}

// For the offsets of what starts at `k`, in a step that has `step_k` elements.
INLINE uint32_t mask_past(int k, int step_k) { return k < step_k ? 0 : BUFFER_REACH; }

// Whether K may end inside a piece, where a 16-byte load would read past the row. Other operands end at a
// whole piece, or are padded with zeros.
INLINE bool may_be_cut(Side side) {
    return CUTS_PIECES || (side == OF_B && PRODUCT == DEQUANTIZED && (B_BITS == 8 || !PIECE_SCALES));
}

// For a thread's offsets in the remainder. It masks a piece that is cut, too.
INLINE uint32_t remainder_mask(const Steps *steps, Side side) {
    return mask_past(loaded_piece(side) * piece_k(side) + (may_be_cut(side) ? piece_k(side) - 1 : 0),
                     steps->remainder_k);
}

// The elements in the thread's pieces of the remainder if K's end cuts them, and else zero.
INLINE int cut_length(const Steps *steps, Side side) {
    const int left = steps->remainder_k - loaded_piece(side) * piece_k(side);
    return may_be_cut(side) && left > 0 && left < piece_k(side) ? left : 0;
}

INLINE Piece load_cut_piece(const Steps *steps, Side side, uint32_t offset) {
    const char *first = step_base(steps, side, remainder_step(steps)) + offset;
    return piece_k(side) == PIECE_ELEMENTS ? gather_piece((const uint16_t *)first, 1, cut_length(steps, side))
                                           : gather_bytes(first, cut_length(steps, side) * B_BITS / 8);
}
