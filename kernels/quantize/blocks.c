// quantize_block. Four lanes share a block's 128 columns. A block of one row is theirs alone, and a taller
// one is a workgroup's, which reads it twice: the second time from the cache.
#include "quantize/store_run.h"

enum { ROW_LANES = SCALE_BLOCK / RUN, WORKGROUP_ROWS = QUANTIZE_THREADS / ROW_LANES };

INLINE int first_column(const QuantizeArgs *job, int block, int down) {
    return (block - down * (int)job->row_blocks.value) * SCALE_BLOCK + thread_id() % ROW_LANES * RUN;
}

INLINE void quantize_flat(const QuantizeArgs *job, int64_t workgroup) {
    const int64_t own = workgroup * WORKGROUP_ROWS + thread_id() / ROW_LANES;
    const int block = at_most(own, job->blocks - 1), row = (int)divide((uint32_t)block, job->row_blocks);
    const Run run = load_run(job, row, first_column(job, block, row));
    const float scale = block_scale(peak_of_four_lanes(peak_of(&run)));
    if (own != block) return;
    store_run(job, false, row, first_column(job, block, row), run, scale);
    if (thread_id() % ROW_LANES == 0) ((float *)job->data_scales)[block] = stored_scale(job, scale);
}

INLINE void quantize_tall(const QuantizeArgs *job, int block) {
    SHARED uint32_t peaks[WORKGROUP_ROWS];
    const int down = (int)divide((uint32_t)block, job->row_blocks),
              matrix = (int)divide((uint32_t)down, job->matrix_blocks);
    const int in_matrix = (down - matrix * (int)job->matrix_blocks.value) * job->block_rows;
    const int top = matrix * job->matrix_rows + in_matrix,
              rows = lesser(job->block_rows, job->matrix_rows - in_matrix);
    const int first = first_column(job, block, down), own_row = thread_id() / ROW_LANES;

    uint32_t peak = 0;
    NO_UNROLL
    for (int row = own_row; row < rows; row += WORKGROUP_ROWS) {
        const Run run = load_run(job, top + row, first);
        peak = greater(peak, peak_of(&run));
    }
    peak = peak_of_four_lanes(peak);
    if (thread_id() % ROW_LANES == 0) peaks[own_row] = peak;
    lds_barrier();
    UNROLL
    for (int i = 0; i < WORKGROUP_ROWS; i++) peak = greater(peak, peaks[i]);

    const float scale = block_scale(peak);
    NO_UNROLL
    for (int row = own_row; row < rows; row += WORKGROUP_ROWS)
        store_run(job, false, top + row, first, load_run(job, top + row, first), scale);
    if (thread_id() == 0) ((float *)job->data_scales)[block] = stored_scale(job, scale);
}

KERNEL(KERNEL_NAME, QUANTIZE_THREADS, QuantizeLaunch) {
    const int64_t workgroup = workgroup_id(&args);
    await_previous_kernel();
    if (!TALL)
        quantize_flat(&args.job, workgroup);
    else if (workgroup < args.job.blocks)
        quantize_tall(&args.job, (int)workgroup);
}
