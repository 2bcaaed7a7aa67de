// One launch of out = activation(x * weight^T + bias + residual). The grid is token tiles by row groups.
#pragma once

#include "common/matrix_view.h"

typedef struct {
    MatrixView x;        // [tokens, k]
    MatrixView weight;   // [rows, k]
    MatrixView bias;     // [tokens, rows], broadcast by zero strides; its data is null if there is none
    MatrixView residual; // likewise
    MatrixView out;      // [tokens, rows]
    int64_t k;
    int32_t tokens, rows;
    int32_t group_rows; // at most the variant's ROWS: the plan lowers it to load the CUs evenly
    int32_t early_workgroups,
        early_pieces; // the first groups prefetch this much of each row, while they wait to start
    ElementType bias_type, residual_type, out_type;
    ActivationKind activation;
} WvsplitkArgs;
