// out = x * weight^T + bias, a few tokens at a time, for a weight that is stored as [K, N].
#include "core/integers.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"
#include "cpu/threads.h"

typedef struct {
    const Gemm *gemm;
    const CpuKernels *kernels;
    int64_t width; // of a thread's columns at a time
} Work;

static void multiply_columns(const Work *work, int64_t first_token, int64_t first_column) {
    const Gemm *gemm = work->gemm;
    const ElementType type = gemm->type;
    Lines lines = {.type = type,
                   .ahead = CALL_LINES * gemm->weight.column_stride * element_bytes(type),
                   .tokens = (int)smaller(DOT_TOKENS, gemm->tokens - first_token),
                   .columns = (int)smaller(work->width, gemm->rows - first_column)};
    _Alignas(32) float sums[DOT_TOKENS][LINE_COLUMNS];
    memset(sums, 0, (size_t)lines.tokens * sizeof *sums);
    for (int64_t k = 0; k < gemm->k; k += CALL_LINES) {
        lines.count = (int)smaller(CALL_LINES, gemm->k - k);
        for (int line = 0; line < lines.count; line++)
            lines.lines[line] = element_at(type, gemm->weight, first_column, k + line);
        for (int token = 0; token < lines.tokens; token++)
            work->kernels->widen(type, element_at(type, gemm->x, first_token + token, k),
                                 gemm->x.column_stride, lines.count, lines.factors[token]);
        work->kernels->add_lines(&lines, sums);
    }
    for (int token = 0; token < lines.tokens; token++)
        for (int i = 0; i < lines.columns; i++)
            store_gemm_sum(gemm, first_token + token, first_column + i, sums[token][i]);
}

static void multiply_share(const void *context, int thread) {
    const Work *work = context;
    for (int64_t token = 0; token < work->gemm->tokens; token += DOT_TOKENS) {
#pragma omp for schedule(static)
        for (int64_t column = 0; column < work->gemm->rows; column += work->width)
            multiply_columns(work, token, column);
    }
}

bool has_whole_lines(const Gemm *gemm) {
    return gemm->weight.row_stride == 1 && gemm->weight.column_stride != 1 && gemm->rows % LINE_RUN == 0;
}

void cpu_lines_gemm(const Gemm *gemm, CpuPlan plan) {
    const int64_t parts = round_up(ceil_div(larger(gemm->rows, 1), LINE_COLUMNS), plan.threads);
    const Work work = {gemm, plan.kernels, round_up(ceil_div(larger(gemm->rows, 1), parts), 4L * LINE_RUN)};
    run_on_threads(plan.threads, multiply_share, &work);
}
