// Quantises a grouped GEMM's activations to int8, as quantize_tokens does. A workgroup takes a row at a time,
// and reads it twice, since it has one scale.
#include "moe/args.h"
#include "quantize/store_run.h"
#include "tile/grouped.h"

enum { CHUNK = PREPARE_THREADS * RUN };

INLINE float scale_of_row(const QuantizeArgs *job, int row) {
    SHARED uint32_t peaks[PREPARE_THREADS];
    uint32_t peak = 0;
    NO_UNROLL
    for (int first = thread_id() * RUN; first < job->k; first += CHUNK) {
        HOLD(first); // or each element's address is stepped in a register of its own
        const Run run = load_run(job, row, first);
        peak = greater(peak, peak_of(&run));
    }
    peaks[thread_id()] = peak;
    lds_barrier(); // every thread has written its own
    NO_UNROLL
    for (int i = 0; i < PREPARE_THREADS; i++) peak = greater(peak, peaks[i]);
    lds_barrier(); // and has read the others'
    return scale_for_peak(peak, INT8_MAX);
}

KERNEL(KERNEL_NAME, PREPARE_THREADS, PrepareArgs) {
    const Groups *groups = &args.groups;
    await_previous_kernel();
    const int rows = groups->ends.view.data ? end_of(groups, groups->count - 1) : groups->rows;
    NO_UNROLL
    for (int row = group_x(); row < rows; row += args.workgroups) {
        const int from_row = groups->gathers ? route_at(groups, row).token : row;
        const float scale = scale_of_row(&args.job, from_row);
        QuantizeArgs job = args.job;
        job.data = (char *)job.data + row * args.row_bytes;
        NO_UNROLL
        for (int top = 0; top < job.k; top += CHUNK) {
            int first = top + thread_id() * RUN;
            HOLD(first);
            Run run = load_run(&job, from_row, first);
            UNROLL
            for (int i = 0; i < RUN; i++) HOLD(run.value[i]);
            lds_barrier(); // all have read what these codes may overwrite
            store_run(&job, true, 0, first, run, scale);
        }
        if (thread_id() == 0 && job.k) *(float *)((char *)job.data + int8_scale_place(job.k)) = scale;
    }
}
