// The arguments of the passes round the grouped GEMMs.
#pragma once

#include "quantize/args.h"
#include "tile/pass_args.h"

enum { SORT_THREADS = 512, PREPARE_THREADS = 128 };

// Gives each route that is not skipped a row, such that each expert's rows lie together.
typedef struct {
    Routes routes;
    int32_t *ends, *order, *rows; // for each expert, for each row, and for each route
    uint32_t *counter;            // the GEMMs', which is zeroed here
    int32_t count, workgroups;
} SortArgs;

// What is made of a GEMM's activations before it runs.
typedef enum {
    AS_THEY_ARE,
    COPIED,  // into rows that tiles can load
    ROUNDED, // to the codes' values in bf16, for a chip with no instruction for them; block scales lie apart
    QUANTIZED, // codes, and after them the row's scales
} Preparation;

enum { MAX_QUANTIZED_K = 1 << 17 }; // a row's scales wait in LDS

// In bytes, from the start of a row of int8.
HOST_DEVICE int64_t int8_scale_place(int64_t k) { return (k + 3) & -4; }

// A row may be prepared where it lies.
typedef struct {
    QuantizeArgs job; // the source, the format, the first row to write, and ROUNDED rows' block scales
    Groups groups;
    Preparation preparation;
    Scaling scaling;
    int64_t row_bytes;
    int32_t workgroups;
} PrepareArgs;

typedef struct {
    Routes routes;
    const int32_t *rows; // of each route in `hidden`; null if that is the route
    const char *hidden;  // rows of whole pieces
    MatrixView out;
    ElementType type;
    int32_t columns, workgroups;
    int32_t is_weighted, in_pieces;
} CombineArgs;

enum { DOWN_ROWS = 8, MOST_DOWN_WAVES = 16 };

// The second GEMM and the combination in one. K is whole pieces, and strides count bytes.
typedef struct {
    Routes routes;
    const char *rows, *weights; // a row for each route
    int64_t row_stride, weight_stride, expert_stride, bias_stride;
    MatrixView bias, out;
    ElementType bias_type;
    int32_t columns, is_weighted;
    int32_t pieces, team_pieces; // of K, and of each wave that shares a route's
    Divisor teams;
} DownArgs;

// Zeroes the rows that follow the last expert's.
typedef struct {
    Groups groups;
    MatrixView out;
    int32_t columns, workgroups;
} ClearArgs;
