// preshuffle, which runs once for each weight as a model loads.
#include "scaled/shuffle.h"

KERNEL(KERNEL_NAME, PASS_THREADS, ShuffleArgs) {
    await_previous_kernel();
    NO_UNROLL
    for (int64_t run = (int64_t)group_x() * PASS_THREADS + thread_id(); run < args.runs;
         run += (int64_t)args.workgroups * PASS_THREADS)
        shuffle_run(&args, run);
}
