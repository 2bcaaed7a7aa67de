// One step of lanes.c: a lane's loads, and its arithmetic.
#pragma once

#include "wvsplitk/skinny.h"

enum { WAVE_ROWS = ROWS / WAVES, STEPS = CHUNK_PIECES / WAVE_SIZE };

static_assert(K_WAVES == 1 && STAGES_X, "a row belongs to one wave, and all read the same x");
static_assert(WAVE_ROWS * WAVES == ROWS && STEPS * WAVE_SIZE == CHUNK_PIECES,
              "waves must share a chunk evenly");
static_assert(WAVE_ROWS * TOKENS <= WAVE_SIZE, "a lane stores one output at most");

typedef struct {
    Piece of_row[WAVE_ROWS];
} Loaded;

typedef struct {
    float of[TOKENS][WAVE_ROWS];
} WaveAccumulators;

INLINE int staged_slot(int token, int piece) { return token * CHUNK_PIECES + piece; }

INLINE void load_step(Loaded *weights, Chunk chunk, int wave, int step) {
    const Window own = window_from(chunk.weights, wave * WAVE_ROWS, 0);
    UNROLL
    for (int row = 0; row < WAVE_ROWS; row++)
        window_stream(&weights->of_row[row], window_from(own, row, step * WAVE_SIZE), 0, lane_id());
    keep_order();
}

INLINE void multiply(WaveAccumulators *acc, const Loaded *weights, const Piece *staged, int wave, int step) {
    UNROLL
    for (int token = 0; token < TOKENS; token++) {
        const Piece x = staged[staged_slot(token, step * WAVE_SIZE + lane_id())];
        UNROLL
        for (int row = 0; row < WAVE_ROWS; row++)
            acc->of[token][row] = dot_piece(TYPE, weights->of_row[row], x, acc->of[token][row]);
    }
}
