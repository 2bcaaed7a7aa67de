// One launch of dense/columns.c. The grid is runs of columns by runs of tokens.
#pragma once

#include "wvsplitk/args.h"

enum { COLUMNS_TOKENS = 4, COLUMNS_WIDTH = 32, COLUMNS_THREADS = 512 };

// K and the weight's rows are whole pieces.
typedef struct {
    WvsplitkArgs gemm;
    int32_t runs; // of columns
} ColumnsArgs;
