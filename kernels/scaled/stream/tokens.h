// A step of the tokens, on its way through registers to LDS. There it is in the form that the products take,
// so it is converted once for the whole workgroup.
#pragma once

#include "formats/dequantize.h"
#include "formats/fp16_parts.h"
#include "scaled/stream/walk.h"
#include "tile/amd/recode.h"

enum {
    TOKEN_PIECE_K = IS_NATIVE ? 8 * PIECE_BYTES / A_BITS : PIECE_ELEMENTS,
    TOKEN_PIECES = STEP_K / TOKEN_PIECE_K, // in a row of LDS
    TOKEN_PITCH = TOKEN_PIECES + FRAGMENT_ROW_PAD,
    STAGED_PIECES = TILE_M * TOKEN_PIECES,
    TOKEN_LOADS = SHARE_OF(STAGED_PIECES),
    TAKES_QUANTIZED_TOKENS = SCALING == MX_SCALED || SCALING == BLOCK_SCALED,
    // After the tokens, as many zeros as a wave reads of one.
    ZEROS_PLACE = PLACES * TOKEN_PITCH,
    ZERO_PIECES = MASKS_TOKEN * WAVE_K / PIECE_ELEMENTS,
    // The four threads that have a block's pieces take turns to load such scales.
    QUAD = MX_BLOCK / PIECE_ELEMENTS,
    TOKEN_SCALE_LOADS = PRODUCT == DEQUANTIZED && SCALING == MX_SCALED ? (TOKEN_LOADS + QUAD - 1) / QUAD : 0,
};

static_assert(TOKEN_PIECES % 16 == 0, "the swizzle must stay within a row");
static_assert(STAGED_PIECES % WAVE_SIZE == 0, "a wave stages a piece in every lane, or in none");

// Each load is for one piece of LDS. Where tokens grow on their way, neighbouring threads load the same
// codes.
typedef struct {
    Operand a; // from the tile's corner
    int bits;
    uint32_t offset[TOKEN_LOADS], scale_offset[GREATER(TOKEN_SCALE_LOADS, 1)];
    Piece piece[TOKEN_LOADS];
    LoadedByte scale[GREATER(TOKEN_SCALE_LOADS, 1)];
} Tokens;

INLINE int own_place(int i) { return (int)((uint32_t)own_item(i) / TOKEN_PIECES); }
INLINE int own_k(int i) { return (int)((uint32_t)own_item(i) % TOKEN_PIECES) * TOKEN_PIECE_K; }
INLINE int own_scale_load(int i) { return QUAD * i + thread_id() % QUAD; }

INLINE int token_at(const Operand *a, int place) {
    return splits_tokens(a->format, B_FORMAT) && place < PLACES ? place % (PLACES / 2) : place;
}

INLINE int own_token(const TileArgs *args, int i) {
    return TILE_M == 1 ? own_place(i) : token_at(&args->a, own_place(i));
}

// Where sorted routes are gathered, that of each of the thread's loads. No branch or wait comes between
// these.
typedef struct {
    uint32_t of[TOKEN_LOADS];
} OwnRoutes;

INLINE OwnRoutes fetch_routes(const TileArgs *args, Tile tile) {
    const int32_t *order = args->groups.gathers ? args->groups.order : 0;
    OwnRoutes routes;
    UNROLL
    for (int i = 0; i < TOKEN_LOADS; i++) {
        const int token = own_token(args, i);
        routes.of[i] = item_or_zero(
            order, offset_if(order && token < tile.rows, (uint32_t)(tile.first_row + token) * sizeof *order),
            sizeof *order);
    }
    return routes;
}

INLINE Tokens tokens_of(const TileArgs *args, Tile tile, const Walk *walk, const OwnRoutes *routes) {
    Tokens tokens = {a_from_corner(args, tile),
                     CONVERTS_A ? format_bits(args->a.format) : (int)A_BITS,
                     {0},
                     {0},
                     {{0}},
                     {0}};
    const Operand *a = &tokens.a;
    const Groups *groups = &args->groups;
    UNROLL
    for (int i = 0; i < TOKEN_LOADS; i++) {
        const int token = own_token(args, i),
                  route = (int)routes->of[i] + (groups->order ? 0 : tile.first_row + token);
        const uint32_t row = (uint32_t)(groups->gathers ? route_of(&groups->routes, route).token : token),
                       piece = (uint32_t)in_memory(walk, own_k(i)) / PIECE_ELEMENTS * (uint32_t)tokens.bits /
                               PIECE_BYTES;
        // Tokens are never preshuffled.
        tokens.offset[i] =
            offset_if(token < tile.rows, row * (uint32_t)a->codes.row_stride + piece * PIECE_BYTES);
    }
    UNROLL
    for (int i = 0; i < TOKEN_SCALE_LOADS; i++) {
        const int place = own_place(own_scale_load(i)); // tokens that have scales are not gathered
        tokens.scale_offset[i] =
            offset_if(a->scaling == MX_SCALED && place < tile.rows,
                      scale_offset(&a->scales, place, own_k(own_scale_load(i)) / MX_BLOCK));
    }
    return tokens;
}

