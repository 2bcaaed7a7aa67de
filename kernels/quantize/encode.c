// The second pass of quantize(): the codes, under the scales that the first has left. A thread has one run.
#include "quantize/runs.h"
#include "quantize/weights.h"

KERNEL(KERNEL_NAME, QUANTIZE_THREADS, QuantizeLaunch) {
    const QuantizeArgs *job = &args.job;
    const int64_t own = workgroup_id(&args) * QUANTIZE_THREADS + thread_id();
    await_previous_kernel();
    if (own >= job->blocks) return; // which here counts runs
    const uint32_t row_runs = (uint32_t)(job->k + RUN - 1) / RUN;
    const int row = (int)((uint32_t)own / row_runs), first = (int)((uint32_t)own % row_runs) * RUN;
    const uint32_t block = block_at(job, (uint32_t)row, (uint32_t)first);
    const MatrixView scales = {job->data_scales, 1, 0};
    const float scale = load_element(weight_scale_type(job), scales, block, 0);
    const uint32_t zero = job->format == INT4 ? job->third[block] : 0;
    Run run = load_run(job, row, first);
    NO_UNROLL
    for (int at = first; at < lesser(first + RUN, job->k); at += NV_BLOCK) {
        store_weights(job, row, at, run.value, scale, zero);
        UNROLL
        for (int i = NV_BLOCK; i < RUN; i++)
            run.value[i - NV_BLOCK] = run.value[i]; // an index would put it in memory
    }
}
