// The order in which a streaming workgroup goes through K. The one step that may be partial comes first, so
// that it meets registers that hold zeros.
//
// Usually the steps go from the end of K to its start, and each team has a slice of every step. For batch
// invariance, a 16-bit kernel can instead keep the tile engine's order, and so give its bits: each team takes
// what would be a split there, first its last STEP_ELEMENTS, and then the rest from the start.
#pragma once

#include "scaled/stream/shape.h"

// The step that starts at `k`. Only the remainder, which a constant marks, has a `length` between none and
// all. In order, the remainder starts `early` elements before a team's split. The STEP_ELEMENTS just before
// the split then stand for its last ones, which lie `wrap` further on, and of which `length` exist.
typedef struct {
    int k, length;
    bool is_remainder;
    int early, wrap;
} Step;

typedef struct {
    Step remainder;
    int advance, last_k; // of the steps
    int team_k;          // from one team's part of a step to the next one's
} Walk;

INLINE Walk walk_of(const TileArgs *args, Tile tile, int whole_k) {
    const int k = tile.first_k + (whole_k - tile.first_k - 1) / STEP_K * STEP_K;
    const Walk backward = {{k, whole_k - k, true, 0, 0}, -STEP_K, tile.first_k, WAVE_K};
    if (PRODUCT != PLAIN || !args->schedule.in_order) return backward;
    const uint32_t split = (uint32_t)(whole_k - tile.first_k) / WAVES_K;
    const uint32_t head = (split - 1) / STEP_ELEMENTS * STEP_ELEMENTS;
    const int early = WAVE_K - (int)(head % WAVE_K);
    const Walk in_order = {
        {tile.first_k - early, (int)(split - head), true, early, (int)head + STEP_ELEMENTS},
        WAVE_K,
        tile.first_k + (int)head - WAVE_K,
        (int)split};
    return in_order;
}

// Below, `k` counts through the teams' parts of a step as if they lay side by side.

INLINE int in_memory(const Walk *walk, int k) {
    return PRODUCT == PLAIN ? (int)((uint32_t)k / WAVE_K) * walk->team_k + (int)((uint32_t)k % WAVE_K) : k;
}

INLINE bool is_wrapped(Step step, int k) {
    return PRODUCT == PLAIN && step.is_remainder && (int)((uint32_t)k % WAVE_K) < step.early;
}

// For the offset of what starts at `k`.
INLINE uint32_t mask_in(Step step, int k) {
    if (PRODUCT != PLAIN || !step.is_remainder || !step.early)
        return (step.is_remainder ? k < step.length : step.length) ? 0 : BUFFER_REACH;
    const uint32_t in_last = (uint32_t)k % WAVE_K + STEP_ELEMENTS - (uint32_t)step.early;
    return !is_wrapped(step, k) || in_last < (uint32_t)step.length ? 0 : BUFFER_REACH;
}

INLINE int wrapped_pieces(Step step, int k) { return is_wrapped(step, k) ? step.wrap / PIECE_ELEMENTS : 0; }

// Of a 16-bit operand, whose step may start before its rows do.
INLINE const char *plain_step_base(const ItemView *codes, Step step, int pieces_on) {
    return opaque_address(codes->data + (int64_t)((step.k >> 3) + pieces_on) * piece_stride(codes));
}
