// Brings a product of 8 or 16 bits to the dense GEMM. An operand that it cannot load is first copied to the
// workspace, and sums that its epilogue cannot place are left there for a pass.
#include <string.h>

#include "ops/dense/dense.h"
#include "ops/layout/layout.h"
#include "ops/product/product.h"
#include "ops/wvsplitk/wvsplitk.h"

enum { MAX_STAGED_BYTES = 512 << 20, MAX_ROW_BYTES = BUFFER_REACH / TILE_WINDOW_ROWS };

typedef enum { STAGED, AS_K_MAJOR, AS_TRANSPOSED } Loading;

static AxisKind rows_of(int term) { return term == TERM_A ? ROW : COLUMN; }

// What the matrix instructions take.
static Scalar engine_type(const GeneralProduct *product) {
    const Scalar a = product->types[TERM_A], b = product->types[TERM_B];
    return !is_fp8_scalar(a) ? a : !is_fp8_scalar(b) ? b : (Scalar)AS_BF16;
}

static bool has_engine_types(const GeneralProduct *product) {
    return scalar_bytes(product->types[TERM_A]) <= 2 && scalar_bytes(product->types[TERM_B]) <= 2;
}

// The engine moves int8 in pairs.
bool suits_engine(const GeneralProduct *product, const Runner *runner) {
    enum { LEAST_OUTPUTS = 64, LEAST_K = 4 };
    const int64_t k = extent_of(product, SUMMED);
    if (!product->data[TERM_B] || product->has_windows || !k || !has_engine_types(product) ||
        count_axes(product, BATCH) > BATCH_AXES || is_general_variant(runner->wishes.variant))
        return false;
    const int64_t row_bytes = k * scalar_bytes(engine_type(product));
    if (row_bytes % 2 || row_bytes > MAX_ROW_BYTES - PIECE_BYTES) return false;
    return *runner->wishes.variant || runner->queue->device.is_batch_invariant ||
           (k >= LEAST_K && extent_of(product, ROW) * extent_of(product, COLUMN) >= LEAST_OUTPUTS);
}

static bool is_loadable_stride(int64_t bytes) {
    return bytes >= 0 && bytes <= MAX_ROW_BYTES && bytes % PIECE_BYTES == 0;
}

// The TMA takes a batch only as rows of one tall matrix.
static bool has_loadable_batch(const GeneralProduct *product, int term, int64_t row_bytes, bool uses_tma) {
    double rows = (double)extent_of(product, rows_of(term));
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++) {
        const int64_t bytes = axis->bytes[term];
        if (axis->kind != BATCH || !bytes) continue;
        if (bytes % PIECE_BYTES || (uses_tma && (bytes < 0 || !row_bytes || bytes % row_bytes))) return false;
        rows += uses_tma ? (double)axis->size * (double)bytes / (double)row_bytes : 0;
    }
    return rows <= INT32_MAX;
}

// Of a lone row, which has none of its own, one that suits a staged batch.
static int64_t dense_row_bytes(const GeneralProduct *product) {
    return round_up(extent_of(product, SUMMED) * scalar_bytes(engine_type(product)), PIECE_BYTES);
}

static bool find_strides(const GeneralProduct *product, int term, int64_t *row_bytes, int64_t *k_bytes) {
    if (!has_one_stride(product, rows_of(term), term, row_bytes) ||
        !has_one_stride(product, SUMMED, term, k_bytes))
        return false;
    if (!count_axes(product, rows_of(term))) *row_bytes = dense_row_bytes(product);
    if (!count_axes(product, SUMMED)) *k_bytes = scalar_bytes(product->types[term]);
    return true;
}

// Hopper's own loops take only K-major operands, and are worth a pass.
static Loading loading_of(const GeneralProduct *product, int term, const Runner *runner) {
    const Scalar type = product->types[term];
    const bool names_transposed = strstr(runner->wishes.variant, "transposed") != NULL;
    const bool uses_tma = runner->queue->device.target->family == HOPPER && type != INT8 && !names_transposed;
    int64_t row_bytes = 0, k_bytes = 0;
    if (type != engine_type(product) || (uintptr_t)product->data[term] % PIECE_BYTES ||
        !find_strides(product, term, &row_bytes, &k_bytes) ||
        !has_loadable_batch(product, term, row_bytes, uses_tma))
        return STAGED;
    if (k_bytes == scalar_bytes(type) && is_loadable_stride(row_bytes)) return AS_K_MAJOR;
    const bool is_transposed = type != INT8 && row_bytes == 2 && is_loadable_stride(k_bytes) &&
                               extent_of(product, rows_of(term)) % TRANSPOSED_RUN == 0;
    return is_transposed && !uses_tma && (names_transposed || !*runner->wishes.variant) ? AS_TRANSPOSED
                                                                                        : STAGED;
}

