// One run of a preshuffled matrix, on a GPU or on the CPU.
#pragma once

#include "formats/fp8.h"
#include "scaled/args.h"

HOST_DEVICE void shuffle_run(const ShuffleArgs *args, int64_t run) {
    const int run_items = args->run_items;
    const int64_t of_groups = run / SHUFFLE_ROWS, first = of_groups % args->row_runs * run_items;
    const int64_t row = of_groups / args->row_runs * SHUFFLE_ROWS + run % SHUFFLE_ROWS;
    char *to = args->to + run * run_items * args->item_bytes;
    for (int item = 0; item < run_items; item++)
        for (int byte = 0; byte < args->item_bytes; byte++) {
            const uint8_t code = row < args->rows && first + item < args->items
                                     ? (uint8_t)item_at(&args->from, row, first + item)[byte]
                                     : 0;
            *to++ = (char)(args->writes_fnuz ? e4m3_as_fnuz(code) : code);
        }
}
