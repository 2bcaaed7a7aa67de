// grouped_gemm's rows that belong to no expert.
#include "moe/args.h"
#include "tile/grouped.h"

KERNEL(KERNEL_NAME, PASS_THREADS, ClearArgs) {
    await_previous_kernel();
    NO_UNROLL
    for (int row = end_of(&args.groups, args.groups.count - 1) + group_x(); row < args.groups.rows;
         row += args.workgroups)
        for (int column = thread_id(); column < args.columns; column += PASS_THREADS)
            store_element(BF16, args.out, row, column, 0);
}