INLINE void fetch_tokens(Tokens *tokens, Step step) {
    const int span = (int)((uint32_t)step.k / SCALE_BLOCK);
    const Buffer codes = buffer_at(PRODUCT == PLAIN ? plain_step_base(&tokens->a.codes, step, 0)
                                                    : piece_base(&tokens->a.codes, span * tokens->bits));
    UNROLL
    for (int i = 0; i < TOKEN_SCALE_LOADS; i++)
        tokens->scale[i] =
            (LoadedByte)item_or_zero(scale_base(&tokens->a.scales, span * SCALE_RUN),
                                     tokens->scale_offset[i] | mask_in(step, own_k(own_scale_load(i))), 1);
    UNROLL
    for (int i = 0; i < TOKEN_LOADS; i++) {
        const uint32_t offset = (tokens->offset[i] + (uint32_t)wrapped_pieces(step, own_k(i)) * PIECE_BYTES) |
                                mask_in(step, own_k(i));
        buffer_load_masked(&tokens->piece[i], codes, offset);
    }
}

// A lane's piece of weights meets GROWTH neighbouring pieces of a token, one in each product. In LDS each
// product's four lie together, as a fragment's do. The XOR spreads the writes over the banks.
INLINE int product_place(int product) { return product * MATRIX_STEP_PIECES ^ (product % GROWTH & 2); }

INLINE int place_of_piece(uint32_t piece) {
    enum { SLICE = GROWTH * MATRIX_STEP_PIECES };
    const int in_order = (int)(piece % MATRIX_STEP_PIECES); // trade_codes() leaves 8-bit columns 0, 2, 1, 3
    if (TRADES_CODES)
        return product_place((int)(piece / MATRIX_STEP_PIECES)) ^
               (B_BITS == 4 ? in_order : in_order / 2 + in_order % 2 * 2);
    return product_place((int)(piece / SLICE * GROWTH + piece % GROWTH)) ^ (int)(piece % SLICE / GROWTH);
}

// CDNA reads two columns of a fragment at once. Eight rows that repeat must leave the other its banks.
INLINE int token_slot(int row, int place) {
    return row * TOKEN_PITCH + fragment_swizzle(TILE_M == 8 && WAVE_SIZE == 64 ? 2 * row : row, place);
}

INLINE void write_token_part(Piece *stage, int i, int part, Piece piece) {
    if (has_item(i, STAGED_PIECES))
        stage[token_slot(own_place(i) + part, place_of_piece((uint32_t)own_item(i) % TOKEN_PIECES))] =
            PRODUCT == DEQUANTIZED ? in_streamed_order(B_CODEC, piece) : piece;
}

INLINE void write_token_piece(Piece *stage, int i, Piece piece) { write_token_part(stage, i, 0, piece); }

// A lone token is loaded once for both its places. Others' second place is left to another load.
INLINE void write_parts(const Tokens *tokens, Piece *stage) {
    UNROLL
    for (int i = 0; i < TOKEN_LOADS; i++) {
        const Piece halves = tokens->piece[i];
        write_token_piece(
            stage, i, TILE_M == 1 ? high_fp16_parts(halves) : fp16_parts(halves, own_place(i) >= PLACES / 2));
        if (TILE_M == 1) write_token_part(stage, i, 1, fp16_parts(halves, true));
    }
}

// The thread's eight codes, at the start of a piece.
INLINE Piece own_codes(Piece loaded, Codec codec) {
    const bool is_high = thread_id() & (codec == FP4 ? 2 : 1);
    const uint32_t first = is_high ? loaded.z : loaded.x, second = is_high ? loaded.w : loaded.y;
    const Piece codes = {codec == FP4 && thread_id() % 2 ? second : first, codec == FP4 ? 0 : second, 0, 0};
    return codes;
}

