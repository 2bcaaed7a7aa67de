// What lanes.c and matrix.c share: a workgroup's part of the problem, the activations' way through LDS, and
// the last step of each output. The constants in capitals are a row of variants.def.
#pragma once

#include "common/activation.h"
#include "wvsplitk/args.h"
#include "wvsplitk/window.h"

enum {
    THREADS = WAVES * WAVE_SIZE,
    CHUNK_PIECES = CHUNK / PIECE_ELEMENTS,
    STAGED_PIECES = TOKENS * CHUNK_PIECES,
    THREAD_PIECES = (STAGED_PIECES + THREADS - 1) / THREADS,
};

static_assert((THREADS & (THREADS - 1)) == 0 && (STAGED_PIECES & (STAGED_PIECES - 1)) == 0,
              "threads must tile a chunk of x evenly");

typedef struct {
    int wave; // read once, as the compiler will not hoist wave_id() out of a loop
    int first_token, tokens, first_row, rows;
    int64_t pieces; // whole ones in a row; store_output() takes the elements that are left
} Part;

INLINE Part part_of_group(const WvsplitkArgs *args) {
    const int first_token = group_x() * TOKENS, first_row = group_y() * args->group_rows;
    const Part part = {wave_id(),
                       first_token,
                       at_most(args->tokens - first_token, TOKENS),
                       first_row,
                       at_most(args->rows - first_row, args->group_rows),
                       (int64_t)((uint64_t)args->k / PIECE_ELEMENTS)};
    return part;
}

// K is walked from its end, so that the one chunk that may be partial comes first. The main loop then meets
// only whole chunks, and masks nothing but rows.
typedef struct {
    Window x, weights;
    int64_t left; // chunks before this one
} Chunk;

INLINE Chunk last_chunk(const WvsplitkArgs *args, Part part) {
    const int64_t left = part.pieces ? (int64_t)((uint64_t)(part.pieces - 1) / CHUNK_PIECES) : 0;
    const int64_t start = left * CHUNK_PIECES;
    const int pieces = (int)(part.pieces - start);
    const Chunk chunk = {window_moved(window_on(args->x, part.first_token, part.tokens), start, pieces),
                         window_moved(window_on(args->weight, part.first_row, part.rows), start, pieces),
                         left};
    return chunk;
}

// Before the start of K it has no rows, and loading it does nothing. Peeling the loop's last trip instead
// makes the compiler copy each register that a load is filling, and wait for the load to do so.
INLINE Chunk chunk_before(Chunk chunk) {
    Chunk before = {window_moved(chunk.x, -CHUNK_PIECES, UNBOUNDED),
                    window_moved(chunk.weights, -CHUNK_PIECES, UNBOUNDED), chunk.left - 1};
    if (!chunk.left) before.x.rows = before.weights.rows = 0;
    return before;
}

// Where a kernel may start before the previous one ends, it spends the wait on bringing weights into the L2.
// The first workgroups also bring a token each, in case that kernel is not the one that writes them.
INLINE void await_inputs(const WvsplitkArgs *args, Part part) {
    enum { EARLY_X_PIECES = 2048 };
    if (!STRIDED && group_y() < args->early_workgroups && lane_id() == 0) {
        const Window rows = window_on(args->weight, part.first_row, part.rows);
        const Window ends = window_moved(rows, part.pieces - args->early_pieces, UNBOUNDED);
        NO_UNROLL
        for (int row = part.wave; row < part.rows; row += WAVES)
            prefetch_pieces(window_from(ends, row, 0).corner, args->early_pieces);
        const int x_pieces = at_most(part.pieces, EARLY_X_PIECES);
        if (part.wave == 0 && group_y() < part.tokens)
            prefetch_pieces(window_moved(window_on(args->x, group_y(), 1), part.pieces - x_pieces, 0).corner,
                            x_pieces);
    }
    await_previous_kernel();
}

// A thread's share of a chunk of x, on its way to LDS.
typedef struct {
    Piece piece[THREAD_PIECES];
} Activations;

INLINE void fetch_activations(Activations *fetched, Window x) {
    UNROLL
    for (int i = 0; i < THREAD_PIECES; i++) {
        const Window rest = window_from(x, i * THREADS / CHUNK_PIECES, i * THREADS % CHUNK_PIECES);
        window_load(&fetched->piece[i], rest, thread_id() / CHUNK_PIECES, thread_id() % CHUNK_PIECES);
    }
    keep_order(); // loads return in order on AMD, and these are needed before the weights that follow
}

// Adds K's last partial piece, which a 16-byte load would overrun, and applies the epilogue; then rounds once
// and stores.
INLINE void store_output(const WvsplitkArgs *args, Part part, int token, int row, float sum) {
    if (token >= part.tokens || row >= part.rows) return;
    token += part.first_token;
    row += part.first_row;
    NO_UNROLL
    for (int64_t k = part.pieces * PIECE_ELEMENTS; k < args->k; k++)
        sum += load_element(TYPE, args->x, token, k) * load_element(TYPE, args->weight, row, k);
    if (args->bias.data) sum += load_element(args->bias_type, args->bias, token, row);
    if (args->residual.data) sum += load_element(args->residual_type, args->residual, token, row);
    apply_activation(args->activation, 1, &sum, 1);
    store_element(args->out_type, args->out, token, row, sum);
}
