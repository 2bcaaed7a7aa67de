#include "core/log.h"
#include "ops/moe/moe.h"

static bool sort(const Groups *groups, int32_t *rows, uint32_t *counter, const Queue *queue, Error *error) {
    SortArgs args = {groups->routes,
                     groups->ends.view.data,
                     groups->order,
                     rows,
                     counter,
                     groups->rows,
                     workgroups_for(groups->count, queue)};
    return launch_pass("moe_sort", args.workgroups, SORT_THREADS, &args, sizeof args, queue, error);
}

static bool has_whole_pieces(MatrixView rows) {
    return rows.column_stride == 1 && (uintptr_t)rows.data % PIECE_BYTES == 0 &&
           rows.row_stride % PIECE_ELEMENTS == 0;
}

// The activations of one GEMM: where they are, and where they go if they are prepared.
typedef struct {
    MatrixView rows;
    int64_t count;
    ElementType type;
    Prepared prepared;
} Inputs;

static bool prepare(const ExpertGemms *gemms, const StagePlan *stage, Inputs inputs, Groups groups,
                    const Queue *queue, Error *error) {
    const PixelAxis rows[] = {{1, 0}, {1, 0}, {inputs.count, inputs.rows.row_stride}};
    PrepareArgs args = {.job = {.values = view_of(inputs.rows.data, rows, inputs.rows.column_stride),
                                .data = inputs.prepared.rows,
                                .data_scales = inputs.prepared.block_scales,
                                .type = inputs.type,
                                .format = gemms->quantizes_to,
                                .k = (int32_t)gemms->gemm.k,
                                .is_aligned = has_whole_pieces(inputs.rows)},
                        .groups = groups,
                        .preparation = stage->preparation,
                        .scaling = gemms->gemm.b.scaling == MX_SCALED ? MX_SCALED : BLOCK_SCALED,
                        .row_bytes = stage->row_bytes,
                        .workgroups = workgroups_for(groups.rows, queue)};
    return launch_pass(gemms->quantizes_to == INT8 ? "moe_int8_rows" : "moe_prepare", args.workgroups,
                       PREPARE_THREADS, &args, sizeof args, queue, error);
}

static bool run_stage(ExpertGemms gemms, const StagePlan *stage, Inputs inputs, MatrixView out, Groups groups,
                      const Queue *queue, Error *error) {
    gemms.gemm.a = rows_as_operand(inputs.rows, inputs.type);
    gemms.gemm.out = out;
    gemms.gemm.tokens = groups.rows;
    if (stage->preparation) {
        if (!prepare(&gemms, stage, inputs, groups, queue, error)) return false;
        gemms.gemm.a = prepared_rows(&gemms, stage, inputs.type, inputs.prepared);
        groups.gathers = false;
    }
    return launch_experts(&gemms, groups, &stage->gemms, queue, error);
}

