// The passes, each with a small layer that needs it. Its values are such that every sum is exact.
#include <string.h>

#include "cpu/elements.h"
#include "ops/moe/grouped.h"
#include "ops/moe/moe.h"
#include "ops/workspace.h"
#include "selftest/trial.h"

enum { TOP_K = 2, SIDE = 32, OUT_PITCH = SIDE + PIECE_ELEMENTS };

// Offsets count bytes, and x comes first.
typedef struct {
    int tokens, experts;
    Format format; // of the weights and the activations
    ElementType type;
    size_t codes, scales, weights, ids, ends, workspace, out, end;
} Layout;

static size_t reserve(Layout *layout, int count, size_t bytes) {
    const size_t start = layout->end;
    layout->end += (size_t)round_up(count * (int64_t)bytes, WORKSPACE_ALIGNMENT);
    return start;
}

static Layout lay_out(int tokens, int experts, Format format) {
    Layout layout = {
        .tokens = tokens, .experts = experts, .format = format, .type = format == AS_FP16 ? FP16 : BF16};
    reserve(&layout, tokens * SIDE, sizeof(uint16_t));
    layout.codes = reserve(&layout, experts * SIDE * SIDE, is_quantized(format) ? 1 : 2);
    layout.scales = reserve(&layout, experts, SIDE);
    layout.weights = reserve(&layout, tokens * TOP_K, sizeof(float));
    layout.ids = reserve(&layout, tokens * TOP_K, sizeof(int32_t));
    layout.ends = reserve(&layout, experts, sizeof(int32_t));
    layout.workspace =
        reserve(&layout, experts + tokens * TOP_K, 5 * (size_t)SIDE); // two rows, and the sort's
    layout.out = reserve(&layout, (tokens + 1) * OUT_PITCH, sizeof(uint16_t));
    return layout;
}

static void fill(const Trial *trial, char *block) {
    const Layout *layout = trial->layout;
    const int tokens = layout->tokens, experts = layout->experts;
    int32_t *ids = (int32_t *)(block + layout->ids), *ends = (int32_t *)(block + layout->ends);
    uint64_t seed = trial->end;
    fill_with_integers(layout->type, (MatrixView){block, SIDE, 1}, tokens, SIDE, &seed);
    for (int i = 0; i < tokens && layout->format == INT8; i++)
        write_element(BF16, (uint16_t *)block + (ptrdiff_t)i * SIDE, INT8_MAX);
    fill_with_integers(FP32, (MatrixView){block + layout->weights, TOP_K, 1}, tokens, TOP_K, &seed);
    for (int i = 0; i < experts * SIDE * SIDE; i++) {
        const float value = (float)(next_random(&seed) % 3) - 1;
        if (!is_quantized(layout->format))
            write_element(layout->type, (uint16_t *)(block + layout->codes) + i, value);
        else
            block[layout->codes + (size_t)i] =
                (char)(layout->format == INT8 ? encode_int8(value) : encode(E4M3, value));
    }
    memset(block + layout->scales, UNIT_SCALE, (size_t)experts * SIDE);
    for (int i = 0; i < tokens * TOP_K; i++) ids[i] = (int)(next_random(&seed) % (uint32_t)(experts + 2)) - 1;
    for (int i = 0; i < experts; i++) ends[i] = i + 1 < experts ? 2 : tokens / 2; // the rest belong to none
}

static ExpertGemms gemms_in(char *block, const Layout *layout) {
    Operand b = {.codes = plain_view(block + layout->codes, SIDE, 1, code_run_log2(E4M3)),
                 .scales = plain_view(block + layout->scales, 1, 1, SCALE_RUN_LOG2),
                 .format = layout->format,
                 .scale_format = E8M0,
                 .scaling = layout->format == INT8 ? UNSCALED : MX_SCALED};
    if (!is_quantized(layout->format))
        b = rows_as_operand((MatrixView){block + layout->codes, SIDE, 1}, layout->type);
    b.codes.batch_stride = SIDE * b.codes.row_stride;
    b.scales.batch_stride = SIDE;
    return (ExpertGemms){.gemm = {.b = b, .rows = SIDE, .k = SIDE, .out_type = layout->type},
                         .experts = layout->experts,
                         .quantizes_to = is_quantized(layout->format) ? layout->format : AS_BF16};
}

static bool run_layer(const Trial *trial, char *block, const char *variant, const Queue *queue,
                      Error *error) {
    const Layout *layout = trial->layout;
    ExpertLayer layer = {.x = {block, SIDE, 1},
                         .out = {block + layout->out, OUT_PITCH, 1},
                         .tokens = layout->tokens,
                         .type = layout->type,
                         .routes = {.ids.view = {block + layout->ids, TOP_K, 1},
                                    .weights = {block + layout->weights, TOP_K, 1},
                                    .weight_type = FP32,
                                    .top_k = divisor_of(TOP_K),
                                    .experts = layout->experts,
                                    .id_count = layout->experts},
                         .first = gemms_in(block, layout),
                         .second = gemms_in(block, layout)};
    if (layout->format == INT8)
        layer.second.quantizes_to = AS_BF16; // only x's peaks make scales that keep sums exact
    layer.first.activation = (Activation){.kind = RELU2, .limit = INFINITY};
    MoePlan plan;
    return moe_plan(&layer, &queue->device, NULL, &plan, error) &&
           moe_run(&layer, &plan, block + layout->workspace, queue, error);
}

