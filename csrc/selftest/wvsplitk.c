#include <inttypes.h>
#include <string.h>

#include "dense/columns_args.h"
#include "ops/wvsplitk/wvsplitk.h"
#include "selftest/trial.h"

typedef struct {
    int64_t tokens, rows, k;
    bool fp32_out, is_transposed; // the second is of the weight
} Case;

// Where a case's operands lie in one block of memory, which has the same layout on host and device.
typedef struct {
    Case shape;
    ElementType type, out_type;
    int64_t k_pitch, out_pitch;    // in elements
    size_t weight, bias, out, end; // in bytes; x comes first
} Layout;

static Layout lay_out(Case shape, ElementType type) {
    Layout layout = {
        shape, type, shape.fp32_out ? FP32 : type, pitch_for(shape.k), pitch_for(shape.rows), 0, 0, 0, 0};
    layout.weight = (size_t)(shape.tokens * layout.k_pitch * element_bytes(type));
    layout.bias = layout.weight + (size_t)(shape.rows * layout.k_pitch * element_bytes(type));
    layout.out = layout.bias + (size_t)(layout.out_pitch * element_bytes(type));
    layout.end =
        layout.out + (size_t)((shape.tokens + 1) * layout.out_pitch * element_bytes(layout.out_type));
    return layout;
}

static Gemm gemm_in(char *block, const Layout *layout) {
    return (Gemm){.x = {block, layout->k_pitch, 1},
                  .weight = layout->shape.is_transposed
                                ? (MatrixView){block + layout->weight, 1, layout->shape.rows}
                                : (MatrixView){block + layout->weight, layout->k_pitch, 1},
                  .bias = {block + layout->bias, 0, 1},
                  .out = {block + layout->out, layout->out_pitch, 1},
                  .tokens = layout->shape.tokens,
                  .rows = layout->shape.rows,
                  .k = layout->shape.k,
                  .type = layout->type,
                  .bias_type = layout->type,
                  .out_type = layout->out_type};
}

static void fill(const Trial *trial, char *block) {
    const Gemm gemm = gemm_in(block, trial->layout);
    uint64_t seed = trial->end;
    fill_with_integers(gemm.type, gemm.x, gemm.tokens, gemm.k, &seed);
    fill_with_integers(gemm.type, gemm.weight, gemm.rows, gemm.k, &seed);
    fill_with_integers(gemm.type, gemm.bias, 1, gemm.rows, &seed);
}

static bool run(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const WvsplitkProblem problem = {.gemm = gemm_in(block, trial->layout)};
    WvsplitkPlan plan;
    if (!wvsplitk_plan(&problem, &queue->device, variant, &plan, error)) return false;
    // Whole workgroups, where the plan spreads so few rows thinly and leaves most of each tile untried.
    if (plan.group_rows) plan.group_rows = plan.variant->rows;
    return wvsplitk_run(&problem, &plan, NULL, queue, error); // unsplit, so with no workspace
}

static bool try_cases(const Tester *tester, const Case *cases, size_t count) {
    for (const Case *shape = cases; shape < cases + count; shape++) {
        const Layout layout = lay_out(*shape, tester->type);
        Trial trial = {.layout = &layout,
                       .out = layout.out,
                       .end = layout.end,
                       .out_type = layout.out_type,
                       .out_pitch = layout.out_pitch,
                       .fill = fill,
                       .run = run};
        append(&trial.name, "T=%" PRId64 " N=%" PRId64 " K=%" PRId64, shape->tokens, shape->rows, shape->k);
        if (!run_trial(tester, &trial)) return false;
    }
    return true;
}

bool selftest_skinny(const Tester *tester) {
    const WvsplitkVariant *variant = wvsplitk_variants;
    while (variant < wvsplitk_variants + wvsplitk_variant_count - 1 &&
           strcmp(variant->name, tester->variant.chars) != 0)
        variant++;
    const int64_t tokens = variant->tokens, rows = variant->rows, chunk = variant->chunk;
    const Case cases[] = {
        {1, 1, 1, false, false},
        {tokens, rows, chunk, false, false}, // exactly one tile
        {tokens + 1, rows * grid_size(tester) + 3, 2 * chunk + PIECE_ELEMENTS + 3, true,
         false}, // past it on every axis
    };
    return try_cases(tester, cases, sizeof cases / sizeof *cases);
}

bool selftest_dense(const Tester *tester) {
    const Case cases[] = {
        {tester->tile_rows * tester->down, tester->tile_columns * tester->across,
         PIPELINE_STEPS * STEP_ELEMENTS, false, false},
        {tester->tile_rows + 1, 3, STEP_ELEMENTS + PIECE_ELEMENTS + 3, true, false},
    };
    return try_cases(tester, cases, sizeof cases / sizeof *cases);
}

bool selftest_columns(const Tester *tester) {
    const Case cases[] = {
        {COLUMNS_TOKENS + 1, COLUMNS_WIDTH * grid_size(tester) + PIECE_ELEMENTS,
         2 * COLUMNS_THREADS + PIECE_ELEMENTS, true, true},
        {1, PIECE_ELEMENTS, PIECE_ELEMENTS, false, true},
    };
    return try_cases(tester, cases, sizeof cases / sizeof *cases);
}

// The trial's tokens serve as the sums, and its weight as the residual.
static bool run_activate(const Trial *trial, char *block, const char *variant, const Queue *queue,
                         Error *error) {
    const Gemm gemm = gemm_in(block, trial->layout);
    const int64_t sums = 2 * gemm.rows;
    const Finish finish = {{RELU2, 1, 1, 3, 0, (int32_t)gemm.rows}, {gemm.weight.data, 0, 1}, FP32};
    const FinishJob job = {finish, gemm.x.data, gemm.out, gemm.out_type, gemm.tokens, sums};
    return run_finish(&job, queue, error) && finish_queue(queue, error);
}

static void fill_sums(const Trial *trial, char *block) {
    const Layout *layout = trial->layout;
    uint64_t seed = trial->end;
    fill_with_integers(FP32, (MatrixView){block, 0, 1}, 1, (int64_t)(layout->bias / sizeof(float)), &seed);
}

bool selftest_activate(const Tester *tester) {
    enum { COLUMNS = PASS_THREADS + 5 };
    const Layout layout = lay_out((Case){2 + grid_size(tester), COLUMNS, 2L * COLUMNS, true, false}, FP32);
    const Trial trial = {.name = {"gated"},
                         .layout = &layout,
                         .out = layout.out,
                         .end = layout.end,
                         .out_type = FP32,
                         .out_pitch = layout.out_pitch,
                         .fill = fill_sums,
                         .run = run_activate};
    return run_trial(tester, &trial);
}
