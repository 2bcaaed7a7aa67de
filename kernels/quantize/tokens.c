// quantize_tokens. From four threads to a whole workgroup share a token. Each keeps its first run in
// registers, so only what lies past 8192 columns is read twice.
#include "quantize/store_run.h"

enum { QUAD = 4 };

// Of the token that the threads from `first_thread` on share.
INLINE uint32_t shared_peak(uint32_t peak, int first_thread, int threads) {
    SHARED uint32_t peaks[QUANTIZE_THREADS / QUAD];
    peak = peak_of_four_lanes(peak);
    if (thread_id() % QUAD == 0) peaks[thread_id() / QUAD] = peak;
    lds_barrier(); // every quad has written its own
    for (int i = 0; i < threads / QUAD; i++) peak = greater(peak, peaks[first_thread / QUAD + i]);
    return peak;
}

KERNEL(KERNEL_NAME, QUANTIZE_THREADS, QuantizeLaunch) {
    const QuantizeArgs *job = &args.job;
    const int threads = 1 << args.block_threads_log2, place = thread_id() & (threads - 1);
    const int64_t own = (workgroup_id(&args) * QUANTIZE_THREADS + thread_id()) >> args.block_threads_log2;
    const int row = at_most(own, job->blocks - 1), stride = threads * RUN;
    await_previous_kernel();
    const MatrixView given = {job->scales.data, 0, 0};
    const float fixed = given.data ? load_element(job->scale_type, given, 0, 0) : 0;

    // From the end, so that the run which stays is the first.
    Run run = {{0}};
    uint32_t peak = 0;
    NO_UNROLL
    for (int top = (job->k - 1) & -stride; top >= 0; top -= stride) {
        run = load_run(job, row, top + place * RUN);
        peak = greater(peak, peak_of(&run));
    }
    const float scale = token_scale(job, shared_peak(peak, thread_id() - place, threads), fixed);
    if (own != row) return;
    if (!place) ((float *)job->data_scales)[row] = stored_scale(job, scale);
    NO_UNROLL
    for (int first = place * RUN; first < job->k; first += stride) {
        if (first >= stride) run = load_run(job, row, first);
        if (job->format == INT8)
            store_run(job, true, row, first, run, scale);
        else
            store_run(job, false, row, first, run, scale);
    }
}