static bool combine(const ExpertLayer *layer, const int32_t *rows, const char *hidden, const Queue *queue,
                    Error *error) {
    const int64_t columns = layer->first.gemm.k;
    CombineArgs args = {.routes = layer->routes,
                        .rows = rows,
                        .hidden = hidden,
                        .out = layer->out,
                        .type = layer->type,
                        .columns = (int32_t)columns,
                        .workgroups =
                            workgroups_for(ceil_div(columns, (int64_t)PASS_THREADS * PIECE_ELEMENTS), queue),
                        .is_weighted = !layer->weighs_input,
                        .in_pieces = has_whole_pieces(layer->out) && columns % PIECE_ELEMENTS == 0};
    const Launch launch = {.kernel = "moe_combine",
                           .grid = {(unsigned)layer->tokens, (unsigned)args.workgroups},
                           .threads = PASS_THREADS,
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}

// Waves share a route's K where there are few routes, if that leaves each some loads to keep in flight.
static bool down(const ExpertLayer *layer, MatrixView rows, const Queue *queue, Error *error) {
    enum { ENOUGH_WAVES = MOST_DOWN_WAVES / 2, LEAST_PIECES = 48, LINE_PIECES = 8 };
    const ScaledGemm *gemm = &layer->second.gemm;
    const int64_t top_k = layer->routes.top_k.value, pieces = gemm->k / PIECE_ELEMENTS;
    const int64_t teams = larger(smaller(ENOUGH_WAVES / top_k, pieces / LEAST_PIECES), 1);
    DownArgs args = {.routes = layer->routes,
                     .rows = rows.data,
                     .weights = gemm->b.codes.data,
                     .row_stride = 2 * rows.row_stride,
                     .weight_stride = gemm->b.codes.row_stride,
                     .expert_stride = gemm->b.codes.batch_stride,
                     .bias_stride = layer->second.bias_stride,
                     .bias = gemm->bias,
                     .out = layer->out,
                     .bias_type = gemm->bias_type,
                     .columns = (int32_t)gemm->rows,
                     .is_weighted = !layer->weighs_input,
                     .pieces = (int32_t)pieces,
                     .team_pieces = (int32_t)round_up(ceil_div(pieces, teams), LINE_PIECES),
                     .teams = divisor_of(teams)};
    const Launch launch = {.kernel = layer->type == FP16 ? "moe_down_fp16" : "moe_down_bf16",
                           .grid = {(unsigned)layer->tokens, (unsigned)ceil_div(gemm->rows, DOWN_ROWS)},
                           .threads = (unsigned)(top_k * teams * queue->device.target->wave_size),
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}

static bool run_chunk(const ExpertLayer *layer, const MoePlan *plan, char *workspace, const Queue *queue,
                      Error *error) {
    const Routes *routes = &layer->routes;
    const MatrixView hidden = {workspace + plan->hidden_offset, plan->first.row_bytes / 2, 1};
    const MatrixView intermediate = {workspace + plan->intermediate_offset, plan->second.row_bytes / 2, 1};
    Groups groups = {
        .count = routes->experts, .rows = (int32_t)(layer->tokens * routes->top_k.value), .routes = *routes};
    int32_t *rows = NULL;
    ExpertGemms first = layer->first, second = layer->second;
    if (plan->sorting != UNSORTED) {
        groups.order = (int32_t *)workspace + groups.count;
        rows = groups.order + groups.rows;
    }
    if (plan->sorting == SORTED_BY_GEMMS) groups.route_rows = rows;
    if (plan->sorting == SORTED_BY_PASS) {
        groups.ends.view = (MatrixView){workspace, 0, 1};
        first.counter = second.counter = (uint32_t *)(rows + groups.rows);
        if (!sort(&groups, rows, first.counter, queue, error)) return false;
    }
    char *scales = workspace + plan->scales_offset;
    Groups of_tokens = groups;
    of_tokens.gathers = true;
    of_tokens.weighs_rows = layer->weighs_input;
    if (!run_stage(first, &plan->first, (Inputs){layer->x, layer->tokens, layer->type, {hidden.data, scales}},
                   intermediate, of_tokens, queue, error))
        return false;
    if (plan->ends_in_one_launch) return down(layer, intermediate, queue, error);
    return run_stage(second, &plan->second,
                     (Inputs){intermediate, groups.rows, layer->type, {intermediate.data, scales}}, hidden,
                     groups, queue, error) &&
           combine(layer, rows, hidden.data, queue, error);
}

static ExpertLayer tokens_from(ExpertLayer layer, int64_t token, int64_t most) {
    IndexView *ids = &layer.routes.ids;
    advance(&layer.x, layer.type, token * layer.x.row_stride);
    advance(&layer.out, layer.type, token * layer.out.row_stride);
    advance(&layer.routes.weights, layer.routes.weight_type, token * layer.routes.weights.row_stride);
    ids->view.data = (char *)ids->view.data + token * ids->view.row_stride * (ids->is_wide ? 8 : 4);
    layer.tokens = smaller(layer.tokens - token, most);
    return layer;
}

bool moe_run(const ExpertLayer *layer, const MoePlan *plan, char *workspace, const Queue *queue,
             Error *error) {
    if (logs_plans(queue)) log_once(moe_plan_text(layer, &queue->device, plan).chars);
    if (!layer->tokens || !layer->first.gemm.k) return true;
    if (plan->cpu.kernels) return cpu_expert_layer(layer, plan->cpu, error);
    for (int64_t token = 0; token < layer->tokens; token += plan->chunk_tokens) {
        const ExpertLayer chunk = tokens_from(*layer, token, plan->chunk_tokens);
        if (!run_chunk(&chunk, plan, workspace, queue, error)) return false;
    }
    return finish_queue(queue, error);
}
