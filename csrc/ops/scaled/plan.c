// Chooses among the scaled GEMM's variants, and the passes that go before one.
#include <inttypes.h>
#include <math.h>

#include "ops/scaled/scaled.h"
#include "ops/sm90/cost.h"
#include "ops/workspace.h"

// What one grid and the workspace can take. A part of the weight keeps to its preshuffle groups and its
// blocks of scales.
static void plan_launches(const ScaledGemm *gemm, const Device *device, ScaledPlan *plan) {
    const ScaledVariant *variant = plan->variant;
    const int64_t tile_tokens = variant->kind == TILED ? SMALLEST_TILE_SIDE : DECODE_TOKENS / 2;
    const int64_t tile_rows = variant->kind == TILED ? SMALLEST_TILE_SIDE : plan->tiles.shape->columns;
    const int64_t grid = larger(device->max_grid / variant->tile.cluster, 1);
    plan->launch_rows = smaller(larger(gemm->rows, 1), power_of_two_below(smaller(grid, 4096) * tile_rows));
    const int64_t splits = plan->tiles.splits > 1 ? plan->tiles.splits : 0;
    const int64_t room = MAX_SCALED_WORKSPACE - WORKSPACE_ALIGNMENT;
    const int64_t token_bytes = (int64_t)plan->dequantizes * 2 * round_up(gemm->k, MX_BLOCK) +
                                (int64_t)sizeof(float) * (1 + splits * plan->launch_rows);
    int64_t most = smaller(room / token_bytes, grid / ceil_div(plan->launch_rows, tile_rows) * tile_tokens);
    if (splits) most = smaller(most, larger((int64_t)device->max_grid * PASS_THREADS / plan->launch_rows, 1));
    plan->launch_tokens = even_part(gemm->tokens, most, LARGEST_TILE_SIDE);
}

// Small workgroups on a CU hide each other's starts and ends. So one gets as few waves as fill the chip, and
// as leave each a moderate run of K.
int stream_waves(int64_t workgroups, int64_t k, const TileShape *shape, const Device *device) {
    enum { FULL_WAVES = 4, MOST_STEPS = 12, LEAST_STEPS = 2 };
    const int64_t steps = ceil_div(k, SCALE_BLOCK);
    int waves = shape->waves;
    for (; waves > 1; waves /= 2) {
        const bool half_fill = workgroups * waves / 2 >= (int64_t)FULL_WAVES * device->units;
        const bool half_suffice = steps <= (waves > 2 ? MOST_STEPS : LEAST_STEPS) * waves / 2;
        if (waves / 2 < steps && !(half_fill && half_suffice)) break;
    }
    return waves;
}

// A split costs a second launch. It pays where CUs would idle, at the start or in a last round of workgroups.
// The constants were fitted on an H100, in units of what one wave's step adds to a CU's time.
static int stream_splits(const ScaledGemm *gemm, const Device *device, const TileShape *shape) {
    enum { ROUND_STEP = 30, SECOND_LAUNCH = 60, MANY_ROUNDS = 8 };
    const double extra_steps = 1.6;
    const int64_t groups = ceil_div(gemm->tokens, shape->rows) * ceil_div(gemm->rows, shape->columns);
    int best = 1;
    double least = INFINITY;
    for (int splits = 1; splits <= MAX_SPLIT_K && groups < (int64_t)MANY_ROUNDS * device->units; splits++) {
        const int64_t k = ceil_div(gemm->k, splits);
        const int waves = stream_waves(groups * splits, k, shape, device);
        const int64_t of_unit = ceil_div(groups * splits, device->units) * waves;
        const double cost = ((double)ceil_div(k, (int64_t)SCALE_BLOCK * waves) + extra_steps) *
                                (double)(of_unit + ROUND_STEP * ceil_div(of_unit, shape->waves)) +
                            (splits > 1 ? SECOND_LAUNCH : 0);
        if (cost >= least) continue;
        best = splits;
        least = cost;
    }
    return best;
}

