// One run of a preshuffled matrix, on a GPU or on the CPU.
#pragma once

#include "scaled/args.h"

PORTABLE void shuffle_run(const ShuffleArgs *args, int64_t run) {
    const int run_items = 1 << args->from.run_log2;
    const int64_t of_bands = run / BAND_ROWS, first = of_bands % args->row_runs * run_items;
    const int64_t row = of_bands / args->row_runs * BAND_ROWS + run % BAND_ROWS;
    char *to = args->to + run * run_items * args->item_bytes;
    for (int item = 0; item < run_items; item++)
        for (int byte = 0; byte < args->item_bytes; byte++)
            *to++ = (char)(row < args->rows && first + item < args->items
                               ? item_at(&args->from, row, first + item)[byte]
                               : 0);
}