static bool run_grouped(const Trial *trial, char *block, const char *variant, const Queue *queue,
                        Error *error) {
    const Layout *layout = trial->layout;
    GroupedGemm grouped = {gemms_in(block, layout), {{block + layout->ends, 0, 1}, false}};
    grouped.gemms.gemm.a = rows_as_operand((MatrixView){block, SIDE, 1}, BF16);
    grouped.gemms.gemm.out = (MatrixView){block + layout->out, OUT_PITCH, 1};
    grouped.gemms.gemm.tokens = layout->tokens;
    GroupedPlan plan;
    return grouped_plan(&grouped, &queue->device, NULL, &plan, error) &&
           grouped_run(&grouped, &plan, queue, error);
}

static Layout layout_for(const Tester *tester) {
    const char *variant = tester->variant.chars;
    // So few tokens among so many experts are not sorted.
    if (strcmp(variant, "down") == 0)
        return lay_out((int)smaller(grid_size(tester), 4), 16 * TOP_K, (Format)tester->type);
    // The sort has a workgroup for each expert, and the other passes one for each token or route.
    const int groups = (int)grid_size(tester);
    return lay_out(20 + groups, (int)smaller(2 + groups, MAX_EXPERTS),
                   strcmp(variant, "int8_rows") == 0 ? INT8 : E4M3);
}

bool selftest_moe(const Tester *tester) {
    const bool clears = strcmp(tester->variant.chars, "clear") == 0;
    const Layout layout = layout_for(tester);
    Trial trial = {.layout = &layout,
                   .out = layout.out,
                   .end = layout.end,
                   .out_type = layout.type,
                   .out_pitch = OUT_PITCH,
                   .fill = fill,
                   .run = clears ? run_grouped : run_layer};
    append(&trial.name, clears ? "grouped_gemm" : "moe_gemm");
    return run_trial(tester, &trial);
}

// Two experts, stored as [K, N], of which the first has a whole tile of rows and more.
typedef struct {
    ElementType type;
    int64_t tokens, rows, k;
    size_t weights, ends, out, end;
} TransposedLayout;

static void fill_transposed(const Trial *trial, char *block) {
    const TransposedLayout *layout = trial->layout;
    const int32_t ends[] = {(int32_t)layout->tokens - 3, (int32_t)layout->tokens};
    uint64_t seed = trial->end;
    fill_with_integers(layout->type, (MatrixView){block, 0, 1}, 1, (int64_t)layout->ends / 2, &seed);
    memcpy(block + layout->ends, ends, sizeof ends);
}

static bool run_transposed(const Trial *trial, char *block, const char *variant, const Queue *queue,
                           Error *error) {
    const TransposedLayout *layout = trial->layout;
    GroupedGemm grouped = {
        {.gemm = {.a = rows_as_operand((MatrixView){block, layout->k, 1}, layout->type),
                  .b = rows_as_operand((MatrixView){block + layout->weights, 1, layout->rows}, layout->type),
                  .out = {block + layout->out, layout->rows, 1},
                  .tokens = layout->tokens,
                  .rows = layout->rows,
                  .k = layout->k,
                  .out_type = layout->type},
         .experts = 2},
        {{block + layout->ends, 0, 1}, false}};
    grouped.gemms.gemm.b.codes.batch_stride = 2 * layout->k * layout->rows;
    GroupedPlan plan;
    return grouped_plan(&grouped, &queue->device, variant, &plan, error) &&
           grouped_run(&grouped, &plan, queue, error);
}

bool selftest_transposed_experts(const Tester *tester) {
    TransposedLayout layout = {.type = tester->type,
                               .tokens = tester->tile_rows * tester->down + 5,
                               .rows = tester->tile_columns * tester->across + PIECE_ELEMENTS,
                               .k = (PIPELINE_STEPS - 2) * STEP_ELEMENTS + PIECE_ELEMENTS};
    layout.weights = (size_t)(2 * layout.tokens * layout.k);
    layout.ends = layout.weights + (size_t)(4 * layout.k * layout.rows);
    layout.out = layout.ends + PIECE_BYTES;
    layout.end = layout.out + (size_t)(2 * (layout.tokens + 1) * layout.rows);
    const Trial trial = {.name = {"grouped_gemm"},
                         .layout = &layout,
                         .out = layout.out,
                         .end = layout.end,
                         .out_type = layout.type,
                         .out_pitch = layout.rows,
                         .fill = fill_transposed,
                         .run = run_transposed};
    return run_trial(tester, &trial);
}
