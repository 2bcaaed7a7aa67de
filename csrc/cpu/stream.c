// A scaled product with a few tokens. A few weight rows at a time are widened into the L1, a chunk of K at a
// time, and meet every token there.
#include "cpu/stream.h"

#include <stdlib.h>

#include "core/integers.h"
#include "cpu/threads.h"

// A thread takes whole tiles of whole bands, since a preshuffled band's rows share their cache lines.
enum { CHUNK = MAX_READ, THREAD_ROWS = 3 * SHUFFLE_ROWS };
_Static_assert(THREAD_ROWS % DOT_ROWS == 0, "a tile would reach into another thread's rows");

typedef struct {
    const ScaledWork *work;
    float *packed; // [chunks][tokens][the chunk's depth]
} Stream;

// Zeros fill the last block. Returns the depth with them.
static int read_chunk(const OperandReader *reader, int64_t row, int64_t first_k, int64_t k, float *to) {
    const int count = (int)smaller(CHUNK, k - first_k), depth = (int)round_up(count, DOT_BLOCK);
    read_operand(reader, row, first_k, count, to);
    for (int i = count; i < depth; i++) to[i] = 0;
    return depth;
}

static void pack_token(const Stream *stream, int64_t token) {
    const int64_t k = stream->work->gemm->k, tokens = stream->work->gemm->tokens;
    for (int64_t first_k = 0; first_k < k; first_k += CHUNK) {
        const int64_t depth = round_up(smaller(CHUNK, k - first_k), DOT_BLOCK);
        read_chunk(&stream->work->a, token, first_k, k, stream->packed + first_k * tokens + token * depth);
    }
}

static void multiply_rows(const Stream *stream, int64_t first_row) {
    const ScaledWork *work = stream->work;
    const int64_t k = work->gemm->k;
    const int tokens = (int)work->gemm->tokens, rows = (int)smaller(DOT_ROWS, work->gemm->rows - first_row);
    _Alignas(CACHE_LINE) float weights[DOT_ROWS][CHUNK];
    float sums[DOT_TOKENS][DOT_ROWS] = {{0}}, parts[DOT_TOKENS][DOT_ROWS];
    Dots dots = {.type = FP32, .tokens = tokens};
    for (int row = 0; row < DOT_ROWS; row++) // a short tile repeats its first row
        dots.rows[row] = (const char *)weights[row < rows ? row : 0];
    for (int64_t first_k = 0; first_k < k; first_k += CHUNK) {
        for (int row = 0; row < rows; row++)
            dots.blocks = read_chunk(&work->b, first_row + row, first_k, k, weights[row]) / DOT_BLOCK;
        dots.packed = stream->packed + first_k * tokens;
        work->b.kernels->multiply(&dots, parts);
        for (int token = 0; token < tokens; token++)
            for (int row = 0; row < DOT_ROWS; row++) sums[token][row] += parts[token][row];
    }
    for (int token = 0; token < tokens; token++)
        for (int row = 0; row < rows; row++) store_scaled_sum(work, token, first_row + row, sums[token][row]);
}

static void multiply_share(const void *context, int thread) {
    const Stream *stream = context;
    const ScaledGemm *gemm = stream->work->gemm;
#pragma omp for schedule(static)
    for (int64_t token = 0; token < gemm->tokens; token++) pack_token(stream, token);
#pragma omp for schedule(guided)
    for (int64_t top = 0; top < gemm->rows; top += THREAD_ROWS)
        for (int64_t row = top; row < smaller(top + THREAD_ROWS, gemm->rows); row += DOT_ROWS)
            multiply_rows(stream, row);
}

bool stream_scaled_gemm(const ScaledWork *work, CpuPlan plan, Error *error) {
    const ScaledGemm *gemm = work->gemm;
    const size_t bytes = (size_t)(gemm->tokens * round_up(gemm->k, DOT_BLOCK)) * sizeof(float);
    const Stream stream = {work, aligned_alloc(CACHE_LINE, bytes)};
    if (!stream.packed)
        return FAIL(error, MEMORY_ERROR, "no memory for %zu bytes of packed activations", bytes);
    run_on_threads(plan.threads, multiply_share, &stream);
    free(stream.packed);
    return true;
}
