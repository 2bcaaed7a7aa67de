// The time that a plan expects of workgroups that each take one tile.
#include "ops/tile/cost.h"

#include "ops/tile/model.h"

static const Rates *rates_of(const Target *target) {
    static const struct {
        const char *prefix;
        Rates rates;
    } table[] = {
#define RATES(prefix, ...) {prefix, {__VA_ARGS__}},
#include "ops/tile/rates.def"
#undef RATES
    };
    size_t row = 0;
    while (row + 1 < sizeof table / sizeof *table && !after_prefix(target->name, table[row].prefix)) row++;
    return &table[row].rates;
}

double estimated_cycles(TileProblem problem, const Device *device, TilePlan plan) {
    const TileVariant *variant = plan.variant;
    const TileShape *shape = plan.shape;
    const Rates *rates = rates_of(device->target);
    const bool converts_tokens = plan.token_work && variant->streams;
    // A stream holds one step in its registers, and a tile at least that, or all but one of its stages.
    const int steps_ahead = variant->streams ? 1 : (int)larger(shape->stages - 1, 1);
    const Grid grid = {
        .units = device->units,
        .groups = (double)problem.groups,
        .rows = (double)problem.rows * (plan.token_work == SPLITS_TOKENS && shape->rows > 1 ? 2 : 1),
        .columns = (double)problem.columns,
        .k = (double)problem.k,
        .tile_rows = shape->rows,
        .tile_columns = shape->columns,
        .splits = plan.splits,
        .split_k = (double)smaller(plan.split_k, larger(problem.k, 1)),
        .step_k = step_k_of(plan),
        .k_in_flight = step_k_of(plan) * steps_ahead,
        .a_bits = variant->product_bits,
        .b_bits = variant->weight_bits,
        .product_bits = variant->product_bits,
        .promotes = variant->promotes,
        .dequantized_rows = dequantizes(variant) * shape->columns + converts_tokens * shape->rows,
        .streams = variant->streams};
    return modelled_cycles(&grid, rates) +
           (plan.token_work == DEQUANTIZES_TOKENS && !variant->streams ? rates->pass : 0);
}
