// The time that a plan expects of workgroups that each take one tile. The constants were fitted on an H100,
// to random shapes.
#include "ops/tile/cost.h"

#include <math.h>

// A step pays for its products and for its loads, so large tiles win until they leave CUs idle. A workgroup
// alone on a CU also waits for its loads, and less so if it has many stages. Filling the pipeline and storing
// the tile cost a few steps more.
double estimated_cycles(TileProblem problem, const Device *device, TilePlan plan) {
    enum { EXTRA_STEPS = 4, REDUCE_LAUNCH_CYCLES = 2000, SPLIT_CYCLES = 150, PARTIAL_SUMS_PER_CYCLE = 2 };
    const TileShape *shape = plan.shape;
    const double area = shape->rows * shape->columns, step = area / 96 + (shape->rows + shape->columns) * 2;
    const double rounds = (double)ceil_div(tile_count(problem, shape) * plan.splits, device->units);
    const double waiting = 600 / fmax(shape->stages, 4);
    const double product =
        fmax(rounds * step, step + waiting) * ((double)plan.split_k / plan.variant->step_k + EXTRA_STEPS);
    if (plan.splits == 1) return product;
    return product + REDUCE_LAUNCH_CYCLES + plan.splits * SPLIT_CYCLES +
           partial_sums_of_unit(problem, device, plan) / PARTIAL_SUMS_PER_CYCLE;
}
