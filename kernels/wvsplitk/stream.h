// The main loop of both decode kernels. Decoding reads each weight once, so the aim is to keep memory busy.
#pragma once

// Each of these defines:
//
//   STEPS                          a wave's steps through a chunk
//   staged_slot(token, piece)      where a piece of x lies in LDS
//   Loaded, load_step()            what a lane takes from memory for one step, and its loads
//   WaveAccumulators, multiply()   a lane's accumulators, and one step's arithmetic
#if USES_MATRIX_UNIT
#include "wvsplitk/matrix_step.h"
#else
#include "wvsplitk/lanes_step.h"
#endif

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

INLINE WaveAccumulators stream_k(const WvsplitkArgs *args, Part part, Piece *staged) {
    Chunk chunk = last_chunk(args, part);
    Activations fetched = {0};
    Loaded loaded[STEPS] = {0};
    WaveAccumulators acc = {0};

    await_inputs(args, part);
    if (STAGES_X) fetch_activations(&fetched, chunk.x);
    UNROLL
    for (int step = 0; step < STEPS; step++) load_step(&loaded[step], chunk, part.wave, step);

    NO_UNROLL
    do {
        if (!chunk.left) admit_next_kernel(); // any sooner, and its prefetches would slow this kernel's loads
        if (STAGES_X) stage_activations(staged, &fetched);
        chunk = chunk_before(chunk);
        if (STAGES_X) fetch_activations(&fetched, chunk.x);
        // Registers are refilled as soon as they are spent, which keeps a whole chunk in flight.
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            multiply(&acc, &loaded[step], staged, part.wave, step);
            load_step(&loaded[step], chunk, part.wave, step);
        }
    } while (chunk.left >= 0);
    return acc;
}
