#include "core/log.h"
#include "ops/scaled/small.h"
#include "ops/sm90/scaled.h"

// Offsets count elements.
static void advance_tokens(ScaledGemm *gemm, TokenAxis offsets) {
    if (offsets.x) gemm->a.codes.data += offsets.x * (PIECE_BYTES >> gemm->a.codes.run_log2);
    if (offsets.scale) gemm->a.scales.data += offsets.scale * (format_bits(gemm->a.scale_format) / 8);
    advance(&gemm->bias, gemm->bias_type, offsets.bias);
    advance(&gemm->finish.residual, gemm->finish.residual_type, offsets.residual);
    advance(&gemm->out, gemm->out_type, offsets.out);
}

static ScaledGemm rows_from(ScaledGemm gemm, int64_t row, int64_t most) {
    ScaleMap *map = &gemm.scale_map;
    const bool has_parts = map->parts.count; // whose scales stay, as the table finds them from the start
    const char *scales = gemm.b.scales.data;
    advance_operand(&gemm.b, row);
    if (has_parts) map->parts.first_row = (int32_t)row;
    if (has_parts && gemm.b.scaling == GROUP_SCALED) gemm.b.scales.data = scales;
    if (map->zeros.data) map->zeros.data = item_at(&map->zeros, row, 0);
    if (gemm.row_scale.data && !has_parts)
        gemm.row_scale.data = (char *)gemm.row_scale.data +
                              row * gemm.row_scale.column_stride * (format_bits(gemm.row_scale_format) / 8);
    advance(&gemm.bias, gemm.bias_type, row * gemm.bias.column_stride);
    advance(&gemm.finish.residual, gemm.finish.residual_type, row * gemm.finish.residual.column_stride);
    advance(&gemm.out, gemm.out_type, row * gemm.out.column_stride);
    gemm.rows = smaller(gemm.rows - row, most);
    return gemm;
}

// Leaves in `args` what the tiles then read.
static bool dequantize_tokens(const ScaledGemm *gemm, bool is_aligned, const ScaledPlan *plan,
                              char *workspace, TileArgs *args, const Queue *queue, Error *error) {
    const int64_t row_pieces = round_up(gemm->k, MX_BLOCK) / PIECE_ELEMENTS;
    DequantizeArgs pass = {.from = gemm->a,
                           .to = workspace,
                           // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): the plan asked for one
                           .flagged_rows = (uint32_t *)(workspace + plan->flags_offset),
                           .rows = (int32_t)gemm->tokens,
                           .k = (int32_t)gemm->k,
                           .row_pieces = (int32_t)row_pieces,
                           .workgroups = (int32_t)smaller(gemm->tokens, queue->device.max_grid),
                           .is_aligned = is_aligned};
    args->a.codes = plain_view(workspace, row_pieces * PIECE_BYTES, 2, code_run_log2(AS_BF16));
    if (is_quantized(gemm->a.format)) args->a.format = AS_BF16;
    args->flagged_rows = gemm->a.scaling == MX_SCALED ? pass.flagged_rows : NULL;
    const Launch launch = {.kernel = "scaled_dequantize",
                           .grid = {(unsigned)pass.workgroups, 1},
                           .threads = (unsigned)(DEQUANTIZE_WAVES * queue->device.target->wave_size),
                           .args = &pass,
                           .args_bytes = sizeof pass};
    return launch_spread(launch, queue, error);
}

TileLaunch scaled_launch(const ScaledGemm *gemm, Activation activation, const ScaledVariant *variant,
                         TilePlan tiles, const Target *target, TileArgs *args) {
    const PixelAxis tokens[] = {{1, 0}, {1, 0}, {gemm->tokens, gemm->out.row_stride}};
    args->b = gemm->b;
    args->scale_map = gemm->scale_map;
    args->b.format = stored_b_format(gemm, target);
    TileLaunch launch = {.plan = tiles,
                         .type = gemm->a.format == AS_FP16 ? FP16 : BF16,
                         .out = {.view = view_of(gemm->out.data, tokens, gemm->out.column_stride),
                                 .bias = gemm->bias,
                                 .scale = gemm->row_scale,
                                 .activation = activation,
                                 .type = gemm->out_type,
                                 .bias_type = gemm->bias_type,
                                 .scale_format = gemm->row_scale_format,
                                 .doubles = args->b.format != gemm->b.format},
                         .args = args,
                         .args_bytes = sizeof *args,
                         .halves_rows =
                             variant->kind == STREAMED && splits_tokens(gemm->a.format, gemm->b.format),
                         .halves_columns = activation.up_rows != 0,
                         .is_grouped = args->groups.count != 0};
    if (tiles.shape->persistent) describe_scaled_for_tma(gemm, variant, &launch);
    return launch;
}

