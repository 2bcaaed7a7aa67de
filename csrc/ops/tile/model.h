// A model of the time that a grid of tiles takes. benchmarks/fit_costs.py compiles this very file, and fits
// the constants of tile/rates.def to it. docs/plans.md has the method.
#pragma once

#include <math.h>

// One launch, and the pass that adds its splits of K. All are doubles, so that the fit can fill them from
// arrays.
typedef struct {
    double units, groups, rows, columns, k;
    double tile_rows, tile_columns, splits, split_k;
    double step_k, k_in_flight; // what a workgroup multiplies at least, and loads ahead
    double a_bits, b_bits, product_bits;
    double promotes, dequantized_rows; // 1 for block scales; and of a tile, the rows of A and B together
    double streams;
} Grid;

// Of one unit, in its own cycles.
typedef struct {
    // From the data sheet.
    double macs;       // in a cycle, of 16-bit elements
    double memory;     // its share of the bytes in a cycle
    double dequantize; // cycles for an element, counted in the disassembly
    // Fitted. These multiply the cycles that the matrix units, the unit's loads and memory would take at
    // best.
    double matrix_cost, promotion_cost, feed_cost, memory_cost;
    double stream_cost; // multiplies a streaming kernel's matrix_cost
    // And these are cycles: a launch, a wait for memory, a workgroup, one of its sums, and a pass with one of
    // its sums.
    double launch, latency, workgroup, sum, pass, partial_sum;
} Rates;

static inline double cube(double value) { return value * value * value; }

// Three things go on at once on the busiest unit, and blur where they take about as long: arithmetic, the
// unit's own loads, and memory's traffic.
static inline double modelled_cycles(const Grid *grid, const Rates *rates) {
    enum { LONE_TOKEN_ROWS = 8, FEED_BYTES = 64 };
    const double down = ceil(grid->rows / grid->tile_rows), rows = grid->rows / down;
    const double workgroups = grid->groups * down * ceil(grid->columns / grid->tile_columns) * grid->splits;
    const double rounds = ceil(workgroups / grid->units),
                 k = ceil(grid->split_k / grid->step_k) * grid->step_k;

    const double products =
        fmax(grid->tile_rows, LONE_TOKEN_ROWS) * grid->tile_columns * grid->product_bits / 16 / rates->macs;
    // A unit's only decoding workgroup has no other to dequantise while it waits.
    const int is_alone = grid->streams && grid->tile_rows <= 16 && workgroups <= grid->units;
    const double dequantize = rates->dequantize * (is_alone ? 1.6 : 1);
    const double arithmetic = rounds * k *
                              (products * (rates->matrix_cost * (grid->streams ? rates->stream_cost : 1) +
                                           grid->promotes * rates->promotion_cost) +
                               grid->dequantized_rows * dequantize);
    const double tile_bits = rows * grid->a_bits + fmin(grid->tile_columns, grid->columns) * grid->b_bits;
    const double loads = rounds * grid->split_k * tile_bits / 8 / FEED_BYTES * rates->feed_cost +
                         ceil(grid->split_k / grid->k_in_flight) * rates->latency;
    const double outputs = grid->groups * grid->rows * grid->columns;
    const double bits =
        grid->groups * (grid->rows * grid->a_bits + grid->columns * grid->b_bits) * grid->k + 16 * outputs;
    const double traffic = bits / 8 / grid->units / rates->memory * rates->memory_cost;

    const double ends = rates->launch + rounds * (rates->workgroup + rows * grid->tile_columns * rates->sum);
    const double pass = rates->pass + outputs * grid->splits / grid->units * rates->partial_sum;
    return ends + cbrt(cube(arithmetic) + cube(loads) + cube(traffic)) + (grid->splits > 1 ? pass : 0);
}
