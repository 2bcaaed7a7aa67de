#include <stdlib.h>
#include <string.h>

#include "ops/tile/tile.h"
#include "scaled/args.h"

static bool has_runs_along_columns(const PixelView *view, int64_t columns) {
    return view->column_stride == 1 && (uintptr_t)view->data % PIECE_BYTES == 0 &&
           (columns | view->pixel_stride | view->line_stride | view->image_stride) % PIECE_ELEMENTS == 0;
}

static bool has_runs(const PixelView *view, bool along_rows, int64_t columns) {
    return along_rows ? has_runs_along_rows(view) : has_runs_along_columns(view, columns);
}

Output with_store_order(Output out, TileProblem problem) {
    const PixelView *view = &out.view, *residual = &out.tail.residual;
    out.along_rows = problem.rows > 1 && (problem.groups * problem.columns == 1 ||
                                          llabs(view->pixel_stride) < llabs(view->column_stride));
    out.in_pieces = !out.bias.row_stride && has_runs(view, out.along_rows, problem.columns) &&
                    (!residual->data ||
                     (out.tail.residual_type != FP32 && has_runs(residual, out.along_rows, problem.columns)));
    return out;
}

// Columns are scaled here, and the reduction does the rest.
static Output partial_output(void *data, TileProblem problem, const Output *whole) {
    const bool along_rows = whole->along_rows;
    const PixelAxis axes[] = {
        {1, 0}, {1, 0}, {problem.rows, along_rows ? 1 : problem.groups * problem.columns}};
    const Output out = {.view = view_of(data, axes, along_rows ? problem.rows : 1),
                        .scale = whole->scale,
                        .tail.input_scale = whole->tail.input_scale,
                        .type = FP32,
                        .scale_format = whole->scale_format};
    return with_store_order(out, problem);
}

static bool launch_reduce(const TileLaunch *product, Output out, int splits, const Queue *queue,
                          Error *error) {
    const int64_t rows = product->problem.rows, columns = product->problem.groups * product->problem.columns;
    out.scale.data = NULL;
    out.tail.input_scale = NULL;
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

// Widening workgroups that start early may pair up on a CU while another has none, and then take twice as
// long. So where each can have its own, they ask for over half its LDS. Larger clusters would no longer all
// fit.
static unsigned lds_bytes(const TileLaunch *product, int64_t workgroups, const Device *device) {
    enum { OVER_HALF = 120 << 10 };
    const TilePlan plan = product->plan;
    const TileShape *shape = plan.shape;
    if (!shape->persistent)
        return (unsigned)(shape->stages * (shape->rows + shape->columns) * STEP_PIECES * PIECE_BYTES);
    const bool stays_alone =
        dequantizes(plan.variant) && !product->is_grouped && plan.splits <= 2 && workgroups <= device->units;
    return (unsigned)larger(PERSISTENT_LDS_BYTES(shape->persistent), stays_alone ? OVER_HALF : 0);
}

// A resident workgroup keeps to one layer of the grid. Grouped tiles differ in cost, so with no counter they
// are left to the hardware to share out.
static int64_t groups_across(const TileLaunch *product, int64_t tiles, int64_t layers, const Device *device) {
    const int64_t persistent = product->plan.shape->persistent;
    return persistent && layers == 1 && (product->counter || !product->is_grouped)
               ? smaller(tiles, persistent * device->units)
               : tiles;
}

static int step_k(TilePlan plan) {
    const bool takes_whole_lines = plan.shape->persistent && dequantizes(plan.variant);
    return takes_whole_lines ? PERSISTENT_STEP_K(DEQUANTIZED, plan.shape->rows) : plan.variant->step_k;
}

// Once its arguments are filled in.
static void describe_tma_tensors(const TileLaunch *product, TmaTensor *sources) {
    const TileProblem problem = product->problem;
    sources[MAP_OF_A] = product->a;
    sources[MAP_OF_B] = product->b;
    const int64_t columns = product->first_column + problem.groups * problem.columns;
    sources[MAP_OF_OUT] = product->plan.shape->rows >= TMA_STORE_SIDE
                              ? output_for_tma(&product->args->out, problem.rows, columns)
                              : (TmaTensor){0};
    sources[EDGE_MAP_OF_A] = product->is_grouped ? (TmaTensor){0} : edge_for_tma(product->a, problem.rows);
    sources[EDGE_MAP_OF_B] =
        product->b.rank == 2 ? edge_for_tma(product->b, problem.columns) : (TmaTensor){0};
}

bool launch_tiles(const TileLaunch *product, const Queue *queue, Error *error) {
    const TileProblem problem = product->problem;
    const TilePlan plan = product->plan;
    const TileShape *shape = plan.shape;
    Output out = with_store_order(product->out, problem);
    if (product->is_grouped && out.along_rows) out.in_pieces = false;
    const int64_t cluster = plan.variant->cluster, run = larger(plan.run, 1);
    const int64_t tiles = round_up(ceil_div(problem.rows, tile_rows(product)), cluster) *
                          ceil_div(problem.columns, run * tile_columns(product));
    *product->args = (TileArgs){
        .out = leaves_partial_sums(plan) ? partial_output(product->partial_sums, problem, &out) : out,
        .rows = (int32_t)problem.rows,
        .columns = (int32_t)problem.columns,
        .k = (int32_t)problem.k,
        .splits = plan.splits,
        .split_k = plan.split_k,
        .tiles = (int32_t)tiles,
        .run = (int32_t)run,
        .split_stride = splits_in_cluster(plan) ? 0 : problem.groups * problem.rows * problem.columns,
        .counter = product->counter};

    const Text kernel = kernel_name(plan, product->type);
    const int64_t layers = problem.groups * plan.splits;
    TmaTensor sources[TENSOR_MAPS];
    if (shape->persistent) describe_tma_tensors(product, sources);
    const Launch launch = {
        .kernel = kernel.chars,
        .grid = {(unsigned)groups_across(product, tiles, layers, &queue->device), (unsigned)layers},
        .threads = (unsigned)(group_waves(plan) * queue->device.target->wave_size),
        .tile = {shape->rows, shape->columns, step_k(plan)},
        .splits = plan.splits,
        .cluster = (unsigned)cluster,
        .cluster_height = splits_in_cluster(plan) ? (unsigned)plan.splits : 1,
        .args = product->args,
        .args_bytes = product->args_bytes,
        .large_lds_bytes = lds_bytes(product, tiles * layers, &queue->device),
        .sources = shape->persistent ? sources : NULL};
    return queue_launch(queue, &launch, error) &&
           (!leaves_partial_sums(plan) || launch_reduce(product, out, plan.splits, queue, error));
}