static TileProblem one_launch(const ScaledGemm *gemm, const ScaledPlan *plan) {
    return (TileProblem){1, plan->launch_tokens, plan->launch_rows, gemm->k};
}

static void plan_workspace(const ScaledGemm *gemm, ScaledPlan *plan) {
    const int64_t tokens = plan->dequantizes ? plan->launch_tokens : 0;
    plan->flags_offset = tokens * 2 * round_up(gemm->k, MX_BLOCK);
    plan->partial_offset =
        round_up(plan->flags_offset + tokens * (int64_t)sizeof(uint32_t), WORKSPACE_ALIGNMENT);
    plan->workspace_bytes =
        gemm->tokens && gemm->rows
            ? plan->partial_offset + partial_sums_bytes(one_launch(gemm, plan), plan->tiles)
            : 0;
}

bool scaled_plan(const ScaledProblem *problem, const Device *device, const char *variant, int splits,
                 ScaledPlan *plan, Error *error) {
    const ScaledGemm *gemm = &problem->gemm;
    *plan = (ScaledPlan){0};
    if (device->target->platform == CPU)
        return plan_cpu((double)gemm->tokens * (double)gemm->rows * (double)gemm->k, device, variant,
                        &plan->cpu, error);
    enum { FILLS_ANY_CHIP = 1 << 20 };
    const TileProblem size = {1, smaller(larger(gemm->tokens, 1), FILLS_ANY_CHIP),
                              smaller(larger(gemm->rows, 1), FILLS_ANY_CHIP), gemm->k};
    plan->variant = choose_scaled_variant(problem, size, device, variant, &plan->tiles, error);
    if (!plan->variant) return false;
    plan->dequantizes = needs_dequantizing_pass(problem, plan->variant);
    plan->tiles.has_mx_rows = suits_dequantizing_producer(problem, plan->variant);
    if (splits) plan->tiles.splits = splits;
    if (plan->variant->kind != TILED) {
        plan->tiles.shape = fixed_shape(plan->variant, device);
        if (!plan->tiles.splits) plan->tiles.splits = stream_splits(gemm, device, plan->tiles.shape);
    }
    plan_launches(gemm, device, plan);
    plan->tiles = plan_tiles(one_launch(gemm, plan), device, plan->tiles);
    if (plan->variant->kind == STREAMED)
        plan->tiles.waves = stream_waves(tile_count(size, plan->tiles.shape) * plan->tiles.splits,
                                         plan->tiles.split_k, plan->tiles.shape, device);
    if (dequantizes_in_producer(one_launch(gemm, plan), device, plan->tiles)) plan->dequantizes = false;
    plan_workspace(gemm, plan);
    if (plan->workspace_bytes <= MAX_SCALED_WORKSPACE) return true;
    plan->tiles.splits = 1; // they were the plan's own idea, and the dequantised tokens leave them no room
    plan->tiles = plan_tiles(one_launch(gemm, plan), device, plan->tiles);
    plan_workspace(gemm, plan);
    return true;
}

Text scaled_plan_text(const ScaledProblem *problem, const Device *device, const ScaledPlan *plan) {
    const ScaledGemm *gemm = &problem->gemm;
    Text text = {""};
    append(&text, "%s %s by %s%s M=%" PRId64 " N=%" PRId64 " K=%" PRId64 " on %s: ",
           scaled_names[problem->operation].function, dtype_text(dtype_of_format(gemm->a.format)).chars,
           gemm->is_shuffled ? "preshuffled " : "", dtype_text(dtype_of_format(gemm->b.format)).chars,
           gemm->tokens, gemm->rows, gemm->k, device->target->name);
    if (plan->cpu.kernels)
        describe_cpu(&text, plan->cpu);
    else
        describe_tiles(&text, one_launch(gemm, plan), plan->tiles);
    if (plan->dequantizes)
        append(&text, ", after dequantising %" PRId64 " tokens at a time", plan->launch_tokens);
    describe_repeats(&text, &problem->repeats);
    return text;
}
