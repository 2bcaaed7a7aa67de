// Where a router sends tokens, as kernels and the CPU back end both read it. A route is one of a token's
// choices.
#pragma once

#include "common/host_device.h"
#include "common/matrix_view.h"
#include "common/pixel_view.h"

// A matrix of int32 or int64. Strides count elements.
typedef struct {
    MatrixView view;
    int32_t is_wide;
} IndexView;

typedef struct {
    IndexView ids, map; // the map is one row, or has null data
    MatrixView weights;
    ElementType weight_type;
    Divisor top_k;
    int32_t experts;
    int64_t id_count; // the map's length, or else `experts`
} Routes;

enum { NO_EXPERT = -1, MAX_EXPERTS = 1024, MAX_TOP_K = 32 };

HOST_DEVICE int64_t index_at(const IndexView *indices, int64_t row, int64_t column) {
    const int64_t at = row * indices->view.row_stride + column * indices->view.column_stride;
    return indices->is_wide ? ((const int64_t *)indices->view.data)[at]
                            : ((const int32_t *)indices->view.data)[at];
}

// Neither an id nor what the map makes of it is trusted.
HOST_DEVICE int expert_of(const Routes *routes, int64_t token, int64_t choice) {
    int64_t id = index_at(&routes->ids, token, choice);
    if (id < 0 || id >= routes->id_count) return NO_EXPERT;
    if (routes->map.view.data) id = index_at(&routes->map, 0, id);
    return id >= 0 && id < routes->experts ? (int)id : (int)NO_EXPERT;
}
