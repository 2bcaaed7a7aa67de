// Launches a tile kernel, and the pass that adds its splits of K.
#include <stdlib.h>
#include <string.h>

#include "ops/sm90/launch.h"

static bool has_runs_along_columns(const PixelView *view, int64_t columns) {
    return view->column_stride == 1 && (uintptr_t)view->data % PIECE_BYTES == 0 &&
           (columns | view->pixel_stride | view->line_stride | view->image_stride) % PIECE_ELEMENTS == 0;
}

static bool has_runs(const PixelView *view, bool along_rows, int64_t columns) {
    return along_rows ? has_runs_along_rows(view) : has_runs_along_columns(view, columns);
}

static bool is_absent_or_in_runs(const PixelView *view, ElementType type, bool along_rows, int64_t columns) {
    return !view->data || (type != FP32 && has_runs(view, along_rows, columns));
}

Output with_store_order(Output out, TileProblem problem) {
    const PixelView *view = &out.view;
    out.along_rows = problem.rows > 1 && (problem.groups * problem.columns == 1 ||
                                          llabs(view->pixel_stride) < llabs(view->column_stride));
    out.in_pieces =
        !out.bias.row_stride && has_runs(view, out.along_rows, problem.columns) &&
        is_absent_or_in_runs(&out.residual, out.residual_type, out.along_rows, problem.columns) &&
        is_absent_or_in_runs(&out.multiplier, out.multiplier_type, out.along_rows, problem.columns);
    return out;
}

// Columns are scaled here, and the reduction does the rest.
static Output partial_output(void *data, TileProblem problem, const Output *whole) {
    const bool along_rows = whole->along_rows;
    const PixelAxis axes[] = {
        {1, 0}, {1, 0}, {problem.rows, along_rows ? 1 : problem.groups * problem.columns}};
    const Output out = {.view = view_of(data, axes, along_rows ? problem.rows : 1),
                        .scale = whole->scale,
                        .input_scale = whole->input_scale,
                        .has_factors = whole->has_factors,
                        .alpha = whole->alpha,
                        .type = FP32,
                        .scale_format = whole->scale_format,
                        .doubles = whole->doubles};
    return with_store_order(out, problem);
}

static bool launch_reduce(const TileLaunch *product, Output out, int splits, const Queue *queue,
                          Error *error) {
    const int64_t rows = product->problem.rows, columns = product->problem.groups * product->problem.columns;
    out.scale.data = NULL;
    out.input_scale = NULL;
    out.doubles = false;
    out.alpha = 1;
    ReduceArgs args = {out, product->partial_sums, divisor_of(out.along_rows ? rows : columns),
                       (int32_t)(rows * columns), splits};
    const Launch launch = {
        .kernel = "tile_reduce",
        .grid = {(unsigned)ceil_div(args.count / (out.in_pieces ? PIECE_ELEMENTS : 1), PASS_THREADS), 1},
        .threads = PASS_THREADS,
        .args = &args,
        .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}

// Without printf, which an eager call would feel.
static Text kernel_name(TilePlan plan, ElementType type) {
    Text name = {""};
    char *end = stpcpy(stpcpy(stpcpy(name.chars, plan.variant->operation), "_"), plan.variant->name);
    if (plan.shape->name) end = stpcpy(stpcpy(end, "_"), plan.shape->name);
    if (plan.variant->is_typed) stpcpy(end, type == FP16 ? "_fp16" : "_bf16");
    return name;
}

static Output output_for(const TileLaunch *product, const Device *device) {
    Output out = with_store_order(product->out, product->problem);
    if (!out.along_rows) return out;
    // Whether there are runs depends on the number of rows, and they round a scale and a bias together.
    const bool is_scaled = out.scale.data || out.input_scale || out.has_factors;
    if (product->is_grouped || (device->is_batch_invariant && is_scaled)) out.in_pieces = false;
    if (product->product_rows % PIECE_ELEMENTS) out.along_rows = out.in_pieces = false;
    return out;
}

static int64_t grid_rows(const TileLaunch *product) {
    const int64_t rows = product->problem.rows, each = product->product_rows;
    return each ? rows / each * round_up(each, tile_rows(product)) : rows;
}

bool launch_tiles(const TileLaunch *product, const Queue *queue, Error *error) {
    enum { RASTER_ROWS = 1024 };
    const TileProblem problem = product->problem;
    const TilePlan plan = product->plan;
    const TileShape *shape = plan.shape;
    const Output out = output_for(product, &queue->device);
    const int64_t cluster = plan.variant->cluster, run = larger(plan.run, 1), rows = grid_rows(product);
    const int64_t tiles = round_up(ceil_div(rows, tile_rows(product)), cluster) *
                          ceil_div(problem.columns, run * tile_columns(product));
    TileArgs *args = product->args;
    args->rows = (int32_t)rows;
    args->columns = (int32_t)problem.columns;
    args->k = (int32_t)problem.k;
    args->out = leaves_partial_sums(plan) ? partial_output(product->partial_sums, problem, &out) : out;
    args->schedule = (Schedule){.splits = plan.splits,
                                .split_k = plan.split_k,
                                .split_stride = problem.groups * problem.rows * problem.columns,
                                .raster_rows = RASTER_ROWS,
                                .tiles_down = divisor_of(ceil_div(problem.rows, tile_rows(product))),
                                .tiles = (int32_t)tiles,
                                .in_order = plan.in_order,
                                .run = (int32_t)run,
                                .counter = product->counter};

    const Text kernel = kernel_name(plan, product->type);
    Launch launch = {.kernel = kernel.chars,
                     .grid = {(unsigned)tiles, (unsigned)(problem.groups * plan.splits)},
                     .threads = (unsigned)(group_waves(plan) * queue->device.target->wave_size),
                     .tile = {shape->rows, shape->columns, step_k_of(plan)},
                     .splits = plan.splits,
                     .cluster = (unsigned)cluster,
                     .args = args,
                     .args_bytes = product->args_bytes};
    TmaTensor tensors[TENSOR_MAPS];
    if (shape->family == HOPPER && !product->plan.variant->streams)
        adapt_to_sm90(product, &queue->device, tensors, &launch);
    return queue_launch(queue, &launch, error) &&
           (!leaves_partial_sums(plan) || launch_reduce(product, out, plan.splits, queue, error));
}