static bool multiply(const ScaledGemm *gemm, const ScaledPlan *plan, char *workspace, TileArgs *args,
                     const Queue *queue, Error *error) {
    TileLaunch launch =
        scaled_launch(gemm, gemm->finish.activation, plan->variant, plan->tiles, queue->device.target, args);
    launch.out.residual = finishing_output(&gemm->finish, gemm->out, gemm->out_type, gemm->tokens).residual;
    launch.out.residual_type = gemm->finish.residual_type;
    launch.problem = (TileProblem){1, gemm->tokens, finished_columns(&gemm->finish, gemm->rows), gemm->k};
    launch.partial_sums = workspace ? workspace + plan->partial_offset : NULL;
    return launch_tiles(&launch, queue, error);
}

static bool multiply_and_redo(const ScaledGemm *gemm, const ScaledPlan *plan, char *workspace, TileArgs args,
                              const Queue *queue, Error *error) {
    const uint32_t *flagged_rows = args.flagged_rows;
    args.flagged_rows = NULL;
    if (!multiply(gemm, plan, workspace, &args, queue, error)) return false;
    const ScaledProblem any = {.gemm = *gemm, .needs_gather = true};
    ScaledPlan gather = {0};
    gather.variant =
        choose_scaled_variant(&any, invariant_reference, &queue->device, "gather", &gather.tiles, error);
    const int64_t most = queue->device.max_grid / ceil_div(gemm->rows, GATHER_COLUMNS) * GATHER_ROWS;
    for (int64_t token = 0; token < gemm->tokens; token += most) {
        const ScaledGemm part = scaled_tokens_from(*gemm, token, most);
        TileArgs own = {.a = part.a,
                        .given_a = part.a,
                        .flagged_rows = flagged_rows + token,
                        .redoes_flagged_rows = true};
        gather.tiles =
            plan_tiles((TileProblem){1, part.tokens, part.rows, part.k}, &queue->device, gather.tiles);
        if (!multiply(&part, &gather, NULL, &own, queue, error)) return false;
    }
    return true;
}

static bool run_on_gpu(const ScaledGemm *gemm, bool is_aligned, const ScaledPlan *plan, char *workspace,
                       const Queue *queue, Error *error) {
    if (plan->is_small) return launch_small(gemm, queue, error);
    for (int64_t token = 0; token < gemm->tokens; token += plan->launch_tokens) {
        const ScaledGemm tokens = scaled_tokens_from(*gemm, token, plan->launch_tokens);
        TileArgs args = {.a = tokens.a, .given_a = tokens.a};
        if (plan->dequantizes &&
            !dequantize_tokens(&tokens, is_aligned, plan, workspace, &args, queue, error))
            return false;
        for (int64_t row = 0; row < gemm->rows; row += plan->launch_rows) {
            const ScaledGemm part = rows_from(tokens, row, plan->launch_rows);
            if (!(plan->redoes_flagged_rows && args.flagged_rows
                      ? multiply_and_redo(&part, plan, workspace, args, queue, error)
                      : multiply(&part, plan, workspace, &args, queue, error)))
                return false;
        }
    }
    return true;
}

ScaledGemm unfinished_scaled(ScaledGemm gemm, void *sums) {
    gemm.out = (MatrixView){sums, gemm.rows, 1};
    gemm.out_type = FP32;
    gemm.finish = (Finish){0};
    return gemm;
}

bool scaled_run(const ScaledProblem *problem, const ScaledPlan *plan, char *workspace, const Queue *queue,
                Error *error) {
    if (logs_plans(queue)) log_once(scaled_plan_text(problem, &queue->device, plan).chars);
    if (!problem->gemm.tokens || !problem->gemm.rows) return true;
    const bool is_aligned = has_loadable_codes(problem, &problem->gemm.a);
    for (int64_t index = 0; index < repeat_count(&problem->repeats); index++) {
        ScaledGemm gemm = problem->gemm;
        advance_tokens(&gemm, repeat_offsets(&problem->repeats, index));
        const FinishJob job = {gemm.finish, (const float *)workspace, gemm.out, gemm.out_type, gemm.tokens,
                               gemm.rows};
        if (plan->sums_bytes) gemm = unfinished_scaled(gemm, workspace);
        if (!(plan->cpu.kernels
                  ? cpu_scaled_gemm(&gemm, plan->cpu, error)
                  : run_on_gpu(&gemm, is_aligned, plan, workspace ? workspace + plan->sums_bytes : NULL,
                               queue, error)) ||
            (plan->sums_bytes && !run_finish(&job, queue, error)))
            return false;
    }
    return finish_queue(queue, error);
}
