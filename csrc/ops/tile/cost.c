// A model for each kind of workgroup. The constants were fitted on an H100, to random shapes.
#include "ops/tile/cost.h"

#include <math.h>

static double partial_sums_of_unit(TileProblem problem, const Device *device, TilePlan plan) {
    return (double)output_count(problem) * plan.splits / device->units;
}

// A step pays for its products and for its loads, so large tiles win until they leave CUs idle. A workgroup
// alone on a CU also waits for its loads, and less so if it has many stages. Filling the pipeline and storing
// the tile cost a few steps more.
static double cycles_of_passing(TileProblem problem, const Device *device, TilePlan plan) {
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

// Cycles for STEP_ELEMENTS of K: of a CU for each sum, row and column, and of a workgroup however small.
static const struct {
    double sum, row, column, latency;
} step_costs[] = {
    [MULTIPLIES] = {0.0027, 2.25, 1.94, 219},
    [WIDENS_WEIGHTS] = {0.013, 0.65, 3.98, 267},
    [WIDENS_AND_PROMOTES] = {0.0169, 1.15, 3.48, 273},
    [MULTIPLIES_FP8] = {0.0052, 0.96, 1.58, 138},
};

// A CU's workgroups hide each other's latency. Memory delivers the weights meanwhile, but the two bounds blur
// where they are close.
static double cycles_of_resident(TileProblem problem, const Device *device, TilePlan plan) {
    enum {
        TILE_CYCLES = 1360,
        STORED_ROW_CYCLES = 18,
        BITS_PER_CYCLE = 95,
        REDUCE_LAUNCH_CYCLES = 3700,
        SPLIT_CYCLES = 500
    };
    const double own_share_of_step = 0.36, partial_sum_cycles = 0.78;
    const TileShape *shape = plan.shape;
    const TileWork work = plan.variant->work;

    // Groups differ, so their tiles come out at no round number. A plain loop skips most rows past the end.
    const double share = (double)tile_count(problem, shape) * plan.splits / device->units;
    const double tiles = problem.groups > 1 ? fmax(share + 0.5, 1) : ceil(share),
                 rounds = ceil(tiles / shape->resident);
    const double mean_rows = (double)round_up(problem.rows, 64) / (double)ceil_div(problem.rows, shape->rows);
    const double rows = work == MULTIPLIES ? fmin(shape->rows, mean_rows) : shape->rows;

    const double step = (step_costs[work].sum * rows + step_costs[work].column) * shape->columns +
                        step_costs[work].row * shape->rows;
    const double steps = fmax(tiles * step, rounds * (step_costs[work].latency + own_share_of_step * step)) *
                         plan.split_k / STEP_ELEMENTS;
    const double computing = steps + rounds * (TILE_CYCLES + STORED_ROW_CYCLES * rows);
    const double reading = (double)(problem.groups * problem.columns) * (double)problem.k *
                           plan.variant->weight_bits / BITS_PER_CYCLE / device->units;
    const double product = sqrt(hypot(computing * computing, reading * reading));
    if (plan.splits == 1) return product;
    return product + REDUCE_LAUNCH_CYCLES + plan.splits * SPLIT_CYCLES +
           partial_sums_of_unit(problem, device, plan) * partial_sum_cycles;
}

double estimated_cycles(TileProblem problem, const Device *device, TilePlan plan) {
    return (plan.shape->resident ? cycles_of_resident : cycles_of_passing)(problem, device, plan);
}
