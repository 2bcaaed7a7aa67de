// What a tile plan is expected to cost.
#pragma once

#include "ops/tile/tile.h"

static inline int64_t output_count(TileProblem problem) {
    return problem.groups * problem.rows * problem.columns;
}

static inline int64_t tile_count(TileProblem problem, const TileShape *shape) {
    return problem.groups * ceil_div(problem.rows, shape->rows) * ceil_div(problem.columns, shape->columns);
}

static inline double partial_sums_of_unit(TileProblem problem, const Device *device, TilePlan plan) {
    return (double)output_count(problem) * plan.splits / device->units;
}

// In a CU's cycles. They only rank the plans of one product on one device.
double estimated_cycles(TileProblem problem, const Device *device, TilePlan plan);
