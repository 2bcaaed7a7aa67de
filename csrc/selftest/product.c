// General products, and a weight's gradient. Their values are small integers, so every sum is exact.
#include <inttypes.h>
#include <string.h>

#include "cpu/elements.h"
#include "ops/conv/gradient.h"
#include "ops/workspace.h"
#include "selftest/trial.h"

// A comes first. Offsets count bytes, and the product's own pointers are left null.
typedef struct {
    GeneralProduct product;
    Gradient gradient;
    bool is_gradient;
    Scalar type;
    size_t b, workspace, out, end;
} Layout;

static void fill(const Trial *trial, char *block) {
    const Layout *layout = trial->layout;
    uint64_t seed = trial->end;
    for (size_t at = 0; at < layout->workspace; at += (size_t)scalar_bytes(layout->type)) {
        const double value = (int)(next_random(&seed) % 9) - 4;
        if (layout->type == AS_FP64)
            memcpy(block + at, &value, sizeof value);
        else if (layout->type == INT8)
            block[at] = (char)value;
        else
            write_element(layout->type == AS_FP32   ? FP32
                          : layout->type == AS_FP16 ? FP16
                                                    : BF16,
                          block + at, (float)value);
    }
}

static bool run_at(const Layout *layout, char *block, Runner runner) {
    if (layout->is_gradient) {
        Gradient gradient = layout->gradient;
        gradient.conv.input.data = block;
        gradient.conv.out.data = block + layout->b;
        gradient.conv.weight.data = block + layout->out;
        return run_gradient(&gradient, runner);
    }
    GeneralProduct product = layout->product;
    product.data[TERM_A] = block;
    product.data[TERM_B] = block + layout->b;
    product.data[TERM_OUT] = block + layout->out;
    return run_product(&product, runner);
}

// The general kernels go by their tile alone, and the pass by a kernel that needs it.
static Wishes wishes_for(const char *variant) {
    Text name = {""};
    if (!variant) return wishes_of(NULL, 0);
    if (strcmp(variant, "slabs") == 0) return wishes_of("gradient_128x64", 1);
    if (after_prefix(variant, "fp") || after_prefix(variant, "int32"))
        append(&name, "general%s", strrchr(variant, '_'));
    return wishes_of(*name.chars ? name.chars : variant, 1);
}

static bool run(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const Layout *layout = trial->layout;
    const Runner runner = {.queue = queue,
                           .wishes = wishes_for(variant),
                           .workspace = block + layout->workspace,
                           .error = error};
    return run_at(layout, block, runner) && finish_queue(queue, error);
}

static size_t after(size_t start, int64_t bytes) {
    return start + (size_t)round_up(bytes, WORKSPACE_ALIGNMENT);
}

// Sizes count elements.
static bool try_layout(const Tester *tester, Layout *layout, const int64_t *sizes, Scalar out_type) {
    const Queue queue = {.device = *gpu_device(tester->gpu)};
    int64_t needed = 0;
    layout->b = after(0, sizes[TERM_A] * scalar_bytes(layout->type));
    layout->workspace = layout->out = after(layout->b, sizes[TERM_B] * scalar_bytes(layout->type));
    const Runner dry = dry_runner(&queue, wishes_for(tester->variant.chars), &needed, NULL, tester->error);
    if (!run_at(layout, dry.workspace, dry)) return false;
    layout->out = after(layout->workspace, needed);
    layout->end = after(layout->out, (sizes[TERM_OUT] + 1) * scalar_bytes(out_type));
    Trial trial = {.layout = layout,
                   .out = layout->out,
                   .end = layout->end,
                   .out_type = (ElementType)smaller(out_type, FP32),
                   .is_bytes = out_type > AS_FP32,
                   .out_pitch = INT64_MAX,
                   .fill = fill,
                   .run = run};
    if (layout->is_gradient)
        describe_conv_shape(&trial.name, &layout->gradient.conv);
    else
        describe_product(&trial.name, &layout->product);
    return run_trial(tester, &trial);
}

static Scalar type_of(const Tester *tester) {
    const char *variant = tester->variant.chars;
    return after_prefix(variant, "int")    ? INT8
           : after_prefix(variant, "fp64") ? AS_FP64
           : after_prefix(variant, "fp32") ? AS_FP32
                                           : (Scalar)tester->type;
}

