// A scaled product. Many tokens are the rows of the packed GEMM, in which up to 512 read the weight once.
#include "core/integers.h"
#include "cpu/integers.h"
#include "cpu/packed.h"
#include "cpu/scaled_work.h"
#include "cpu/stream.h"
#include "cpu/threads.h"

_Static_assert((int)BLOCK_DEPTH <= MAX_READ, "a block is read at once");

static void pack_tokens(const PackedGemm *packed, Block panel, float *to) {
    const ScaledWork *work = packed->problem;
    float values[PANEL_ROWS][BLOCK_DEPTH];
    const char *tokens[PANEL_ROWS] = {NULL};
    for (int row = 0; row < panel.rows; row++) {
        read_operand(&work->a, panel.first_row + row, panel.first_k, panel.depth, values[row]);
        tokens[row] = (const char *)values[row];
    }
    packed->plan.kernels->gather_panel(FP32, tokens, 1, panel.depth, to);
}

static void pack_weight_row(const PackedGemm *packed, Block column, float *to) {
    const ScaledWork *work = packed->problem;
    read_operand(&work->b, column.first_column, column.first_k, column.depth, to);
}

static void store(const PackedGemm *packed, Block panel, const float *sums) {
    for (int row = 0; row < panel.rows; row++)
        for (int column = 0; column < panel.columns; column++)
            store_scaled_sum(packed->problem, panel.first_row + row, panel.first_column + column,
                             sums[column * PANEL_ROWS + row]);
}

static bool multiply(const ScaledGemm *gemm, CpuPlan plan, Error *error) {
    ScaledWork work = {.gemm = gemm};
    open_operand(&work.a, &gemm->a, NULL, plan.kernels);
    open_operand(&work.b, &gemm->b, &gemm->scale_map, plan.kernels);
    if (!gemm->k || !gemm->tokens) {
        for (int64_t token = 0; token < gemm->tokens; token++)
            for (int64_t row = 0; row < gemm->rows; row++) store_scaled_sum(&work, token, row, 0);
        return true;
    }
    if (gemm->a.format == INT8) {
        multiply_int8(&work, plan);
        return true;
    }
    if (suits_nibble_dots(&work) && !plan.is_batch_invariant) return multiply_nibbles(&work, plan, error);
    if (gemm->tokens <= DOT_TOKENS) return stream_scaled_gemm(&work, plan, error);
    const PackedGemm packed = {&work,           plan, 1, gemm->tokens, gemm->rows, gemm->k, pack_tokens,
                               pack_weight_row, store};
    return run_packed_gemm(&packed, error);
}

bool cpu_scaled_gemm(const ScaledGemm *gemm, CpuPlan plan, Error *error) {
    const fenv_t callers = use_default_float_modes();
    const int64_t most = plan.is_batch_invariant ? DOT_TOKENS : INT64_MAX;
    bool done = true;
    for (int64_t token = 0; done && token < gemm->tokens; token += smaller(gemm->tokens - token, most)) {
        const ScaledGemm part = scaled_tokens_from(*gemm, token, most);
        done = multiply(&part, plan, error);
    }
    fesetenv(&callers);
    return done;
}
