// What a decode wave loads. Waves share no part of K, so nothing is gained by LDS: tokens, like weights, go
// from memory straight into fragments. The constants in capitals are a row of decode_variants.def.
#pragma once

#include "scaled/args.h"
#include "tile/weight_scales.h"

enum {
    TOKENS = TILE_M,
    ROWS = TILE_N,
    MOST_WAVES = WAVES_N,
    ROW_TILES = ROWS / MATRIX_SIDE,
    GROWTH = 16 / B_BITS,
    PIECE_K = PIECE_ELEMENTS * GROWTH,
    // A step is one block of scales, and a slice of it is a fragment of weights as they are stored.
    STEP_K = SCALE_BLOCK,
    SLICE_K = MATRIX_STEP_PIECES * PIECE_K,
    SLICES = STEP_K / SLICE_K,
};

static_assert(TILE_M == DECODE_TOKENS, "the tokens are one side of a matrix step");
static_assert(SCALE_BLOCK % ROWS == 0 && ROWS % MATRIX_SIDE == 0,
              "rows must be whole preshuffle groups, in one block of scales");

// A lane's offsets from the start of a slice. Those with the bit BUFFER_REACH stand for zeros.
typedef struct {
    uint32_t codes[FRAGMENT_PIECES], scale[FRAGMENT_PIECES];
} Offsets;

// The operands from the workgroup's corner.
typedef struct {
    Operand a, b;
    int a_bits;
    Offsets of_tokens, of_tile[ROW_TILES];
    uint32_t of_block_scale[ACC_COLUMNS];
} Sources;

// A lane's piece of weights becomes GROWTH pieces, and so it loads up to as many of its token, from the
// same K.
typedef struct {
    Piece x[FRAGMENT_PIECES][GROWTH];
    Fragment weights[ROW_TILES];
    uint32_t x_scale[FRAGMENT_PIECES];
    uint32_t scale[ROW_TILES][FRAGMENT_PIECES];
} Slice;

typedef struct {
    uint32_t of_token[ACC_COLUMNS];
    WeightScales of_weights;
} BlockScales;

INLINE int token_at(const Operand *a, int place) {
    return splits_tokens(a->format, B_FORMAT) ? place % (TOKENS / 2) : place;
}
INLINE int lane_k(int i) { return fragment_column(lane_id(), i) * PIECE_K; }

INLINE uint32_t mx_scale_offset(const Operand *operand, int row, int i) {
    return operand->scaling == MX_SCALED ? scale_offset(&operand->scales, row, lane_k(i) / MX_BLOCK)
                                         : BUFFER_REACH;
}

INLINE Sources sources_of(const TileArgs *args, Tile tile) {
    Sources from = {a_from_corner(args, tile),
                    b_from_corner(args, tile),
                    B_BITS == 16 ? 16 : format_bits(args->a.format),
                    {{0}, {0}},
                    {{{0}, {0}}},
                    {0}};
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const TileRow token = row_of_a(args, tile, token_at(&from.a, fragment_row(lane_id(), i)));
        const uint32_t mask = token.exists ? 0 : BUFFER_REACH;
        from.of_tokens.codes[i] = opaque_offset(
            piece_offset(&from.a.codes, token.row, lane_k(i) * from.a_bits / (8 * PIECE_BYTES)) | mask);
        from.of_tokens.scale[i] = opaque_offset(mx_scale_offset(&from.a, token.row, i) | mask);
        UNROLL
        for (int r = 0; r < ROW_TILES; r++) {
            const int row = row_of_b(args, tile, r * MATRIX_SIDE + fragment_row(lane_id(), i), ROWS / 2).row;
            from.of_tile[r].codes[i] =
                opaque_offset(piece_offset(&from.b.codes, row, fragment_column(lane_id(), i)));
            from.of_tile[r].scale[i] = opaque_offset(scale_offset(&from.b.scales, row, lane_k(i) / MX_BLOCK));
        }
    }
    UNROLL
    for (int i = 0; i < ACC_COLUMNS; i++) {
        const int token = token_at(&from.a, acc_column(lane_id(), 2 * i));
        from.of_block_scale[i] =
            offset_if(from.a.scaling == BLOCK_SCALED && token < tile.rows, row_bytes(&from.a.scales, token));
    }
    return from;
}

// Of K, from the start of a slice. What lies past it is zeroed or left as it was.
typedef struct {
    int k, length;
} Range;

INLINE void fetch_tokens(Slice *slice, const Sources *from, Range range) {
    const Buffer x =
        buffer_at(piece_base(&from->a.codes, (int)((uint32_t)range.k / MX_BLOCK) * (from->a_bits / 4)));
    keep_order();
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const uint32_t mask = lane_k(i) < range.length ? 0 : BUFFER_REACH,
                       offset = from->of_tokens.codes[i] | mask;
        UNROLL
        for (int j = 0; j < GROWTH; j++)
            buffer_load(&slice->x[i][j], x, offset + j * PIECE_BYTES,
                        offset < BUFFER_REACH && (!j || j * B_BITS < from->a_bits));
        if (SCALING == MX_SCALED)
            slice->x_scale[i] = item_or_zero(scale_base(&from->a.scales, (int)((uint32_t)range.k / MX_BLOCK)),
                                             from->of_tokens.scale[i] | mask, 1);
    }
    keep_order();
}

INLINE void fetch_tile(Slice *slice, const Sources *from, int r, Range range) {
    const Buffer codes = buffer_at(piece_base(&from->b.codes, (int)((uint32_t)range.k / PIECE_K)));
    const Buffer scales = buffer_at(scale_base(&from->b.scales, (int)((uint32_t)range.k / MX_BLOCK)));
    keep_order();
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++) {
        const bool exists = lane_k(i) < range.length;
        buffer_stream(&slice->weights[r].piece[i], codes, from->of_tile[r].codes[i], exists);
        if (SCALING == MX_SCALED) load_byte(&slice->scale[r][i], scales, from->of_tile[r].scale[i], exists);
    }
    keep_order();
}

INLINE void fetch_block_scales(BlockScales *scales, const Sources *from, int step) {
    UNROLL
    for (int i = 0; i < ACC_COLUMNS; i++)
        scales->of_token[i] =
            item_or_zero(block_scale_base(&from->a.scales, step), from->of_block_scale[i], sizeof(float));
    fetch_weight_scales(&scales->of_weights, 2, block_scale_base(&from->b.scales, step));
    keep_order();
}

// Brings into the L2 what the workgroup's waves will load in one trip, which ends at `end_k`.
INLINE void prefetch_trip(const Sources *from, Tile tile, int end_k, int waves) {
    const int pieces = lesser(waves * STEP_K, end_k - tile.first_k) / PIECE_K,
              share = lane_id() * waves + wave_id();
    const int run_rows = from->b.codes.run_stride == PIECE_BYTES ? 1 : SHUFFLE_ROWS, row = share * run_rows;
    if (row < tile.columns && pieces > 0)
        prefetch_pieces(piece_base(&from->b.codes, end_k / PIECE_K - pieces) + row_bytes(&from->b.codes, row),
                        pieces * run_rows);
}
