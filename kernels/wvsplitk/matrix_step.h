// One step of matrix.c: a lane's loads, and its arithmetic.
#pragma once

#include "wvsplitk/skinny.h"

enum {
    FOLDS = MATRIX_SIDE / TOKENS,
    WAVE_ROWS = ROWS / (WAVES / K_WAVES),
    ROW_TILES = WAVE_ROWS / TOKENS,
    WAVE_PIECES = CHUNK_PIECES / K_WAVES,
    STEP_WIDTH = FOLDS * MATRIX_STEP_PIECES,
    STEPS = WAVE_PIECES / STEP_WIDTH,
    STAGED_PITCH = CHUNK_PIECES + FRAGMENT_ROW_PAD,
};

static_assert(FOLDS * TOKENS == MATRIX_SIDE, "tokens must fill one tile");
static_assert(ROW_TILES * TOKENS * WAVES == ROWS * K_WAVES, "waves must take whole tiles of rows");
static_assert(CHUNK_PIECES % 16 == 0, "the swizzle must stay within a row");
static_assert(STEPS * STEP_WIDTH * K_WAVES == CHUNK_PIECES, "waves must take whole steps of a chunk");

typedef union {
    Piece staged[STAGES_X ? TOKENS * STAGED_PITCH : 1];
    float partial[K_WAVES * FOLDS][TOKENS][ROWS + 1]; // the odd pitch spreads tokens over the banks
} Lds;

typedef struct {
    Fragment of_tile[ROW_TILES];
    Fragment x; // unless it is staged
} Loaded;

typedef struct {
    Accumulator of[ROW_TILES];
} WaveAccumulators;

INLINE int staged_slot(int token, int piece) { return token * STAGED_PITCH + fragment_swizzle(token, piece); }
INLINE int k_wave(int wave) { return wave % K_WAVES; }
INLINE int wave_row(int wave) { return wave / K_WAVES * WAVE_ROWS; }

// Where the ith piece of a lane's fragment lies in a step.
INLINE int own_row(int i) { return fragment_row(lane_id(), i) / FOLDS; }
INLINE int own_piece(int i) {
    return fragment_column(lane_id(), i) * FOLDS + fragment_row(lane_id(), i) % FOLDS;
}

INLINE void load_step(Loaded *loaded, Chunk chunk, int wave, int step) {
    const Window weights = window_from(chunk.weights, wave_row(wave), k_wave(wave) * WAVE_PIECES),
                 x = window_from(chunk.x, 0, k_wave(wave) * WAVE_PIECES);
    UNROLL
    for (int r = 0; r < ROW_TILES; r++) {
        const Window tile = window_from(weights, r * TOKENS, step * STEP_WIDTH);
        UNROLL
        for (int i = 0; i < FRAGMENT_PIECES; i++)
            window_stream(&loaded->of_tile[r].piece[i], tile, own_row(i), own_piece(i));
    }
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES && !STAGES_X; i++)
        window_load(&loaded->x.piece[i], window_from(x, 0, step * STEP_WIDTH), own_row(i), own_piece(i));
    keep_order();
}

INLINE void multiply(WaveAccumulators *acc, const Loaded *loaded, const Piece *staged, int wave, int step) {
    const int first = k_wave(wave) * WAVE_PIECES + step * STEP_WIDTH;
    Fragment x = loaded->x;
    UNROLL
    for (int i = 0; i < FRAGMENT_PIECES && STAGES_X; i++)
        x.piece[i] = staged[staged_slot(own_row(i), first + own_piece(i))];
    UNROLL
    for (int r = 0; r < ROW_TILES; r++) matrix_step(TYPE, loaded->of_tile[r], x, &acc->of[r]);
    // Or the products sink below the refill, whose registers are then copied, and so waited for.
    UNROLL
    for (int r = 0; r < ROW_TILES && !STAGES_X; r++) HOLD(acc->of[r].value);
    if (!STAGES_X) keep_order();
}
