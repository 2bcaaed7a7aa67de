// A decode workgroup's part of the problem, and the activations' way through LDS, where they are 16 bits wide
// whatever they were in memory. The constants in capitals are a row of stream_variants.def.
#pragma once

#include "scaled/offsets.h"

#ifndef TYPE
#define TYPE BF16
#endif

enum {
    THREADS = WAVES * WAVE_SIZE,
    TOKENS = STREAM_TOKENS,
    B_BITS = FORMAT_BITS(B_FORMAT),
    GROWTH = 16 / B_BITS,
    PIECE_K = PIECE_ELEMENTS * GROWTH,
    // A thread stages blocks of 32 of K, of one token.
    CHUNK_BLOCKS = CHUNK / MX_BLOCK,
    BLOCKS_AT_ONCE = THREADS / TOKENS,
    THREAD_BLOCKS = (CHUNK_BLOCKS + BLOCKS_AT_ONCE - 1) / BLOCKS_AT_ONCE,
    BLOCK_PIECES = MX_BLOCK / PIECE_ELEMENTS,
};

static_assert(CHUNK % SCALE_BLOCK == 0 && SCALE_BLOCK % ROWS == 0, "chunks and rows must keep to blocks of scales");

typedef ScaledArgs StreamArgs;

typedef struct {
    Tile tile;
    int wave;
    int whole_k; // where whole pieces end; the epilogue takes the elements that are left
} Part;

INLINE Part part_of_group(const ScaledArgs *args) {
    const int tokens = splits_tokens(args->a.format, B_FORMAT) ? TOKENS / 2 : TOKENS;
    const int down = (args->tile.rows + tokens - 1) / tokens;
    const Tile tile = tile_at(&args->tile, group_x() % down * tokens, tokens, group_x() / down * ROWS, ROWS);
    const Part part = {tile, wave_id(), tile.end_k / PIECE_K * PIECE_K};
    return part;
}

// The operands from the workgroup's corner, and a range of K. With no rows, loading it does nothing.
typedef struct {
    Factor a, b;
    int rows;
    int first_k, k;
} Span;

// K is walked from its end, so that the one chunk that may be partial comes first.
typedef struct {
    Span x, weights;
    int left; // chunks before this one
} Chunk;

INLINE Chunk last_chunk(const ScaledArgs *args, Part part) {
    const Tile tile = part.tile;
    const int left = part.whole_k > tile.first_k ? (part.whole_k - tile.first_k - 1) / CHUNK : 0;
    const int first_k = tile.first_k + left * CHUNK;
    Span x = {args->a, args->b, tile.rows, first_k, part.whole_k - first_k};
    x.a.codes = from_row(x.a.codes, tile.first_row);
    x.a.scales = from_row(x.a.scales, tile.first_row);
    x.b.codes = from_row(x.b.codes, tile.first_column);
    x.b.scales = from_row(x.b.scales, tile.first_column >> x.b.scale_rows_log2);
    Chunk chunk = {x, x, left};
    chunk.weights.rows = tile.columns;
    return chunk;
}

INLINE Span span_before(Span span, bool exists) {
    span.first_k -= exists ? CHUNK : 0;
    span.k = CHUNK;
    if (!exists) span.rows = 0;
    return span;
}

INLINE Chunk chunk_before(Chunk chunk) {
    const Chunk before = {span_before(chunk.x, chunk.left), span_before(chunk.weights, chunk.left), chunk.left - 1};
    return before;
}

// Where a kernel may start before the previous one ends, it spends the wait on bringing weights into the L2.
INLINE void await_inputs(const ScaledArgs *args, Part part) {
    const int pieces = lesser(CHUNK, part.whole_k - part.tile.first_k) / PIECE_K;
    const bool is_plain = args->b.codes.run_stride == PIECE_BYTES;
    const int row = is_plain ? thread_id() : thread_id() * BAND_ROWS;
    if (group_x() < args->early_groups && row < part.tile.columns && pieces)
        prefetch_pieces(code_at(&args->b, part.tile.first_column + row, part.whole_k - pieces * PIECE_K), is_plain ? pieces : pieces * BAND_ROWS);
    await_previous_kernel();
}

typedef struct {
    Piece codes[THREAD_BLOCKS][BLOCK_PIECES];
    uint32_t scale[THREAD_BLOCKS];
    RawScale b_scale[THREAD_BLOCKS];
} Activations;

INLINE int own_place(void) { return thread_id() % TOKENS; }
INLINE int own_block(int i) { return i * BLOCKS_AT_ONCE + thread_id() / TOKENS; }