// Beside a transposed operand, a K-major one must end at a whole piece.
static void choose_loadings(const GeneralProduct *product, const Runner *runner, Loading *loadings) {
    for (int term = TERM_A; term <= TERM_B; term++) loadings[term] = loading_of(product, term, runner);
    const bool are_both = loadings[TERM_A] == AS_TRANSPOSED && loadings[TERM_B] == AS_TRANSPOSED;
    for (int term = TERM_A; term <= TERM_B; term++)
        if (loadings[term] == AS_TRANSPOSED && !are_both && extent_of(product, SUMMED) % PIECE_ELEMENTS)
            loadings[term] = STAGED;
}

bool fits_engine(const GeneralProduct *product, const Runner *runner) {
    const int64_t batch = extent_of(product, BATCH), rows = extent_of(product, ROW),
                  columns = extent_of(product, COLUMN), grid = runner->queue->device.max_grid;
    Loading loadings[2];
    choose_loadings(product, runner, loadings);
    const int64_t staged_rows =
        batch * ((loadings[TERM_A] == STAGED) * rows + (loadings[TERM_B] == STAGED) * columns);
    // Splits that were asked for must not be dropped for the size of their pass.
    const int64_t most_outputs =
        runner->wishes.splits > 1 ? grid * PASS_THREADS * 4 / larger(runner->wishes.splits, 4) : INT32_MAX;
    return batch * ceil_div(rows, SMALLEST_TILE_SIDE) * ceil_div(columns, SMALLEST_TILE_SIDE) <= grid &&
           batch * rows * columns <= most_outputs &&
           staged_rows <= MAX_STAGED_BYTES / dense_row_bytes(product);
}

// Where an operand's rows have no one stride, long runs of them do as well as products of their own.
static void make_batch_of_outer_rows(GeneralProduct *product, int term) {
    enum { LEAST_RUN = 128 };
    int64_t bytes = 0, inner = 1;
    if (has_one_stride(product, rows_of(term), term, &bytes) ||
        count_axes(product, BATCH) + count_axes(product, rows_of(term)) - 1 > BATCH_AXES)
        return;
    for (ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++) {
        if (axis->kind != rows_of(term)) continue;
        if (inner >= LEAST_RUN)
            axis->kind = BATCH;
        else if (inner > 1)
            return;
        else
            inner = axis->size;
    }
}

// NOLINTBEGIN(misc-no-recursion): its passes are products that never take the engine
static bool copy_operand(const GeneralProduct *copy, const Runner *runner) {
    if (copy->types[TERM_A] != copy->types[TERM_OUT]) return run_product(copy, for_pass(*runner));
    if (runner->needed) return true;
    Permutation job = {.from = copy->data[TERM_A],
                       .to = copy->data[TERM_OUT],
                       .item_bytes = scalar_bytes(copy->types[TERM_A])};
    job.items = 1;
    for (const ProductAxis *axis = copy->axes; axis < copy->axes + copy->count; axis++) {
        job.axes[job.rank++] = (CopiedAxis){axis->size, axis->bytes[TERM_A], axis->bytes[TERM_OUT]};
        job.items *= axis->size;
    }
    return run_permutation(job, runner->queue, runner->error);
}

// To dense K-major rows, each of which starts at a piece. What is broadcast over the batch stays so.
static bool stage_operand(GeneralProduct *product, int term, Runner *runner) {
    const AxisKind order[] = {SUMMED, rows_of(term), BATCH};
    const Scalar type = engine_type(product);
    GeneralProduct copy;
    begin_product(&copy);
    int64_t bytes = scalar_bytes(type);
    for (int i = 0; i < 3; i++) {
        for (ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++) {
            if (axis->kind != order[i] || (axis->kind == BATCH && !axis->bytes[term])) continue;
            add_axis(&copy, (ProductAxis){.kind = ROW,
                                          .size = axis->size,
                                          .bytes = {[TERM_A] = axis->bytes[term], [TERM_OUT] = bytes}});
            axis->bytes[term] = bytes;
            bytes *= axis->size;
        }
        bytes = round_up(bytes, PIECE_BYTES);
    }
    copy.data[TERM_A] = product->data[term];
    copy.types[TERM_A] = product->types[term];
    copy.data[TERM_OUT] = product->data[term] = take_workspace(runner, bytes);
    copy.types[TERM_OUT] = product->types[term] = type;
    note_choice(runner, term == TERM_A ? "a staged" : "b staged");
    return copy_operand(&copy, runner);
}

