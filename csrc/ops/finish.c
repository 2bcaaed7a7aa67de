#include "ops/finish.h"

#include <inttypes.h>
#include <math.h>

#include "ops/checks.h"
#include "ops/tokens.h"
#include "ops/workspace.h"

bool check_finish(const FinishCall *call, Tensor *result, Error *error) {
    int64_t *columns = &result->shape[result->rank - 1];
    if (!check_float_term(call->residual, error) || !check_bias_shape(call->residual, result, error))
        return false;
    if ((call->activation.kind || call->residual) && *columns > INT32_MAX / 2)
        return FAIL(error, VALUE_ERROR,
                    "weight has %" PRId64 " rows, but with a residual or an activation must have under 2^30",
                    *columns);
    if (!call->is_gated) return true;
    if (*columns % 2)
        return FAIL(error, VALUE_ERROR,
                    "weight has %" PRId64 " rows, but for a gated activation must have an even number",
                    *columns);
    *columns /= 2;
    return make_contiguous(result, error);
}

Finish fold_finish(const FinishCall *call, int64_t rows, int64_t token_stride) {
    const Tensor *residual = call->residual;
    Finish finish = {call->activation, {NULL, 0, 0}, BF16};
    finish.activation.row_shift = call->is_gated && call->is_interleaved;
    finish.activation.up_rows = !call->is_gated ? 0 : call->is_interleaved ? 1 : (int32_t)(rows / 2);
    if (!residual) return finish;
    finish.residual = (MatrixView){residual->data, token_stride, stride_from_end(residual, 1)};
    finish.residual_type = checked_type(residual);
    return finish;
}

bool is_simple_finish(const Finish *finish) {
    const Activation *activation = &finish->activation;
    return !activation->kind ||
           (!activation->up_rows && activation->alpha == 1 && activation->limit == INFINITY &&
            activation->kind != SITU && activation->kind != SWIGLUSTEP);
}

bool gate_is_in_reach(Activation activation, int64_t row_bytes) {
    return row_bytes <=
           BUFFER_REACH / 2 / (activation.up_rows + ((int64_t)LARGEST_TILE_SIDE << activation.row_shift));
}

static PixelView view_of_tokens(MatrixView matrix, int64_t tokens) {
    const PixelAxis axes[] = {{1, 0}, {1, 0}, {tokens, matrix.row_stride}};
    return view_of(matrix.data, axes, matrix.column_stride);
}

Output finishing_output(const Finish *finish, MatrixView out, ElementType type, int64_t tokens) {
    return (Output){.view = view_of_tokens(out, tokens),
                    .residual =
                        finish->residual.data ? view_of_tokens(finish->residual, tokens) : (PixelView){0},
                    .activation = finish->activation,
                    .type = type,
                    .residual_type = finish->residual_type};
}

int64_t finish_bytes(int64_t tokens, int64_t rows) {
    return round_up(tokens * rows * (int64_t)sizeof(float), WORKSPACE_ALIGNMENT);
}

bool run_finish(const FinishJob *job, const Queue *queue, Error *error) {
    enum { MOST_TOKENS = 1 << 30 };
    const int64_t columns = finished_columns(&job->finish, job->rows), grid = queue->device.max_grid;
    if (is_on_cpu(queue)) {
        CpuPlan plan;
        if (!plan_cpu((double)job->tokens * (double)job->rows, &queue->device, NULL, &plan, error))
            return false;
        cpu_finish(job, plan);
        return true;
    }
    FinishJob part = *job;
    for (int64_t token = 0; token < job->tokens; token += MOST_TOKENS) {
        const int64_t tokens = smaller(job->tokens - token, MOST_TOKENS);
        ActivateArgs args = {.out = finishing_output(&part.finish, part.out, part.out_type, tokens),
                             .sums = job->sums + token * job->rows,
                             .rows = (int32_t)tokens,
                             .columns = (int32_t)columns,
                             .workgroups = {(int32_t)smaller(ceil_div(columns, PASS_THREADS), grid),
                                            (int32_t)smaller(tokens, grid)}};
        const Launch launch = {.kernel = "tile_activate",
                               .grid = {(unsigned)args.workgroups[0], (unsigned)args.workgroups[1]},
                               .threads = PASS_THREADS,
                               .args = &args,
                               .args_bytes = sizeof args};
        if (!queue_launch(queue, &launch, error)) return false;
        advance(&part.out, part.out_type, tokens * part.out.row_stride);
        advance(&part.finish.residual, part.finish.residual_type, tokens * part.finish.residual.row_stride);
    }
    return true;
}