INLINE void fetch_activations(Activations *fetched, Span x) {
    const int bits = B_BITS == 16 ? 16 : FORMAT_BITS(x.a.format), block_pieces = bits / 4, piece_k = 128 / bits;
    const int token = splits_tokens(x.a.format, B_FORMAT) ? own_place() % (TOKENS / 2) : own_place();
    const Buffer codes = buffer_at(piece_base(&x.a.codes, x.first_k / MX_BLOCK * block_pieces));
    UNROLL
    for (int i = 0; i < THREAD_BLOCKS; i++) {
        const int block = own_block(i), k = block * MX_BLOCK;
        const bool exists = token < x.rows && k < x.k;
        UNROLL
        for (int j = 0; j < BLOCK_PIECES; j++)
            buffer_load(&fetched->codes[i][j], codes, row_bytes(&x.a.codes, token) + (uint32_t)(block * block_pieces + j) * PIECE_BYTES, exists && j < block_pieces && k + j * piece_k < x.k);
        if (SCALING == UNSCALED) continue;
        const int scale_k = SCALING == MX_SCALED ? (int)MX_BLOCK : (int)SCALE_BLOCK;
        fetched->scale[i] = item_or_zero(scale_base(&x.a.scales, x.first_k / scale_k), exists && x.a.scaling != UNSCALED ? scale_offset(&x.a.scales, token, 0) + (uint32_t)(k / scale_k) * (uint32_t)x.a.scales.item_stride : BUFFER_REACH, SCALING == MX_SCALED ? 1 : 4);
        if (SCALING == BLOCK_SCALED)
            fetched->b_scale[i] = fetch_block_scale(&x.b, scale_base(&x.b.scales, x.first_k / scale_k), exists ? (uint32_t)(k / scale_k) * (uint32_t)x.b.scales.item_stride : BUFFER_REACH);
    }
    keep_order(); // loads return in order on AMD, and these are needed before the weights that follow
}

typedef union {
    struct {
        Piece x[CHUNK / PIECE_ELEMENTS * TOKENS];
        float factors[CHUNK / SCALE_BLOCK][TOKENS]; // the product of a token's block scale and the weight's
    } staged;
    float partial[K_WAVES][TOKENS][ROWS + 1]; // the odd pitch spreads tokens over the banks
    uint32_t votes[WAVES];
} Lds;

typedef struct {
    Lds *lds;
    const ScaledArgs *args;
    uint32_t marks;
} Staging;

// x lies in the order of the matrix steps, and each step's four columns of pieces lie token by token.
INLINE int staged_slot(int token, int step, int column) {
    return (step * MATRIX_STEP_PIECES + column) * TOKENS + (token ^ 2 * column);
}

// A lane's piece of weights grows into GROWTH, which go to as many steps. So x's pieces must go the same way.
INLINE int slot_of_piece(int token, int piece) {
    const int of_weights = piece / GROWTH;
    return staged_slot(token, of_weights / MATRIX_STEP_PIECES * GROWTH + piece % GROWTH, of_weights % MATRIX_STEP_PIECES);
}

INLINE Widened widen_block(const Factor *a, const Piece *codes, uint32_t scale, uint32_t *marks) {
    Widened block = {{codes[0], codes[1], codes[2], codes[3]}};
    if (B_BITS == 16 || a->format == AS_BF16) return block;
    if (SCALING == MX_SCALED && a->format == E2M1) return widen_piece(E2M1, 4, codes[0], true, scale, marks);
    if (a->format == AS_FP16) {
        UNROLL
        for (int j = 0; j < BLOCK_PIECES; j++) block.piece[j] = fp16_parts(codes[j], own_place() >= TOKENS / 2);
        return block;
    }
    const Widened low = widen_piece(a->format, 8, codes[0], SCALING == MX_SCALED, scale, marks);
    const Widened high = widen_piece(a->format, 8, codes[1], SCALING == MX_SCALED, scale, marks);
    const Widened both = {{low.piece[0], low.piece[1], high.piece[0], high.piece[1]}};
    return both;
}

// One stage of LDS is enough: the next chunk waits in registers, and weights stay in flight at the barriers.
INLINE void stage_activations(Staging *staging, const Activations *fetched) {
    const Factor *a = &staging->args->a;
    Widened blocks[THREAD_BLOCKS];
    UNROLL
    for (int i = 0; i < THREAD_BLOCKS; i++) blocks[i] = widen_block(a, fetched->codes[i], fetched->scale[i], &staging->marks);
    lds_barrier(); // every wave has read the last chunk
    UNROLL
    for (int i = 0; i < THREAD_BLOCKS; i++) {
        const int block = own_block(i);
        if (BLOCKS_AT_ONCE > (int)CHUNK_BLOCKS && block >= CHUNK_BLOCKS) continue;
        UNROLL
        for (int j = 0; j < BLOCK_PIECES; j++)
            staging->lds->staged.x[slot_of_piece(own_place(), block * BLOCK_PIECES + j)] = blocks[i].piece[j];
        if (SCALING == BLOCK_SCALED && block % (SCALE_BLOCK / MX_BLOCK) == 0)
            staging->lds->staged.factors[block / (SCALE_BLOCK / MX_BLOCK)][own_place()] = float_scale(a, fetched->scale[i]) * block_scale_of(&staging->args->b, fetched->b_scale[i]);
    }
    lds_barrier(); // every wave has written this one
}
