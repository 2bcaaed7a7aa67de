// The time that a plan expects of Hopper's persistent kernels. The constants were fitted on an H100, to
// random shapes.
#include "ops/sm90/cost.h"

#include <math.h>

// For STEP_ELEMENTS of K: a CU's cycles for each sum and column; and a workgroup's however small, and the
// share of the CU's that it waits for besides.
typedef struct {
    double sum, column, latency, own_share;
} StepCost;

static const StepCost step_costs[] = {
    [MULTIPLIES] = {0.0079, 0.02, 185, 0.60},
    [DEQUANTIZES_WEIGHTS] = {0.0120, 3.20, 203, 0.72},
    [DEQUANTIZES_AND_PROMOTES] = {0.0082, 2.53, 111, 0.91},
    [MULTIPLIES_FP8] = {0.0099, 0.03, 179, 0.40},
};

// Of a CU, for so many `rows` that are multiplied.
static double cycles_of_step(TileProblem problem, TilePlan plan, double rows) {
    enum { BYTES_PER_CYCLE = 60 };
    const double share_of_one_strip = 0.86; // which has a lighter loop
    const TileShape *shape = plan.shape;
    const TileWork work = plan.variant->work;
    const StepCost cost = step_costs[work];
    const bool is_lighter = shape->rows == 16 && dequantizes(plan.variant);
    const double loaded_rows = (double)problem.rows / (double)ceil_div(problem.rows, shape->rows);
    const double bits =
        loaded_rows * (work == MULTIPLIES_FP8 ? 8 : 16) + shape->columns * plan.variant->weight_bits;
    return (cost.sum * rows + cost.column) * shape->columns * (is_lighter ? share_of_one_strip : 1) +
           bits * STEP_ELEMENTS / 8 / BYTES_PER_CYCLE;
}

// A cluster lies within one group of CUs, and chips differ in how many of those are short of some.
static double usable_units(const Device *device, TilePlan plan) {
    enum { GROUP_UNITS = 16 };
    const double whole_groups = 0.91;
    const int slots = GROUP_UNITS * plan.shape->persistent;
    if (!splits_in_cluster(plan) || plan.splits == 2) return device->units;
    return device->units * whole_groups * (slots - slots % plan.splits) / slots;
}

// A CU's workgroups hide each other's latency. Memory delivers the weights meanwhile, but the two bounds blur
// where they are close.
static double cycles_of_persistent(TileProblem problem, const Device *device, TilePlan plan) {
    enum {
        TILE_CYCLES = 1610,
        STORED_ROW_CYCLES = 38,
        BITS_PER_CYCLE = 95,
        LATE_START_CYCLES = 2330,
        CLUSTER_CYCLES = 1300,
        REDUCE_LAUNCH_CYCLES = 3700,
        SPLIT_CYCLES = 490
    };
    const double cluster_sum_cycles = 0.18, partial_sum_cycles = 0.78;
    const TileShape *shape = plan.shape;
    const TileWork work = plan.variant->work;

    // Groups differ, so their tiles come out at no round number. A plain loop skips most rows past the end.
    const double share = (double)tile_count(problem, shape) * plan.splits / usable_units(device, plan);
    const double tiles = problem.groups > 1 ? fmax(share + 0.5, 1) : ceil(share),
                 rounds = ceil(tiles / shape->persistent);
    const double mean_rows = (double)round_up(problem.rows, 64) / (double)ceil_div(problem.rows, shape->rows);
    const double rows = work == MULTIPLIES ? fmin(shape->rows, mean_rows) : shape->rows;

    const double step = cycles_of_step(problem, plan, rows);
    const double steps =
        fmax(tiles * step, rounds * (step_costs[work].latency + step_costs[work].own_share * step)) *
        plan.split_k / STEP_ELEMENTS;
    const double computing = steps + rounds * (TILE_CYCLES + STORED_ROW_CYCLES * rows);
    const double reading = (double)(problem.groups * problem.columns) * (double)problem.k *
                           plan.variant->weight_bits / BITS_PER_CYCLE / device->units;
    // The next kernel starts early only where this one leaves it room.
    const double crowding = fmin(fmax(2 * share / shape->persistent - 1, 0), 1);
    const double product =
        sqrt(hypot(computing * computing, reading * reading)) + crowding * LATE_START_CYCLES;
    if (plan.splits == 1) return product;
    if (splits_in_cluster(plan))
        return product + rounds * (CLUSTER_CYCLES + plan.splits * SPLIT_CYCLES) +
               tiles * rows * shape->columns * cluster_sum_cycles;
    return product + REDUCE_LAUNCH_CYCLES + plan.splits * SPLIT_CYCLES +
           partial_sums_of_unit(problem, device, plan) * partial_sum_cycles;
}

// A pass dequantises each row once, and a producer once for each tile. One strip hides behind the consumers'
// work on the weights.
static double cycles_saved_by_producer(TileProblem problem, const Device *device, TilePlan plan) {
    enum { PASS_CYCLES = 6000, ROW_CYCLES = 2 };
    const TileShape *shape = plan.shape;
    if (!plan.has_mx_rows || !shape->persistent || !PRODUCER_CAN_DEQUANTIZE(shape->rows, shape->columns))
        return 0;
    const int64_t tiles = ceil_div(tile_count(problem, shape) * plan.splits, device->units);
    const double rows = shape->rows == 16 ? 0 : (double)tiles * shape->rows * plan.split_k / STEP_ELEMENTS;
    return fmax(PASS_CYCLES - ROW_CYCLES * rows, 0);
}

bool dequantizes_in_producer(TileProblem problem, const Device *device, TilePlan plan) {
    return cycles_saved_by_producer(problem, device, plan) > 0;
}

double persistent_cycles(TileProblem problem, const Device *device, TilePlan plan) {
    return cycles_of_persistent(problem, device, plan) - cycles_saved_by_producer(problem, device, plan);
}

// A persistent tile of few rows also reads each weight once, and overlaps the ends of K, where a streaming
// kernel idles. That does not outweigh a pass over the tokens or its slower dequantising of fp4, and no tile
// of 16-bit weights has so few rows. Experts that few routes share need no sort if they stream.
bool persistent_beats_streaming(TileProblem problem, TilePlan plan) {
    const bool prepares_tokens =
        plan.token_work == SPLITS_TOKENS || (plan.token_work == DEQUANTIZES_TOKENS && !plan.has_mx_rows);
    const bool is_plain = plan.variant->work == MULTIPLIES, is_grouped = problem.groups > 1;
    if (prepares_tokens || (!is_grouped && (is_plain || plan.variant->weight_bits == 4)))
        return problem.rows > 16;
    return problem.rows > (is_plain ? 2 : 1);
}

// Finding a tile takes as long as some 2048 of K, but each workgroup needs several runs to even out their
// costs.
int tile_run(TileProblem problem, const TileShape *shape, const Device *device) {
    enum { LEAST_K = 2048, LEAST_RUNS = 8 };
    const int64_t across = ceil_div(problem.columns, shape->columns);
    const int64_t most = problem.groups * across / ((int64_t)LEAST_RUNS * shape->persistent * device->units);
    return (int)larger(smaller(smaller(LEAST_K / larger(problem.k, 1), most), across), 1);
}
