// permute's kernels, im2col and col2im, on small integers. Each case ends within a tile.
#include <string.h>

#include "ops/layout/layout.h"
#include "selftest/trial.h"

enum { CHANNELS = 11, LINES = 8, LINE = 9, PIXELS = LINES * LINE, TAPS = 3, WINDOWS = 4 * 9 };

typedef struct {
    ElementType type;
    int64_t images;
    int64_t rows, columns; // of an image's input
} Case;

static void fill(const Trial *trial, char *block) {
    const Case *shape = trial->layout;
    uint64_t seed = 1;
    fill_with_integers(shape->type, (MatrixView){block, shape->columns, 1}, shape->images * shape->rows,
                       shape->columns, &seed);
}

static Tensor input_of(const Case *shape, char *block) {
    return (Tensor){.name = "input",
                    .data = block,
                    .dtype = dtype_of(shape->type),
                    .rank = 3,
                    .shape = {shape->images, shape->rows, shape->columns},
                    .strides = {shape->rows * shape->columns, shape->columns, 1}};
}

static bool run_permute(const Trial *trial, char *block, const char *variant, const Queue *queue,
                        Error *error) {
    const Tensor x = input_of(trial->layout, block);
    PermuteCall call = {.x = &x, .count = 3, .dims = {0, 2, 1}, .is_scaled = true, .scale = 3};
    Tensor result;
    LayoutPlan plan;
    if (!permute_check(&call, CPU, &result, error)) return false;
    result.data = block + trial->out;
    const Permutation job = permute_fold(&call, &result);
    return permute_plan(&job, &queue->device, variant, &plan, error) && permute_run(&job, plan, queue, error);
}

static bool run_patches(const Trial *trial, char *block, const char *variant, const Queue *queue,
                        Error *error) {
    const Case *shape = trial->layout;
    Tensor input = input_of(shape, block), result;
    PatchCall call = {.folds = shape->columns == WINDOWS,
                      .rank = 2,
                      .input = &input,
                      .size = {LINES, LINE},
                      .taps = {TAPS, TAPS},
                      .dilation = {1, 2},
                      .padding = {1, 2},
                      .stride = {2, 1}};
    if (!call.folds) {
        input.rank = 4;
        input.shape[2] = LINES;
        input.shape[3] = input.strides[2] = LINE;
        input.strides[3] = 1;
    }
    LayoutPlan plan;
    if (!patches_check(&call, CPU, &result, error)) return false;
    result.data = block + trial->out;
    const Patches job = patches_fold(&call, &result);
    return patches_plan(&job, &queue->device, variant, &plan, error) && patches_run(&job, plan, queue, error);
}

bool selftest_layout(const Tester *tester) {
    const bool unfolds = strcmp(tester->variant.chars, "im2col") == 0,
               folds = strcmp(tester->variant.chars, "col2im") == 0;
    for (ElementType type = BF16; type <= FP32; type++) {
        const Case shape = {type, 1 + grid_size(tester),
                            unfolds ? CHANNELS
                            : folds ? CHANNELS * TAPS * TAPS
                                    : 136,
                            folds ? WINDOWS : PIXELS};
        const int64_t most = larger(shape.rows * shape.columns, (int64_t)CHANNELS * TAPS * TAPS * WINDOWS);
        const size_t bytes = (size_t)pitch_for(shape.images * most) * sizeof(float);
        Trial trial = {.layout = &shape,
                       .out = bytes,
                       .end = 2 * bytes,
                       .out_type = type,
                       .is_bytes = true,
                       .out_pitch = shape.rows,
                       .fill = fill,
                       .run = unfolds || folds ? run_patches : run_permute};
        append(&trial.name, "%s", element_name(type));
        if (!run_trial(tester, &trial)) return false;
    }
    return true;
}
