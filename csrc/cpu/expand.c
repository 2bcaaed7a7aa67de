// dequantize() on the CPU. A row belongs to one thread.
#include "core/integers.h"
#include "cpu/elements.h"
#include "cpu/operand.h"
#include "cpu/threads.h"

typedef struct {
    const ExpandArgs *job;
    OperandReader reader;
    int64_t matrix;
} Work;

static void expand_share(const void *context, int thread) {
    const Work *work = context;
    const ExpandArgs *job = work->job;
    const Output *out = &job->out;
    const int64_t bytes = element_bytes(out->type);
    MatrixView row_scales = out->scale;
    if (row_scales.data) row_scales.data = (char *)row_scales.data + work->matrix * out->scale_batch_stride;
#pragma omp for schedule(static)
    for (int64_t row = 0; row < job->rows; row++) {
        const float of_row = read_row_scale(row_scales, out->scale_format, &job->scale_map.parts, row);
        char *to = (char *)out->view.data + (work->matrix * job->rows + row) * job->k * bytes;
        for (int64_t k = 0; k < job->k; k += MX_BLOCK) {
            const int count = (int)smaller(MX_BLOCK, job->k - k);
            float codes[MX_BLOCK], scales[2];
            read_block(&work->reader, row, k, count, codes, scales);
            for (int i = 0; i < count; i++)
                write_element(out->type, to + (k + i) * bytes, codes[i] * scales[i / NV_BLOCK] * of_row);
        }
    }
}

void cpu_expand(const ExpandArgs *job, int64_t matrices, CpuPlan plan) {
    const fenv_t callers = use_default_float_modes();
    Work work = {.job = job};
    for (; work.matrix < matrices; work.matrix++) {
        const Operand matrix = matrix_of_batch(job->from, work.matrix);
        const ScaleMap map = map_of_batch(job->scale_map, work.matrix);
        open_operand(&work.reader, &matrix, &map, plan.kernels);
        run_on_threads(plan.threads, expand_share, &work);
    }
    fesetenv(&callers);
}
