#include "ops/sm90/launch.h"

#include "ops/sm90/tensors.h"

// Dequantising workgroups that start early may pair up on a CU while another has none, and then take twice as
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

// A persistent workgroup keeps to one layer of the grid. Grouped tiles differ in cost, so with no counter
// they are left to the hardware to share out.
static int64_t groups_across(const TileLaunch *product, int64_t tiles, int64_t layers, const Device *device) {
    const int64_t persistent = product->plan.shape->persistent;
    return layers == 1 && (product->counter || !product->is_grouped)
               ? smaller(tiles, persistent * device->units)
               : tiles;
}

static void describe_tma_tensors(const TileLaunch *product, TmaTensor *sources) {
    const TileProblem problem = product->problem;
    sources[MAP_OF_A] = product->a;
    sources[MAP_OF_B] = product->b;
    const int64_t columns = product->first_column + problem.groups * problem.columns;
    sources[MAP_OF_OUT] = product->plan.shape->rows >= TMA_STORE_SIDE
                              ? output_for_tma(&product->args->out, problem.rows, columns)
                              : (TmaTensor){0};
    sources[EDGE_MAP_OF_A] =
        product->is_grouped
            ? (TmaTensor){0}
            : edge_for_tma(product->a, product->product_rows ? product->product_rows : problem.rows);
    sources[EDGE_MAP_OF_B] =
        product->b.rank == 2 ? edge_for_tma(product->b, problem.columns) : (TmaTensor){0};
}

void adapt_to_sm90(const TileLaunch *product, const Device *device, TmaTensor tensors[TENSOR_MAPS],
                   Launch *launch) {
    const TilePlan plan = product->plan;
    Schedule *schedule = &product->args->schedule;
    // Tiles that a counter hands out drift apart along K. With a long one, they find each other's rows in the
    // L2 only in a low raster group.
    if (product->counter && product->problem.k > 8192) schedule->raster_rows /= 2;
    launch->large_lds_bytes = lds_bytes(product, (int64_t)launch->grid[0] * launch->grid[1], device);
    if (!plan.shape->persistent) return;
    launch->grid[0] = (unsigned)groups_across(product, launch->grid[0], launch->grid[1], device);
    if (dequantizes(plan.variant)) launch->tile[2] = PERSISTENT_STEP_K(DEQUANTIZED, plan.shape->rows);
    if (splits_in_cluster(plan)) {
        launch->cluster_height = (unsigned)plan.splits;
        schedule->split_stride = 0;
    }
    describe_tma_tensors(product, tensors);
    launch->sources = tensors;
}
