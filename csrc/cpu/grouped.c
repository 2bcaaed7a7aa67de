// A GEMM for each expert in turn, each on all the threads.
#include "core/integers.h"
#include "cpu/elements.h"
#include "cpu/experts.h"
#include "cpu/operand.h"

static void *offset_by(const void *data, int64_t bytes) { return data ? (char *)data + bytes : NULL; }

bool cpu_expert_gemm(const ExpertGemms *gemms, int expert, ExpertRows rows, CpuPlan plan, Error *error) {
    enum { MAX_SKINNY_TOKENS = 32 };
    ScaledGemm gemm = gemms->gemm;
    const int64_t bytes = element_bytes(rows.a_type), item_stride = rows.a.column_stride * bytes;
    gemm.a = (Operand){.codes = {rows.a.data, SHUFFLE_ROWS * rows.a.row_stride * bytes,
                                 rows.a.row_stride * bytes, item_stride, item_stride, 0, 0},
                       .format = (Format)rows.a_type};
    gemm.b = matrix_of_batch(gemm.b, expert);
    gemm.scale_map = map_of_batch(gemm.scale_map, expert);
    gemm.row_scale.data = offset_by(gemm.row_scale.data, expert * gemms->row_scale_stride);
    gemm.bias.data = rows.adds_bias ? offset_by(gemm.bias.data, expert * gemms->bias_stride) : NULL;
    gemm.out = rows.out;
    gemm.out_type = rows.out_type;
    gemm.tokens = rows.tokens;
    if (gemm.is_shuffled || gemm.b.format != gemm.a.format) return cpu_scaled_gemm(&gemm, plan, error);

    const MatrixView weight = {(void *)gemm.b.codes.data, gemm.b.codes.row_stride / bytes,
                               gemm.b.codes.item_stride / bytes};
    const Gemm plain = {rows.a, weight,      gemm.bias,      gemm.out,      gemm.tokens, gemm.rows,
                        gemm.k, rows.a_type, gemm.bias_type, gemm.out_type, gemm.finish};
    return (gemm.tokens > MAX_SKINNY_TOKENS && gemm.k && !plan.is_batch_invariant
                ? cpu_dense_gemm
                : cpu_skinny_gemm)(&plain, plan, error);
}

bool cpu_grouped_gemm(const GroupedGemm *grouped, CpuPlan plan, Error *error) {
    const ScaledGemm *gemm = &grouped->gemms.gemm;
    const ItemView *x = &gemm->a.codes;
    const ElementType type = gemm->out_type;
    int64_t start = 0;
    for (int expert = 0; expert < grouped->gemms.experts; expert++) {
        const int64_t end = smaller(larger(index_at(&grouped->ends, 0, expert), start), gemm->tokens);
        if (end == start) continue;
        const ExpertRows rows = {
            {offset_by(x->data, start * x->row_stride), x->row_stride / element_bytes(type),
             x->item_stride / element_bytes(type)},
            {element_at(type, gemm->out, start, 0), gemm->out.row_stride, gemm->out.column_stride},
            type,
            type,
            end - start,
            true};
        if (!cpu_expert_gemm(&grouped->gemms, expert, rows, plan, error)) return false;
        start = end;
    }
    for (int64_t row = start; row < gemm->tokens; row++)
        for (int64_t column = 0; column < gemm->rows; column++)
            write_element(type, element_at(type, gemm->out, row, column), 0);
    return true;
}
