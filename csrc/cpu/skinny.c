// out = x * weight^T + bias, a few tokens at a time. Weights are read where they lie.
#include <stdlib.h>

#include "core/integers.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"
#include "cpu/threads.h"

// A row with unit stride: the row itself where it has one, else a copy in `spare`.
static const char *unit_stride_row(const Gemm *gemm, MatrixView matrix, int64_t row, char *spare) {
    if (matrix.column_stride == 1) return element_at(gemm->type, matrix, row, 0);
    for (int64_t k = 0; k < gemm->k; k++) {
        if (gemm->type == FP32)
            memcpy(spare + 4 * k, element_at(FP32, matrix, row, k), 4);
        else
            memcpy(spare + 2 * k, element_at(BF16, matrix, row, k), 2);
    }
    return spare;
}

// Adds K's last partial block, and stores.
static void finish(const Gemm *gemm, int64_t token, int64_t row, float sum) {
    for (int64_t k = gemm->k / DOT_BLOCK * DOT_BLOCK; k < gemm->k; k++)
        sum += read_element(gemm->type, element_at(gemm->type, gemm->x, token, k)) *
               read_element(gemm->type, element_at(gemm->type, gemm->weight, row, k));
    store_gemm_sum(gemm, token, row, sum);
}

static void multiply_rows(const Gemm *gemm, const CpuKernels *kernel, Dots dots, int64_t first_token,
                          int64_t first_row, char *spare) {
    const int rows = (int)smaller(DOT_ROWS, gemm->rows - first_row);
    float sums[DOT_TOKENS][DOT_ROWS] = {{0}};
    if (dots.blocks) {
        const int64_t spare_pitch = gemm->weight.column_stride == 1 ? 0 : gemm->k * element_bytes(gemm->type);
        for (int row = 0; row < DOT_ROWS; row++) // a short tile repeats its first row
            dots.rows[row] =
                row < rows ? unit_stride_row(gemm, gemm->weight, first_row + row, spare + row * spare_pitch)
                           : dots.rows[0];
        kernel->multiply(&dots, sums);
    }
    for (int token = 0; token < dots.tokens; token++)
        for (int row = 0; row < rows; row++)
            finish(gemm, first_token + token, first_row + row, sums[token][row]);
}

typedef struct {
    const Gemm *gemm;
    const CpuKernels *kernels;
    float *packed;
    char *spare; // for all threads
    size_t spare_bytes;
} Work;

static void multiply_share(const void *context, int thread) {
    const Work *work = context;
    const Gemm *gemm = work->gemm;
    const CpuKernels *kernel = work->kernels;
    float *packed = work->packed;
    char *spare = work->spare + (size_t)thread * work->spare_bytes;
    const int64_t blocks = gemm->k / DOT_BLOCK;
    const int64_t next_tile =
        gemm->weight.column_stride == 1 ? DOT_ROWS * gemm->weight.row_stride * element_bytes(gemm->type) : 0;
    for (int64_t first = 0; first < gemm->tokens; first += DOT_TOKENS) {
        const Dots dots = {gemm->type, {NULL},   packed, (int)smaller(DOT_TOKENS, gemm->tokens - first),
                           blocks,     next_tile};
#pragma omp for schedule(static)
        for (int token = 0; token < dots.tokens; token++)
            if (blocks)
                kernel->pack(gemm->type, unit_stride_row(gemm, gemm->x, first + token, spare), blocks,
                             packed + token * blocks * DOT_BLOCK);
#pragma omp for schedule(guided, 4)
        for (int64_t row = 0; row < gemm->rows; row += DOT_ROWS)
            multiply_rows(gemm, kernel, dots, first, row, spare);
    }
}

bool cpu_skinny_gemm(const Gemm *gemm, CpuPlan plan, Error *error) {
    if (has_whole_lines(gemm)) {
        cpu_lines_gemm(gemm, plan);
        return true;
    }
    const int64_t spare_rows =
        gemm->weight.column_stride != 1 ? smaller(DOT_ROWS, gemm->rows) : gemm->x.column_stride != 1;
    // Neither can overflow: each is at most twice the size of an operand, which was checked.
    const size_t packed_bytes = (size_t)(smaller(DOT_TOKENS, gemm->tokens) * gemm->k) * sizeof(float);
    const size_t spare_bytes = (size_t)(spare_rows * gemm->k * element_bytes(gemm->type));
    size_t bytes = 0;
    void *memory = NULL;
    if (__builtin_mul_overflow(spare_bytes, (size_t)plan.threads, &bytes) ||
        __builtin_add_overflow(bytes, packed_bytes + 1, &bytes) || posix_memalign(&memory, CACHE_LINE, bytes))
        return FAIL(error, MEMORY_ERROR, "no memory for packed activations and gathered rows of K = %lld",
                    (long long)gemm->k);
    const Work work = {gemm, plan.kernels, memory, (char *)memory + packed_bytes, spare_bytes};
    run_on_threads(plan.threads, multiply_share, &work);
    free(memory);
    return true;
}
