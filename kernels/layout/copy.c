// permute(), for any strides. Neighbouring lanes write neighbouring items.
#include "layout/items.h"

INLINE void copy_items(const PermuteArgs *args, int first, int bytes) {
    uint32_t rest[COPIED_ITEMS];
    Ends ends[COPIED_ITEMS];
    UNROLL
    for (int i = 0; i < COPIED_ITEMS; i++) {
        rest[i] = (uint32_t)lesser(first + i * LAYOUT_THREADS, args->count - 1);
        ends[i].from = args->from;
        ends[i].to = args->to;
    }
    NO_UNROLL
    for (int axis = 0; axis < args->digit_count; axis++) {
        const Digit digit = args->digits[axis];
        UNROLL
        for (int i = 0; i < COPIED_ITEMS; i++)
            ends[i] = moved_by(ends[i], (uint32_t)take_digit(&rest[i], digit.size), digit.from, digit.to);
    }
    Piece items[COPIED_ITEMS];
    UNROLL
    for (int i = 0; i < COPIED_ITEMS; i++) items[i] = load_item(ends[i].from, bytes);
    UNROLL
    for (int i = 0; i < COPIED_ITEMS; i++)
        if (first + i * LAYOUT_THREADS < args->count)
            store_item(ends[i].to, bytes, scaled_item(args, items[i]));
}

KERNEL(KERNEL_NAME, LAYOUT_THREADS, PermuteArgs) {
    enum { BLOCK = LAYOUT_THREADS * COPIED_ITEMS };
    await_previous_kernel();
    NO_UNROLL
    for (int first = group_x() * BLOCK; first < args.count; first += args.workgroups * BLOCK)
        WITH_ITEM_BYTES(args.item_bytes, copy_items, &args, first + thread_id());
}
