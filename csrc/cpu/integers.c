#include "cpu/integers.h"

#include <stdlib.h>

#include "core/integers.h"
#include "cpu/threads.h"

typedef struct {
    const ScaledWork *work;
    TokenRun *runs; // [tokens][K / NIBBLE_RUN]
} Nibbles;

bool suits_nibble_dots(const ScaledWork *work) {
    const ScaledGemm *gemm = work->gemm;
    const ItemView *codes = &gemm->b.codes;
    return gemm->b.format == INT4 && work->b.kernels->dot_nibbles && gemm->tokens <= 2 &&
           gemm->k % NIBBLE_RUN == 0 && codes->item_stride == 1 && 1 << codes->run_log2 == PIECE_BYTES;
}

static void pack_run(const ScaledWork *work, int64_t token, int64_t k, TokenRun *to) {
    float values[NIBBLE_RUN];
    read_operand(&work->a, token, k, NIBBLE_RUN, values);
    for (int lane = 0; lane < NIBBLE_LANES; lane++) {
        to->sums[lane] = 0;
        for (int i = 0; i < NIBBLE_RUN / NIBBLE_LANES; i++) {
            to->values[i][lane] = values[lane * (NIBBLE_RUN / NIBBLE_LANES) + i];
            to->sums[lane] += to->values[i][lane];
        }
    }
}

static float dot_row(const Nibbles *nibbles, int64_t token, int64_t row) {
    enum { CHUNK = 4096, AHEAD_BYTES = 2048 };
    const ScaledWork *work = nibbles->work;
    const ScaledGemm *gemm = work->gemm;
    const int group_log2 = gemm->scale_map.group_log2;
    float scales[CHUNK / MX_BLOCK], zeros[CHUNK / MX_BLOCK], sum = 0;
    for (int64_t k = 0; k < gemm->k; k += CHUNK) {
        const int count = (int)smaller(CHUNK, gemm->k - k);
        read_groups(&work->b, row, k, (int)ceil_div(count, 1 << group_log2), scales, zeros);
        const NibbleDot dot = {.pieces = code_at(&gemm->b, row, k),
                               .piece_stride = gemm->b.codes.run_stride,
                               .ahead = gemm->is_shuffled ? gemm->b.codes.group_stride : AHEAD_BYTES,
                               .runs = count / NIBBLE_RUN,
                               .group_log2 = group_log2,
                               .scales = scales,
                               .zeros = zeros,
                               .token = nibbles->runs + (token * gemm->k + k) / NIBBLE_RUN};
        sum += work->b.kernels->dot_nibbles(&dot);
    }
    return sum;
}

// A thread takes whole preshuffle groups, whose rows share their cache lines.
static void nibbles_share(const void *context, int thread) {
    const Nibbles *nibbles = context;
    const ScaledWork *work = nibbles->work;
    const ScaledGemm *gemm = work->gemm;
    const int64_t row_runs = gemm->k / NIBBLE_RUN;
#pragma omp for schedule(static)
    for (int64_t run = 0; run < gemm->tokens * row_runs; run++)
        pack_run(work, run / row_runs, run % row_runs * NIBBLE_RUN, nibbles->runs + run);
#pragma omp for schedule(guided)
    for (int64_t top = 0; top < gemm->rows; top += SHUFFLE_ROWS)
        for (int64_t row = top; row < smaller(top + SHUFFLE_ROWS, gemm->rows); row++)
            for (int64_t token = 0; token < gemm->tokens; token++)
                store_scaled_sum(work, token, row, dot_row(nibbles, token, row));
}

bool multiply_nibbles(const ScaledWork *work, CpuPlan plan, Error *error) {
    const size_t bytes = (size_t)(work->gemm->tokens * work->gemm->k / NIBBLE_RUN) * sizeof(TokenRun);
    const Nibbles nibbles = {work, aligned_alloc(_Alignof(TokenRun), bytes)};
    if (!nibbles.runs)
        return FAIL(error, MEMORY_ERROR, "no memory for %zu bytes of packed activations", bytes);
    run_on_threads(plan.threads, nibbles_share, &nibbles);
    free(nibbles.runs);
    return true;
}

enum { INT8_CHUNK = 4096, INT8_TOKENS = 64 };

// Where they lie if they are neighbours there, and else copied to `spare`.
static const int8_t *neighbours_of(const Operand *operand, int64_t row, int64_t k, int64_t count,
                                   int8_t *spare) {
    const ItemView *codes = &operand->codes;
    const char *first = code_at(operand, row, k);
    if (codes->item_stride == 1 && codes->run_stride == PIECE_BYTES) return (const int8_t *)first;
    for (int64_t i = 0; i < count; i++)
        spare[i] = (int8_t)first[i / PIECE_BYTES * codes->run_stride + i % PIECE_BYTES * codes->item_stride];
    return spare;
}

// A chunk of the rows stays in the L1 while the tokens pass it.
static void multiply_int8_block(const ScaledWork *work, int64_t first_token, int64_t first_row) {
    const ScaledGemm *gemm = work->gemm;
    const int64_t tokens = smaller(INT8_TOKENS, gemm->tokens - first_token),
                  rows = smaller(DOT_ROWS, gemm->rows - first_row);
    int8_t spare[DOT_ROWS + 1][INT8_CHUNK];
    int64_t sums[INT8_TOKENS][DOT_ROWS] = {{0}};
    for (int64_t k = 0; k < gemm->k; k += INT8_CHUNK) {
        const int64_t count = smaller(INT8_CHUNK, gemm->k - k);
        const int8_t *of_rows[DOT_ROWS];
        for (int row = 0; row < DOT_ROWS; row++) // a short block repeats its last row
            of_rows[row] = neighbours_of(&gemm->b, first_row + smaller(row, rows - 1), k, count, spare[row]);
        for (int token = 0; token < tokens; token++) {
            int32_t parts[DOT_ROWS];
            work->b.kernels->dot_int8(of_rows,
                                      neighbours_of(&gemm->a, first_token + token, k, count, spare[DOT_ROWS]),
                                      count, parts);
            for (int row = 0; row < DOT_ROWS; row++) sums[token][row] += parts[row];
        }
    }
    for (int token = 0; token < tokens; token++) {
        const double scale = read_element(FP32, scale_at(&gemm->a, first_token + token, 0));
        for (int row = 0; row < rows; row++)
            finish_scaled_sum(gemm, first_token + token, first_row + row, (double)sums[token][row] * scale);
    }
}

static void int8_share(const void *context, int thread) {
    const ScaledWork *work = context;
    const int64_t across = ceil_div(work->gemm->rows, DOT_ROWS),
                  blocks = ceil_div(work->gemm->tokens, INT8_TOKENS) * across;
#pragma omp for schedule(guided)
    for (int64_t block = 0; block < blocks; block++)
        multiply_int8_block(work, block / across * INT8_TOKENS, block % across * DOT_ROWS);
}

void multiply_int8(const ScaledWork *work, CpuPlan plan) { run_on_threads(plan.threads, int8_share, work); }
