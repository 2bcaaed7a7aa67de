// How the producer dequantises a few MX tokens, which costs less than a pass before the kernel would.
#pragma once

#include "formats/dequantize.h"
#include "tile/sm90/pipeline.h"

INLINE bool producer_dequantizes(const Steps *steps) {
    return PRODUCER_CAN_DEQUANTIZE(TILE_M, TILE_N) && HAS_MX_SCALES && is_quantized(steps->a.format);
}

// Its fallback flags: a word for each of its waves, in a tile's last stage.
INLINE uint32_t *producer_flags(const Lds *lds, int stage) {
    return lds->pipeline->scales[stage] + STAGE_SCALE_WORDS;
}

enum { RUN_K = 2 * PIECE_ELEMENTS, ROW_RUNS = 128 / RUN_K };

// A thread's run of one token in each strip and step, which becomes two pieces.
typedef struct {
    const char *codes, *scale; // in the next step to be loaded
    int k_left;                // from there on
    int rows_left;             // from its first on
    int slot;                  // of the first piece; the second is its neighbour
    bool is_second;            // of its block
    uint32_t flags;
} TokenWalk;

typedef struct {
    Piece codes;
    uint32_t scale;
} TokenRun;

INLINE TokenWalk token_walk_of(const Steps *steps, int thread) {
    const int row = thread / ROW_RUNS, piece = thread % ROW_RUNS * 2,
              k = steps->tile.first_k + piece * PIECE_ELEMENTS;
    const TokenWalk walk = {
        piece_base(&steps->a.codes, k >> (steps->a.format == E2M1 ? 5 : 4)) + row_bytes(&steps->a.codes, row),
        scale_base(&steps->a.scales, k / MX_BLOCK) + row_bytes(&steps->a.scales, row),
        steps->tile.end_k - k,
        steps->tile.rows - row,
        piece / STEP_PIECES * PANEL_PIECES + row * STEP_PIECES + (piece % STEP_PIECES ^ row_swizzle(row)),
        thread % 2 != 0,
        0};
    return walk;
}

// Past the end of K they stay as they were, and meet weights of zero.
INLINE void fetch_runs(TokenRun *runs, const Steps *steps, TokenWalk *walk) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++) {
        const int row = strip * MATRIX_SIDE;
        const bool exists = walk->k_left > 0 && row < walk->rows_left;
        buffer_load(&runs[strip].codes, buffer_at(walk->codes), row_bytes(&steps->a.codes, row), exists);
        load_byte(&runs[strip].scale, buffer_at(walk->scale), row_bytes(&steps->a.scales, row), exists);
    }
    walk->codes += steps->a.format == E2M1 ? STEP_K / 2 : STEP_K;
    walk->scale += (uint32_t)steps->a.scales.run_stride;
    walk->k_left -= STEP_K;
}

INLINE void write_run(const Steps *steps, TokenWalk *walk, bool is_e4m3, TokenRun run, Piece *stage) {
    const Piece half = {walk->is_second ? run.codes.z : run.codes.x,
                        walk->is_second ? run.codes.w : run.codes.y, 0, 0};
    const Codes fp4 = {half, E2M1, false, true, run.scale},
                fp8 = {run.codes, is_e4m3 ? E4M3 : steps->a.format, is_e4m3, true, run.scale, BF16};
    const Dequantized wide = !is_e4m3 && steps->a.format == E2M1 ? fp4_dequantize(fp4, &walk->flags)
                                                                 : fp8_dequantize(fp8, &walk->flags);
    stage[walk->slot] = wide.piece[0];
    stage[walk->slot ^ 1] = wide.piece[1];
}

// `is_e4m3` is a constant.
INLINE void write_runs(const Steps *steps, TokenWalk *walk, bool is_e4m3, const TokenRun *runs,
                       Piece *stage) {
    UNROLL
    for (int strip = 0; strip < STRIPS; strip++)
        if (!strip || strip * MATRIX_SIDE < steps->tile.rows)
            write_run(steps, walk, is_e4m3, runs[strip], stage + strip * MATRIX_SIDE * STEP_PIECES);
}