// Its rows are those of every product of the batch.
static bool view_of_term(const GeneralProduct *product, int term, PixelView *view) {
    const int64_t bytes = scalar_bytes(product->types[term]);
    PixelAxis axes[MAX_PRODUCT_AXES];
    int count = 0;
    for (AxisKind kind = BATCH; kind <= ROW; kind++)
        for (const ProductAxis *axis = product->axes + product->count; axis-- > product->axes;)
            if (axis->kind == kind) axes[count++] = (PixelAxis){axis->size, axis->bytes[term] / bytes};
    int64_t column_bytes = 0;
    return has_one_stride(product, COLUMN, term, &column_bytes) &&
           view_of_axes(product->data[term], axes, count, column_bytes / bytes, view);
}

// False if the engine's epilogue cannot do it all. A bias that changes from row to row passes for a residual.
static bool describe_epilogue(const GeneralProduct *product, Output *out) {
    char *const *data = product->data;
    *out =
        (Output){.activation = {product->activation, 1, 0, __builtin_inff(), 0, 0},
                 .has_factors = product->alpha != 1 || product->beta != 1,
                 .alpha = (float)product->alpha,
                 .beta = (float)product->beta,
                 .type = product->types[TERM_OUT] == AS_INT32 ? FP32 : (ElementType)product->types[TERM_OUT],
                 .bias_type = (ElementType)product->types[TERM_BIAS],
                 .residual_type = (ElementType)product->types[TERM_RESIDUAL],
                 .multiplier_type = (ElementType)product->types[TERM_MULTIPLIER]};
    if (sum_type(product) == AS_INT32 &&
        (product->types[TERM_OUT] != AS_INT32 || data[TERM_BIAS] || data[TERM_RESIDUAL]))
        return false;
    PixelView bias = {0};
    if (!view_of_term(product, TERM_OUT, &out->view) ||
        (data[TERM_BIAS] && !view_of_term(product, TERM_BIAS, &bias)) ||
        (data[TERM_RESIDUAL] && !view_of_term(product, TERM_RESIDUAL, &out->residual)) ||
        (data[TERM_MULTIPLIER] && !view_of_term(product, TERM_MULTIPLIER, &out->multiplier)))
        return false;
    if (!bias.pixel_stride && !bias.line_stride && !bias.image_stride) {
        out->bias = (MatrixView){bias.data, 0, bias.column_stride};
        return true;
    }
    out->residual = bias;
    out->residual_type = out->bias_type;
    out->beta = 1;
    return !data[TERM_RESIDUAL];
}

static MatrixView matrix_of(const GeneralProduct *product, int term) {
    int64_t row_bytes = 0, k_bytes = 0;
    find_strides(product, term, &row_bytes, &k_bytes);
    return (MatrixView){product->data[term], row_bytes / 2, ceil_div(k_bytes, 2)};
}

static void describe_operands(const GeneralProduct *product, DenseBatch *batch) {
    const Scalar type = engine_type(product);
    batch->size =
        (TileProblem){extent_of(product, BATCH), extent_of(product, ROW), extent_of(product, COLUMN),
                      extent_of(product, SUMMED) * scalar_bytes(type) / 2};
    batch->a = matrix_of(product, TERM_A);
    batch->b = matrix_of(product, TERM_B);
    batch->type = type == AS_FP16 ? FP16 : BF16;
    batch->axis_count = 0;
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++)
        if (axis->kind == BATCH)
            batch->axes[batch->axis_count++] =
                (BatchAxis){divisor_of(axis->size), axis->bytes[TERM_A], axis->bytes[TERM_B]};
}

