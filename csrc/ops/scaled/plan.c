// Chooses among the scaled GEMM's variants, and the passes that go before one.
#include <inttypes.h>
#include <string.h>

#include "ops/scaled/small.h"
#include "ops/sm90/cost.h"
#include "ops/workspace.h"

// What one grid and the workspace can take. A part of the weight keeps to its preshuffle groups and its
// blocks of scales.
static void plan_launches(const ScaledGemm *gemm, const Device *device, ScaledPlan *plan) {
    const ScaledVariant *variant = plan->variant;
    const int64_t tile_tokens =
        variant->kind == TILED ? SMALLEST_TILE_SIDE : ceil_div(plan->tiles.shape->rows, 2);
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

static bool plan_gemm(const ScaledProblem *problem, const Device *device, const char *variant, int splits,
                      ScaledPlan *plan, Error *error) {
    const ScaledGemm *gemm = &problem->gemm;
    *plan = (ScaledPlan){0};
    if (device->target->platform == CPU)
        return plan_cpu((double)gemm->tokens * (double)gemm->rows * (double)gemm->k, device, variant,
                        &plan->cpu, error);
    enum { FILLS_ANY_CHIP = 1 << 20 };
    const TileProblem size = {1, smaller(larger(gemm->tokens, 1), FILLS_ANY_CHIP),
                              smaller(larger(gemm->rows, 1), FILLS_ANY_CHIP), gemm->k};
    ScaledProblem asked = *problem;
    asked.splits = splits;
    plan->variant = choose_scaled_variant(&asked, size, device, variant, &plan->tiles, error);
    if (!plan->variant) return false;
    plan->dequantizes = needs_dequantizing_pass(problem, plan->variant);
    if (splits) plan->tiles.splits = splits;
    if (device->is_batch_invariant) {
        if (!plan->tiles.splits) plan->tiles.splits = invariant_splits(gemm->rows, gemm->k, device);
        plan->tiles.has_mx_rows = false; // a producer's flags are for the whole tile
        plan->redoes_flagged_rows = plan->dequantizes && gemm->a.scaling == MX_SCALED;
    }
    plan_launches(gemm, device, plan);
    plan->tiles = plan_tiles(one_launch(gemm, plan), device, plan->tiles);
    if (dequantizes_in_producer(one_launch(gemm, plan), device, plan->tiles)) plan->dequantizes = false;
    plan_workspace(gemm, plan);
    if (plan->workspace_bytes <= MAX_SCALED_WORKSPACE) return true;
    plan->tiles.splits = 1; // they were the plan's own idea, and the dequantised tokens leave them no room
    plan->tiles = plan_tiles(one_launch(gemm, plan), device, plan->tiles);
    plan_workspace(gemm, plan);
    return true;
}

static bool finishes_itself(const ScaledGemm *gemm, const ScaledPlan *plan) {
    const Activation activation = gemm->finish.activation;
    if (plan->cpu.kernels || plan->variant->kind != STREAMED || plan->tiles.splits > 1) return false;
    return !activation.up_rows || (plan->launch_rows >= gemm->rows && reaches_gates(gemm, activation) &&
                                   !gate_seam(gemm, activation));
}

bool scaled_plan(const ScaledProblem *problem, const Device *device, const char *variant, int splits,
                 ScaledPlan *plan, Error *error) {
    const ScaledGemm *gemm = &problem->gemm;
    if (splits <= 1 && can_take_as_small(problem, device) &&
        (variant ? strcmp(variant, SMALL_VARIANT) == 0
                 : !device->is_batch_invariant && is_small(gemm, device))) {
        *plan = (ScaledPlan){.is_small = true};
        return true;
    }
    if (!has_finish(&gemm->finish)) return plan_gemm(problem, device, variant, splits, plan, error);
    ScaledProblem tried = *problem;
    tried.must_stream = gemm->tokens <= DECODE_TOKENS && !variant;
    if (!plan_gemm(&tried, device, variant, tried.must_stream ? 1 : splits, plan, error)) return false;
    if (finishes_itself(gemm, plan)) return true;
    tried.must_stream = false;
    tried.gemm = unfinished_scaled(*gemm, NULL);
    plan_gemm(&tried, device, variant, splits, plan, error);
    plan->sums_bytes = finish_bytes(gemm->tokens, gemm->rows);
    plan->workspace_bytes += plan->sums_bytes;
    return true;
}

Text scaled_plan_text(const ScaledProblem *problem, const Device *device, const ScaledPlan *plan) {
    const ScaledGemm *gemm = &problem->gemm;
    Text text = {""};
    append(&text, "%s %s by %s%s M=%" PRId64 " N=%" PRId64 " K=%" PRId64 " on %s: ",
           scaled_names[problem->operation].function, dtype_text(dtype_of_format(gemm->a.format)).chars,
           gemm->is_shuffled ? "preshuffled " : "", format_text(gemm->b.format).chars, gemm->tokens,
           gemm->rows, gemm->k, device->target->name);
    if (plan->cpu.kernels)
        describe_cpu(&text, plan->cpu);
    else if (plan->is_small)
        describe_small(&text, gemm, device);
    else
        describe_tiles(&text, one_launch(gemm, plan), plan->tiles);
    if (plan->dequantizes)
        append(&text, ", after dequantising %" PRId64 " tokens at a time", plan->launch_tokens);
    if (plan->sums_bytes) append(&text, ", finished by a pass");
    describe_repeats(&text, &problem->repeats);
    return text;
}
