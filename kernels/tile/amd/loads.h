// A thread's share of loading a step into LDS. Its ith load of an operand fills slot i * THREADS +
// thread_id(), and an offset with the bit BUFFER_REACH set stands for zeros.
#pragma once

enum {
    A_LOADS = TILE_M * A_PIECES / THREADS,
    B_LOADS = B_DIRECT ? 0 : TILE_N * B_PIECES / THREADS,
    MOST_LOADS = GREATER(A_LOADS, B_LOADS),
};

static_assert(TILE_M * A_PIECES % THREADS == 0 && TILE_N * B_PIECES % THREADS == 0,
              "threads must share loads evenly");

typedef struct {
    uint32_t of[MOST_LOADS];
} Offsets;

INLINE int memory_pieces(Side side) { return side == OF_A ? (int)A_PIECES : (int)B_PIECES; }
INLINE int piece_k(Side side) { return STEP_K / memory_pieces(side); }
INLINE int load_count(Side side) { return side == OF_A ? (int)A_LOADS : (int)B_LOADS; }
INLINE int loaded_row(Side side, int i) { return (i * THREADS + thread_id()) / memory_pieces(side); }

// A piece that goes to its slot as it is must be the one that the swizzle wants there.
INLINE int loaded_piece(Side side) {
    const int pieces = memory_pieces(side);
    return thread_id() % pieces ^
           (pieces == lds_pieces(side) ? piece_swizzle(pieces, loaded_row(side, 0)) : 0);
}

INLINE const Operand *operand_of(const Steps *steps, Side side) {
    return side == OF_A ? &steps->a : &steps->b;
}

INLINE Offsets piece_offsets(const Steps *steps, Side side) {
    Offsets offsets = {{0}};
    UNROLL
    for (int i = 0; i < load_count(side); i++) {
        const TileRow at = row_at(steps, side, loaded_row(side, i));
        offsets.of[i] =
            offset_if(at.exists, piece_offset(&operand_of(steps, side)->codes, at.row, loaded_piece(side)));
    }
    return offsets;
}

INLINE const char *step_base(const Steps *steps, Side side, int step) {
    return piece_base(&operand_of(steps, side)->codes, step * memory_pieces(side));
}

// For the offsets of what starts at `k` in a step that has `step_k` elements.
INLINE uint32_t mask_past(int k, int step_k) { return k < step_k ? 0 : BUFFER_REACH; }
