// The decode GEMM for a few tokens. A wave owns whole rows of the weight and splits K across its lanes, so
// each load instruction reads one unbroken run of memory.
#define USES_MATRIX_UNIT 0

#include "wvsplitk/stream.h"

KERNEL(KERNEL_NAME, THREADS, WvsplitkArgs) {
    SHARED Piece staged[STAGED_PIECES];
    const Part part = part_of_group(&args);
    const WaveAccumulators acc = stream_k(&args, part, staged);

    float own = 0; // each output goes to a lane of its own
    UNROLL
    for (int output = 0; output < TOKENS * WAVE_ROWS; output++) {
        const float total = wave_sum(acc.of[output / WAVE_ROWS][output % WAVE_ROWS]);
        if (lane_id() == output) own = total;
    }
    store_output(&args, part, lane_id() / WAVE_ROWS, part.wave * WAVE_ROWS + lane_id() % WAVE_ROWS, own);
}
