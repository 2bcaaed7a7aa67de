#include "core/log.h"
#include "ops/wvsplitk/wvsplitk.h"
#include "wvsplitk/args.h"

static void advance_tokens(Gemm *gemm, TokenAxis axis, int64_t steps) {
    advance(&gemm->x, gemm->type, steps * axis.x);
    advance(&gemm->bias, gemm->bias_type, steps * axis.bias);
    advance(&gemm->out, gemm->out_type, steps * axis.out);
}

// The part of a GEMM that starts at a token and a row, and is no larger than given.
static Gemm slice(Gemm gemm, int64_t token, int64_t tokens, int64_t row, int64_t rows) {
    advance_tokens(
        &gemm, (TokenAxis){.x = gemm.x.row_stride, .bias = gemm.bias.row_stride, .out = gemm.out.row_stride},
        token);
    advance(&gemm.weight, gemm.type, row * gemm.weight.row_stride);
    advance(&gemm.bias, gemm.bias_type, row * gemm.bias.column_stride);
    advance(&gemm.out, gemm.out_type, row * gemm.out.column_stride);
    gemm.tokens = gemm.tokens - token < tokens ? gemm.tokens - token : tokens;
    gemm.rows = gemm.rows - row < rows ? gemm.rows - row : rows;
    return gemm;
}

static bool launch_skinny(Gemm gemm, const WvsplitkPlan *plan, const Queue *queue, Error *error) {
    WvsplitkArgs args = {gemm.x,
                         gemm.weight,
                         gemm.bias,
                         gemm.out,
                         gemm.k,
                         (int32_t)gemm.tokens,
                         (int32_t)gemm.rows,
                         plan->group_rows,
                         plan->early_workgroups,
                         plan->early_pieces,
                         gemm.bias_type,
                         gemm.out_type};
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

// One launch, unless the GEMM outgrows the largest grid.
static bool run_gemm(const Gemm *gemm, const WvsplitkPlan *plan, char *workspace, const Queue *queue,
                     Error *error) {
    if (plan->cpu.kernels) return (plan->is_dense ? cpu_dense_gemm : cpu_skinny_gemm)(gemm, plan->cpu, error);
    for (int64_t row = 0; row < gemm->rows; row += plan->launch_rows)
        for (int64_t token = 0; token < gemm->tokens; token += plan->launch_tokens) {
            const Gemm part = slice(*gemm, token, plan->launch_tokens, row, plan->launch_rows);
            if (!(plan->is_dense ? launch_dense(part, &plan->dense, workspace, queue, error)
                                 : launch_skinny(part, plan, queue, error)))
                return false;
        }
    return true;
}

bool wvsplitk_run(const WvsplitkProblem *problem, const WvsplitkPlan *plan, char *workspace,
                  const Queue *queue, Error *error) {
    if (logs_plans(queue)) log_once(wvsplitk_plan_text(problem, &queue->device, plan).chars);
    if (!problem->gemm.tokens || !problem->gemm.rows) return true;
    for (int64_t index = 0; index < repeat_count(&problem->repeats); index++) {
        Gemm gemm = problem->gemm;
        advance_tokens(&gemm, repeat_offsets(&problem->repeats, index), 1);
        if (!run_gemm(&gemm, plan, workspace, queue, error)) return false;
    }
    return finish_queue(queue, error);
}
