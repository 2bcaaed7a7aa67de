// The main loop of every decode kernel: activations pass through LDS, and weights go straight to registers.
// A kernel includes this file after it has defined:
//
//   StreamArgs, Part, await_inputs()       its arguments, and a workgroup's part of the problem
//   Chunk, last_chunk(), chunk_before()    a chunk of K in both operands; they are walked from the end
//   Activations, fetch_activations()       a thread's share of a chunk of x, and its loads
//   Staging, stage_activations()           where that goes, between two barriers
//   STEPS                                  a wave's steps through a chunk
//   Weights, stream_weights()              a lane's weights for one step, and their loads
//   WaveSums, multiply()                   a lane's sums, and one step's arithmetic
#pragma once

INLINE WaveSums stream_k(const StreamArgs *args, Part part, Staging *staged) {
    Chunk chunk = last_chunk(args, part);
    Activations fetched = {0};
    Weights weights[STEPS] = {0};
    WaveSums sums = {0};

    await_inputs(args, part);
    fetch_activations(&fetched, chunk.x);
    UNROLL
    for (int step = 0; step < STEPS; step++) stream_weights(&weights[step], chunk.weights, part.wave, step);

    NO_UNROLL
    do {
        if (!chunk.left) admit_next_kernel(); // any sooner, and its prefetches would slow this kernel's loads
        stage_activations(staged, &fetched);
        chunk = chunk_before(chunk);
        fetch_activations(&fetched, chunk.x);
        // Registers are refilled as soon as they are spent, which keeps a whole chunk in flight.
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            multiply(&sums, &weights[step], staged, part.wave, step);
            stream_weights(&weights[step], chunk.weights, part.wave, step);
        }
    } while (chunk.left >= 0);
    return sums;
}
