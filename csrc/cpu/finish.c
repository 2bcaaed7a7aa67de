// A linear layer's residual and activation.
#include "common/gate.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"
#include "cpu/threads.h"

static float sum_at(const FinishJob *job, int64_t token, int64_t column, bool is_up) {
    const Finish *finish = &job->finish;
    const int row = weight_row(&finish->activation, (int)column, is_up);
    const float sum = job->sums[token * job->rows + row];
    if (!finish->residual.data) return sum;
    return sum + read_element(finish->residual_type,
                              element_at(finish->residual_type, finish->residual, token, row));
}

static void finish_share(const void *context, int thread) {
    const FinishJob *job = context;
    const int64_t columns = finished_columns(&job->finish, job->rows);
#pragma omp for collapse(2) schedule(static)
    for (int64_t token = 0; token < job->tokens; token++)
        for (int64_t column = 0; column < columns; column++) {
            float gate = sum_at(job, token, column, false);
            const float up = sum_at(job, token, column, true);
            if (job->finish.activation.kind) activate(&job->finish.activation, &gate, &up, 1);
            write_element(job->out_type, element_at(job->out_type, job->out, token, column), gate);
        }
}

void cpu_finish(const FinishJob *job, CpuPlan plan) { run_on_threads(plan.threads, finish_share, job); }
