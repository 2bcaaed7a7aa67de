// The first pass of quantize(): the scale of each block. From one thread to a whole workgroup share a block.
#include "quantize/runs.h"
#include "quantize/weights.h"

KERNEL(KERNEL_NAME, QUANTIZE_THREADS, QuantizeLaunch) {
    SHARED uint32_t below[QUANTIZE_THREADS], above[QUANTIZE_THREADS];
    const QuantizeArgs *job = &args.job;
    const int threads = 1 << args.block_threads_log2, place = thread_id() & (threads - 1);
    const int64_t own = (workgroup_id(&args) * QUANTIZE_THREADS + thread_id()) >> args.block_threads_log2;
    const BlockPlace block = place_of_block(job, (uint32_t)at_most(own, job->blocks - 1));
    const int row_runs = (block.columns + RUN - 1) / RUN;
    await_previous_kernel();

    Range range = {0, 0};
    NO_UNROLL
    for (int index = place; index < block.rows * row_runs; index += threads) {
        const Run run = load_run(job, block.top + index / row_runs, block.first + index % row_runs * RUN);
        UNROLL
        for (int i = 0; i < RUN; i++) range = range_with(range, run.value[i]);
    }
    below[thread_id()] = range.below, above[thread_id()] = range.above;
    lds_barrier(); // every thread has written its own
    if (place || own >= job->blocks) return;
    for (int i = thread_id() + 1; i < thread_id() + threads; i++)
        range.below = greater(range.below, below[i]), range.above = greater(range.above, above[i]);

    const float scale = scale_of_range(job, range);
    const MatrixView scales = {job->data_scales, 1, 0};
    store_element(weight_scale_type(job), scales, own, 0, scale);
    if (job->format == INT4) job->third[own] = zero_of_range(range, scale);
}
