#include "core/log.h"
#include "dense/columns_args.h"
#include "ops/wvsplitk/wvsplitk.h"

static void advance_tokens(Gemm *gemm, TokenAxis axis, int64_t steps) {
    advance(&gemm->x, gemm->type, steps * axis.x);
    advance(&gemm->bias, gemm->bias_type, steps * axis.bias);
    advance(&gemm->finish.residual, gemm->finish.residual_type, steps * axis.residual);
    advance(&gemm->out, gemm->out_type, steps * axis.out);
}

// The part of a GEMM that starts at a token and a row, and is no larger than given.
static Gemm slice(Gemm gemm, int64_t token, int64_t tokens, int64_t row, int64_t rows) {
    advance_tokens(&gemm,
                   (TokenAxis){.x = gemm.x.row_stride,
                               .bias = gemm.bias.row_stride,
                               .residual = gemm.finish.residual.row_stride,
                               .out = gemm.out.row_stride},
                   token);
    advance(&gemm.weight, gemm.type, row * gemm.weight.row_stride);
    advance(&gemm.bias, gemm.bias_type, row * gemm.bias.column_stride);
    advance(&gemm.finish.residual, gemm.finish.residual_type, row * gemm.finish.residual.column_stride);
    advance(&gemm.out, gemm.out_type, row * gemm.out.column_stride);
    gemm.tokens = gemm.tokens - token < tokens ? gemm.tokens - token : tokens;
    gemm.rows = gemm.rows - row < rows ? gemm.rows - row : rows;
    return gemm;
}

static bool launch_columns(const WvsplitkArgs *gemm, ElementType type, const Queue *queue, Error *error) {
    ColumnsArgs args = {*gemm, (int32_t)ceil_div(gemm->rows, COLUMNS_WIDTH)};
    const Launch launch = {.kernel = type == FP16 ? "dense_columns_fp16" : "dense_columns_bf16",
                           .grid = {(unsigned)args.runs, (unsigned)ceil_div(gemm->tokens, COLUMNS_TOKENS)},
                           .threads = COLUMNS_THREADS,
                           .tile = {COLUMNS_TOKENS, COLUMNS_WIDTH, 2 * COLUMNS_THREADS},
                           .splits = 1,
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}

static bool launch_skinny(Gemm gemm, const WvsplitkPlan *plan, const Queue *queue, Error *error) {
    WvsplitkArgs args = {gemm.x,
                         gemm.weight,
                         gemm.bias,
                         gemm.finish.residual,
                         gemm.out,
                         gemm.k,
                         (int32_t)gemm.tokens,
                         (int32_t)gemm.rows,
                         plan->group_rows,
                         plan->early_workgroups,
                         plan->early_pieces,
                         gemm.bias_type,
                         gemm.finish.residual_type,
                         gemm.out_type,
                         gemm.finish.activation.kind};
    if (plan->takes_columns) return launch_columns(&args, gemm.type, queue, error);
    const Launch launch = {.kernel = plan->variant->kernels[gemm.type == FP16],
                           .grid = {(unsigned)ceil_div(gemm.tokens, plan->variant->tokens),
                                    (unsigned)ceil_div(gemm.rows, plan->group_rows)},
                           .threads = (unsigned)(plan->variant->waves * queue->device.target->wave_size),
                           .tile = {plan->variant->tokens, plan->group_rows, plan->variant->chunk},
                           .splits = 1,
                           .args = &args,
                           .args_bytes = sizeof args};
    return queue_launch(queue, &launch, error);
}

Gemm unfinished(Gemm gemm, void *sums) {
    gemm.out = (MatrixView){sums, gemm.rows, 1};
    gemm.out_type = FP32;
    gemm.finish = (Finish){0};
    return gemm;
}

bool run_as_product(const Gemm *gemm, Runner runner) {
    const MatrixView none = {NULL, 0, 0}, views[TERMS] = {gemm->x,    gemm->weight,          gemm->out,
                                                          gemm->bias, gemm->finish.residual, none};
    const ElementType types[TERMS] = {
        gemm->type, gemm->type, gemm->out_type, gemm->bias_type, gemm->finish.residual_type, BF16};
    GeneralProduct product;
    begin_product(&product);
    product.activation = gemm->finish.activation.kind;
    ProductAxis tokens = {.kind = ROW, .size = gemm->tokens}, rows = {.kind = COLUMN, .size = gemm->rows},
                k = {.kind = SUMMED, .size = gemm->k};
    for (int term = 0; term < TERMS; term++) {
        product.data[term] = views[term].data;
        product.types[term] = types[term];
        (term == TERM_B ? &rows : &tokens)->bytes[term] = views[term].row_stride * element_bytes(types[term]);
        (term < TERM_OUT ? &k : &rows)->bytes[term] = views[term].column_stride * element_bytes(types[term]);
    }
    add_axis(&product, tokens);
    add_axis(&product, rows);
    add_axis(&product, k);
    return run_product(&product, runner);
}

// One launch, unless the GEMM outgrows the largest grid.
static bool run_gemm(const Gemm *gemm, const WvsplitkPlan *plan, char *workspace, const Queue *queue,
                     Error *error) {
    if (plan->cpu.kernels) return (plan->is_dense ? cpu_dense_gemm : cpu_skinny_gemm)(gemm, plan->cpu, error);
    if (plan->is_general)
        return run_as_product(gemm, (Runner){.queue = queue, .workspace = workspace, .error = error});
    for (int64_t row = 0; row < gemm->rows; row += plan->launch_rows)
        for (int64_t token = 0; token < gemm->tokens; token += plan->launch_tokens) {
            const Gemm part = slice(*gemm, token, plan->launch_tokens, row, plan->launch_rows);
            if (!(plan->is_dense ? launch_dense(part, &plan->dense, workspace, queue, error)
                                 : launch_skinny(part, plan, queue, error)))
                return false;
        }
    return true;
}

bool run_linear(const Gemm *gemm, const WvsplitkPlan *plan, char *workspace, const Queue *queue,
                Error *error) {
    if (!plan->sums_bytes) return run_gemm(gemm, plan, workspace, queue, error);
    const Gemm plain = unfinished(*gemm, workspace);
    const FinishJob job = {gemm->finish, plain.out.data, gemm->out, gemm->out_type, gemm->tokens, gemm->rows};
    return run_gemm(&plain, plan, workspace + plan->sums_bytes, queue, error) &&
           run_finish(&job, queue, error);
}

bool wvsplitk_run(const WvsplitkProblem *problem, const WvsplitkPlan *plan, char *workspace,
                  const Queue *queue, Error *error) {
    if (logs_plans(queue)) log_once(wvsplitk_plan_text(problem, &queue->device, plan).chars);
    if (!problem->gemm.tokens || !problem->gemm.rows) return true;
    for (int64_t index = 0; index < repeat_count(&problem->repeats); index++) {
        Gemm gemm = problem->gemm;
        advance_tokens(&gemm, repeat_offsets(&problem->repeats, index), 1);
        if (!run_linear(&gemm, plan, workspace, queue, error)) return false;
    }
    return finish_queue(queue, error);
}
