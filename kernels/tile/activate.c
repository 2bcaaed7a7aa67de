// Finishes a linear layer whose own kernel cannot: it adds the residual to dense fp32 sums, and activates
// them.
#include "tile/epilogue/gate.h"
#include "tile/pass_args.h"

KERNEL(KERNEL_NAME, PASS_THREADS, ActivateArgs) {
    const Groups no_groups = {0};
    const Activation *activation = &args.out.activation;
    await_previous_kernel();
    NO_UNROLL
    for (int row = group_y(); row < args.rows; row += args.workgroups[1]) {
        const float *sums = args.sums + (int64_t)row * args.columns * (activation->up_rows ? 2 : 1);
        NO_UNROLL
        for (int column = group_x() * PASS_THREADS + thread_id(); column < args.columns;
             column += args.workgroups[0] * PASS_THREADS) {
            Output out = args.out;
            out.parts = &args.parts;
            store_activated_sum(&no_groups, &out, row, column, sums[weight_row(activation, column, false)],
                                sums[weight_row(activation, column, true)]);
        }
    }
}