INLINE void write_dequantized(Branch branch, Codec codec, const Tokens *tokens, Piece *stage,
                              uint32_t *flags) {
    UNROLL
    for (int i = 0; i < TOKEN_LOADS; i++) {
        const uint32_t scale = TOKEN_SCALE_LOADS ? from_lane(tokens->scale[i / QUAD],
                                                             (uint32_t)(lane_id() / QUAD * QUAD + i % QUAD))
                                                 : 0;
        const Codes codes = {own_codes(tokens->piece[i], codec),
                             branch.format,
                             branch.is_known,
                             SCALING == MX_SCALED,
                             scale,
                             BF16};
        write_token_piece(stage, i, dequantize(codec, codes, flags).piece[0]);
    }
}

// The newest comes first, so that one wait serves them all, and every branch after it.
INLINE void await_tokens(Tokens *tokens) {
    UNROLL
    for (int i = TOKEN_LOADS - 1; i >= 0; i--) HOLD(tokens->piece[i]);
}

INLINE void write_tokens(Tokens *tokens, Piece *stage, uint32_t *flags) {
    const Format format = tokens->a.format;
    await_tokens(tokens);
    if (is_recoded(&tokens->a)) {
        mark_path(TOKENS_PATH, 1U << E4M3);
        UNROLL
        for (int i = 0; i < TOKEN_LOADS; i++) tokens->piece[i] = recoded(tokens->piece[i], flags);
    }
    if (!CONVERTS_A || format == AS_BF16) {
        if (CONVERTS_A) mark_path(TOKENS_PATH, 1U << AS_BF16);
        UNROLL
        for (int i = 0; i < TOKEN_LOADS; i++) write_token_piece(stage, i, tokens->piece[i]);
    } else if (format == AS_FP16 || !TAKES_QUANTIZED_TOKENS) {
        mark_path(TOKENS_PATH, 1U << AS_FP16);
        write_parts(tokens, stage);
    } else if (SCALING == MX_SCALED && format == E2M1) {
        write_dequantized(own_branch(TOKENS_PATH, E2M1), FP4, tokens, stage, flags);
    } else {
        IN_BRANCH(TOKENS_PATH, FP8, format, write_dequantized, FP8, tokens, stage, flags);
    }
}

// A strip of tokens for one of the wave's products. The first term of each address is the same in every
// strip, and in every fourth product.
INLINE Piece token_piece(const Piece *stage, int wave, int row, int strip, int product, int column) {
    const int first = k_team(wave) * (TOKEN_PIECES / WAVES_K), place = product_place(product);
    return stage[token_slot(row, first + (place % 16 ^ column)) + place / 16 * 16 +
                 strip * MATRIX_SIDE * TOKEN_PITCH];
}

INLINE void write_zeros(Piece *stage) {
    static_assert((int)ZERO_PIECES <= THREADS, "a thread for each piece");
    const Piece zeros = {0, 0, 0, 0};
    if (thread_id() < ZERO_PIECES) stage[ZEROS_PLACE + thread_id()] = zeros;
}

// The zeros that it reads are in other banks than the token.
INLINE Piece masked_piece(const Piece *stage, int wave, bool has_two_parts, int product) {
    const int place = product_place(product), column = fragment_column(lane_id(), 0);
    const int row =
        fragment_row(lane_id(), 0) - 4 * column - (SCALING == NV_SCALED ? product % GROWTH / 2 * 2 : 0);
    const int of_token = token_slot(row, k_team(wave) * (TOKEN_PIECES / WAVES_K) + (place % 16 ^ column));
    return stage[((uint32_t)row <= has_two_parts ? of_token : ZEROS_PLACE + (place % 16 ^ 4)) +
                 place / 16 * 16];
}

// Fewer places than a strip has rows are repeated down it. A lone token has two only if it has two parts.
INLINE Slices read_tokens(const Piece *stage, int wave, bool has_two_parts, int strip, int product) {
    const int row_mask = TILE_M > 1 ? LESSER(TILE_M, (int)MATRIX_SIDE) - 1 : has_two_parts;
    if (LANES_HOLD_ROWS) {
        Slices whole;
        UNROLL
        for (int i = 0; i < FRAGMENT_SLICE_PIECES; i++)
            whole.piece[i] =
                token_piece(stage, wave, fragment_row(lane_id(), 0) & row_mask, strip, product, i);
        return whole;
    }
    Fragment fragment;
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES; i++)
        fragment.piece[i] = MASKS_TOKEN ? masked_piece(stage, wave, has_two_parts, product)
                                        : token_piece(stage, wave, fragment_row(lane_id(), i) & row_mask,
                                                      strip, product, fragment_column(lane_id(), i));
    return slices_of(fragment);
}
