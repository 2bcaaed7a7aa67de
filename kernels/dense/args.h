// The arguments of the dense GEMM.
#pragma once

#include "tile/args.h"

// The strides count bytes, or rows in a persistent kernel.
typedef struct {
    Divisor size;
    int64_t a, b;
} BatchAxis;

enum { BATCH_AXES = 4 };

// The products of a batch lie one above the other: in the output, and each padded to whole tiles, in the
// grid.
typedef struct {
    TileArgs tile;
    int32_t batch_axes; // zero for a lone product
    int32_t product_rows;
    Divisor padded_rows;
    BatchAxis axes[BATCH_AXES]; // from the innermost
} DenseArgs;