static bool try_product(const Tester *tester, int64_t batch, int64_t rows, int64_t columns, int64_t k) {
    const char *variant = tester->variant.chars;
    const bool has_transposed_a =
                   after_prefix(variant, "transposed_a") || after_prefix(variant, "transposed_both"),
               has_transposed_b =
                   after_prefix(variant, "transposed") && !after_prefix(variant, "transposed_a");
    Layout layout = {.type = type_of(tester)};
    GeneralProduct *product = &layout.product;
    const Scalar out_type = layout.type == INT8 ? AS_INT32 : layout.type;
    const int64_t bytes = scalar_bytes(layout.type), out_bytes = scalar_bytes(out_type),
                  out_pitch = pitch_for(columns), a_pitch = 2 * pitch_for(has_transposed_a ? rows : k),
                  b_pitch = 2 * pitch_for(has_transposed_b ? columns : k);
    const int64_t each[] = {a_pitch * (has_transposed_a ? k : rows),
                            b_pitch * (has_transposed_b ? k : columns), out_pitch * rows},
                  sizes[] = {batch * each[TERM_A], batch * each[TERM_B], batch * each[TERM_OUT]};
    begin_product(product);
    product->types[TERM_A] = product->types[TERM_B] = layout.type;
    product->types[TERM_OUT] = out_type;
    add_axis(
        product,
        (ProductAxis){
            BATCH, 0, batch, 0, {each[TERM_A] * bytes, each[TERM_B] * bytes, each[TERM_OUT] * out_bytes}});
    add_axis(
        product,
        (ProductAxis){ROW, 0, rows, 0, {(has_transposed_a ? 1 : a_pitch) * bytes, 0, out_pitch * out_bytes}});
    add_axis(product,
             (ProductAxis){COLUMN, 0, columns, 0, {0, (has_transposed_b ? 1 : b_pitch) * bytes, out_bytes}});
    product->has_windows = strstr(variant, "window") != NULL; // which then hide the last k
    product->image[0] = product->has_windows ? k - 1 : 1;
    add_axis(product, (ProductAxis){SUMMED,
                                    0,
                                    k,
                                    product->has_windows,
                                    {(has_transposed_a ? a_pitch : 1) * bytes,
                                     (has_transposed_b ? b_pitch : 1) * bytes}});
    return try_layout(tester, &layout, sizes, out_type);
}

bool selftest_product(const Tester *tester) {
    const bool is_general = !tester->tile_columns;
    const int64_t rows = is_general ? 16 : tester->tile_rows,
                  columns = is_general ? 16 : tester->tile_columns;
    const int64_t steps_k =
        is_general ? 48 : (int64_t)PIPELINE_STEPS * STEP_ELEMENTS * (type_of(tester) == INT8 ? 2 : 1);
    return try_product(tester, 1, rows * tester->down, columns * tester->across, steps_k) &&
           try_product(tester, 2, strstr(tester->variant.chars, "dots") ? 20 : 128 + TRANSPOSED_RUN,
                       3L * TRANSPOSED_RUN, is_general ? 19 : STEP_ELEMENTS + PIECE_ELEMENTS);
}

// Strided along the height, with the input's channels innermost and grad_output's outermost.
bool selftest_gradient(const Tester *tester) {
    enum { IMAGES_IN = 3, SIDE = 13, TAPS = 3, OUTPUT_LINES = 7, PIXELS_OUT = OUTPUT_LINES * SIDE };
    const int64_t channels = 16 * tester->down,
                  filters = larger(tester->tile_columns, 16) * tester->across + 3;
    const ConvAxis lone = {1, 1, 1, 1, 1, 0};
    Layout layout = {.is_gradient = true, .type = tester->type};
    layout.gradient =
        (Gradient){{.input = {NULL, channels * SIDE * SIDE, 1, {0, channels * SIDE, channels}},
                    .weight = {NULL, channels * TAPS * TAPS, (int64_t)TAPS * TAPS, {0, TAPS, 1}},
                    .out = {NULL, filters * PIXELS_OUT, PIXELS_OUT, {0, SIDE, 1}},
                    .images = IMAGES_IN,
                    .groups = 1,
                    .channels = channels,
                    .filters = filters,
                    .axes = {lone, {SIDE, OUTPUT_LINES, TAPS, 2, 1, 1}, {SIDE, SIDE, TAPS, 1, 1, 1}},
                    .rank = 2,
                    .input_format = (Format)tester->type,
                    .type = tester->type},
                   tester->type};
    const int64_t sizes[] = {IMAGES_IN * channels * SIDE * SIDE, IMAGES_IN * filters * PIXELS_OUT,
                             filters * channels * TAPS * TAPS};
    return try_layout(tester, &layout, sizes, tester->type);
}
