// Any product with too few rows or columns for a tile. A thread takes one split of one output, and the plan
// makes all of an output's axes BATCH. With no B, this is also the pass that converts, or adds splits.
#include "general/elements.h"

enum { IN_FLIGHT = 4 };

INLINE bool is_in_image(const GeneralArgs *args, Place place) {
    bool inside = true;
    UNROLL
    for (int j = 0; j < CONV_AXES; j++) inside &= (uint64_t)place.at[j] < (uint64_t)args->image[j];
    return inside;
}

// Of the elements first, first + gap and so on, short of `end`.
INLINE Sum dot(const GeneralArgs *args, Place start, uint32_t first, uint32_t end, uint32_t gap) {
    Sum sum = 0;
    NO_UNROLL
    for (uint32_t k = first; k < end; k += IN_FLIGHT * gap) {
        int64_t of_a[IN_FLIGHT] = {0}, of_b[IN_FLIGHT] = {0};
        uint32_t inside = 0;
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (k + i * gap >= end) break;
            const Place place = moved(start, args, SUMMED, (int)(k + i * gap));
            inside |= (uint32_t)is_in_image(args, place) << i;
            of_a[i] = inside >> i ? place.bytes[TERM_A] : 0;
            of_b[i] = place.bytes[TERM_B];
        }
        Bits a[IN_FLIGHT], b[IN_FLIGHT] = {0};
        load_all(a, args->data[TERM_A], of_a, IN_FLIGHT, args->types[TERM_A]);
        if (args->data[TERM_B]) load_all(b, args->data[TERM_B], of_b, IN_FLIGHT, args->types[TERM_B]);
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (k + i * gap >= end) break;
            const Sum of_image = inside >> i & 1 ? value_of(args->types[TERM_A], a[i]) : 0;
            sum += of_image * (args->data[TERM_B] ? value_of(args->types[TERM_B], b[i]) : 1);
        }
    }
    return sum;
}

// Neighbouring lanes follow memory: along the outputs, or else along K, whose splits then interleave.
KERNEL(KERNEL_NAME, GENERAL_THREADS, GeneralArgs) {
    const uint32_t outputs = (uint32_t)args.counts[BATCH], splits = (uint32_t)args.splits,
                   k = (uint32_t)args.counts[SUMMED];
    const bool interleaves = !args.along_rows[TERM_A];
    await_previous_kernel();
    NO_UNROLL
    for (uint32_t task = (uint32_t)(group_x() * GENERAL_THREADS + thread_id()); task < (uint32_t)args.tasks;
         task += (uint32_t)args.workgroups * GENERAL_THREADS) {
        const uint32_t slow = splits == 1 ? 0 : task / (interleaves ? splits : outputs),
                       fast = task - slow * (interleaves ? splits : outputs);
        const uint32_t split = splits == 1   ? 0
                               : interleaves ? fast
                                             : slow,
                       output = splits > 1 && interleaves ? slow : fast;
        Place place = moved(corner_of(&args), &args, BATCH, (int)output);
        const uint32_t first = interleaves ? split : split * (uint32_t)args.split_k,
                       end = first + (uint32_t)args.split_k;
        const Sum sum = dot(&args, place, first, interleaves || end > k ? k : end, interleaves ? splits : 1);
        place.bytes[TERM_OUT] += split * args.split_bytes;
        store_result(&args, place.bytes, sum);
    }
}
