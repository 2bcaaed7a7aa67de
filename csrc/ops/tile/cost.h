// What a tile plan is expected to cost.
#pragma once

#include "ops/tile/tile.h"

static inline int64_t output_count(TileProblem problem) {
    return problem.groups * problem.rows * problem.columns;
}

static inline int64_t tile_count(TileProblem problem, const TileShape *shape) {
    return problem.groups * ceil_div(problem.rows, shape->rows) * ceil_div(problem.columns, shape->columns);
}

// Whether the plan does better without the pass that widens its rows.
bool dequantizes_in_producer(TileProblem problem, const Device *device, TilePlan plan);

// In cycles of a nominal CU. They only rank the plans of one variant on one device.
double estimated_cycles(TileProblem problem, const Device *device, TilePlan plan);
