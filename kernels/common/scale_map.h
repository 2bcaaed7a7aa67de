// What only a weight has: groups of K with a scale and perhaps a zero point, and parts that were quantised
// apart. It stays out of the Operand, which kernels copy about, so that the table of parts is read where it
// lies.
#pragma once

#include "common/operand.h"

enum { MAX_PARTS = 32, WHOLE_PART_LOG2 = 30 }; // a block of so many rows is all of its part

// Where blocks of rows start afresh.
typedef struct {
    int32_t count;     // of `starts`, which leave out the first part
    int32_t first_row; // of the whole matrix, that a launch calls row 0; zero if there are no starts
    int32_t starts[MAX_PARTS - 1];
} Parts;

typedef struct {
    Parts parts;
    ItemView zeros;     // bytes, one for each scale; null data stands for UNSTORED_ZERO
    int32_t group_log2; // of the K under one scale; strides of zero make that all of it
} ScaleMap;

// int4's zero point in a symmetric checkpoint.
enum { UNSTORED_ZERO = 8 };

// The row of scales that serves a row of codes.
HOST_DEVICE int block_of_row(const Parts *parts, int row, int rows_log2) {
    int start = 0, before = 0;
    row += parts->first_row;
#ifdef KERNEL_NAME
    NO_UNROLL
#endif
    for (int i = 0; i < parts->count; i++) {
        const int next = parts->starts[i];
        if (row < next) continue; // every lane reads the whole table, so it takes scalar loads
        before += ((next - start - 1) >> rows_log2) + 1;
        start = next;
    }
    return before + ((row - start) >> rows_log2);
}

// Of a scale that does not change along K: there is one for each part if there are any, and else for each
// row.
HOST_DEVICE int row_scale_index(const Parts *parts, int row) {
    return parts->count ? block_of_row(parts, row, WHOLE_PART_LOG2) : row;
}

HOST_DEVICE const char *group_scale_at(const Operand *weight, const ScaleMap *map, int row, int64_t k) {
    return item_at(&weight->scales, block_of_row(&map->parts, row, weight->scale_rows_log2),
                   k >> map->group_log2);
}

// What is taken off a code of INT4.
HOST_DEVICE float zero_point(const ScaleMap *map, int64_t batch, int64_t row, int64_t k) {
    const ItemView *zeros = &map->zeros;
    if (!zeros->data) return UNSTORED_ZERO;
    return (float)(uint8_t)item_at(zeros, row, k >> map->group_log2)[batch * zeros->batch_stride];
}