// A linear layer's kernels for few tokens take it, if it is one. False if not.
static bool as_linear_layer(const DenseBatch *batch, Gemm *gemm) {
    enum { FEW_TOKENS = 64 };
    const Output *out = &batch->out;
    if (batch->axis_count || batch->size.rows > FEW_TOKENS || out->has_factors || out->multiplier.data ||
        out->view.width.value != batch->size.rows ||
        (out->residual.data && out->residual.width.value != batch->size.rows))
        return false;
    const Finish finish = {out->activation,
                           {out->residual.data, out->residual.pixel_stride, out->residual.column_stride},
                           out->residual_type};
    *gemm = (Gemm){batch->a,
                   batch->b,
                   out->bias,
                   {out->view.data, out->view.pixel_stride, out->view.column_stride},
                   batch->size.rows,
                   batch->size.columns,
                   batch->size.k,
                   batch->type,
                   out->bias_type,
                   out->type,
                   finish};
    return true;
}

static bool run_linear_layer(const Gemm *gemm, Runner runner) {
    WvsplitkProblem problem;
    problem.gemm = *gemm;
    problem.repeats.count = 0;
    WvsplitkPlan plan;
    if (!wvsplitk_plan(&problem, &runner.queue->device, NULL, &plan, runner.error)) return false;
    Text words = {""};
    if (runner.text) describe_wvsplitk_plan(&words, gemm, &runner.queue->device, &plan);
    note_choice(&runner, words.chars);
    char *workspace = take_workspace(&runner, plan.workspace_bytes);
    return runner.needed || run_linear(gemm, &plan, workspace, runner.queue, runner.error);
}

static bool run_batch(const DenseBatch *batch, DenseKind kind, Runner runner) {
    const Device *device = &runner.queue->device;
    const char *name = runner.wishes.variant;
    TilePlan tiles = {.variant = &dense_variants[kind], .splits = runner.wishes.splits};
    if (*name && !parse_tile_variant(name, tiles.variant, device, &tiles)) {
        Text names = {""};
        list_tile_variants(&names, tiles.variant, device);
        return FAIL(runner.error, VALUE_ERROR,
                    "variant is '%.64s', but for these operands on %s must be one of %s, %s; a tile may be "
                    "followed by _split1 to _split32",
                    name, device->target->name, names.chars,
                    strstr(GENERAL_VARIANTS, kind == BOTH_INT8 ? "general_64" : ""));
    }
    if (!batch->size.groups || !batch->size.rows || !batch->size.columns) return true;
    Gemm gemm;
    const bool is_linear = kind == BOTH_K_MAJOR && !*name && as_linear_layer(batch, &gemm);
    if (is_linear && !tiles.splits) return run_linear_layer(&gemm, runner);
    if (kind == BOTH_INT8) tiles.splits = 1; // partial sums are floats, and exact sums have no order to keep
    tiles = plan_tiles(batch->size, device, tiles);
    if (is_linear && device->is_batch_invariant)
        tiles = best_in_same_order(batch->size, device, tiles, &streamed_dense_variant);
    Text words = {""};
    if (runner.text) describe_tiles(&words, batch->size, tiles);
    note_choice(&runner, words.chars);
    char *partial_sums = take_workspace(&runner, partial_sums_bytes(batch->size, tiles));
    return runner.needed || launch_dense_batch(batch, tiles, partial_sums, runner.queue, runner.error);
}

bool run_on_engine(GeneralProduct *product, Runner runner) {
    Loading loadings[2];
    for (int term = TERM_A; term <= TERM_B; term++) make_batch_of_outer_rows(product, term);
    choose_loadings(product, &runner, loadings);
    const bool is_empty = !product_outputs(product);
    for (int term = TERM_A; term <= TERM_B && !is_empty; term++)
        if (loadings[term] == STAGED && !stage_operand(product, term, &runner)) return false;

    DenseBatch batch;
    GeneralProduct finish;
    const bool is_fused = is_empty || describe_epilogue(product, &batch.out);
    if (!is_fused) {
        defer_epilogue(product, 1, &runner, &finish);
        describe_epilogue(product, &batch.out);
    }
    describe_operands(product, &batch);
    const DenseKind kind = product->types[TERM_A] == INT8
                               ? BOTH_INT8
                               : (DenseKind)(A_TRANSPOSED * (loadings[TERM_A] == AS_TRANSPOSED) +
                                             (loadings[TERM_B] == AS_TRANSPOSED));
    if (!run_batch(&batch, kind, runner)) return false;
    if (!is_fused) note_choice(&runner, "finished by a pass");
    return is_fused || run_product(&finish, for_pass(runner));
}
// NOLINTEND(misc-no-recursion)
