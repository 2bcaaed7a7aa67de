// Ends a split-K product. The splits are added in a fixed order, so the same inputs give the same bits.
#include "tile/epilogue/fused.h"
#include "tile/pass_args.h"

enum { IN_FLIGHT = 8 };

INLINE Octet load_partial(const float *from, bool whole) {
    if (whole) return octet_of(((const Piece *)from)[0], ((const Piece *)from)[1]);
    const Octet one = {{*from}};
    return one;
}

// Eight neighbouring sums if `whole`, and else one.
INLINE Octet add_splits(const ReduceArgs *args, int index, bool whole) {
    Octet sums = {{0}};
    NO_UNROLL
    for (int first = 0; first < args->splits; first += IN_FLIGHT) {
        Octet partials[IN_FLIGHT] = {{{0}}};
        UNROLL
        for (int j = 0; j < IN_FLIGHT; j++)
            if (first + j < args->splits)
                partials[j] = load_partial(args->partial + (int64_t)(first + j) * args->count + index, whole);
        sums = add_octets(sums, octets_in_pairs(partials, IN_FLIGHT));
    }
    return sums;
}

// It does not admit the next kernel early, whose workgroups would crowd onto the few free CUs.
KERNEL(KERNEL_NAME, PASS_THREADS, ReduceArgs) {
    const Output *out = &args.out;
    const int index = (group_x() * PASS_THREADS + thread_id()) * (out->in_pieces ? PIECE_ELEMENTS : 1);
    const int outer = (int)divide((uint32_t)index, args.inner), inner = index - outer * (int)args.inner.value;
    const int row = out->along_rows ? inner : outer, column = out->along_rows ? outer : inner;
    await_previous_kernel();
    if (index >= args.count) return;
    if (!out->in_pieces) {
        store_fused_element(out, row, column, add_splits(&args, index, false).value[0],
                            load_residual(out, row, column));
        return;
    }
    const Octet bias = bias_of_run(out, out->along_rows, column);
    const Piece residual = start_residual(out, row, column);
    store_fused_run(out, row, column, add_octets(add_splits(&args, index, true), bias), residual);
}
