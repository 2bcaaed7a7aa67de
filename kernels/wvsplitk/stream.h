// Completes what tile/stream.h needs. A body includes this file after it has defined STEPS, its weights and
// sums, and staged_slot(token, piece), which is where a piece of x lies in LDS.
#pragma once

typedef WvsplitkArgs StreamArgs;
typedef Piece Staging;

// One stage of LDS is enough: the next chunk waits in registers, and weights stay in flight at the barriers.
INLINE void stage_activations(Piece *staged, const Activations *fetched) {
    lds_barrier(); // every wave has read the last chunk
    UNROLL
    for (int i = 0; i < THREAD_PIECES; i++) {
        const int token = i * THREADS / CHUNK_PIECES + thread_id() / CHUNK_PIECES;
        const int piece = i * THREADS % CHUNK_PIECES + thread_id() % CHUNK_PIECES;
        if (THREADS <= STAGED_PIECES || thread_id() < STAGED_PIECES)
            staged[staged_slot(token, piece)] = fetched->piece[i];
    }
    lds_barrier(); // every wave has written this one
}

#include "tile/stream.h"
