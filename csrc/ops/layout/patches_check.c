// The checks of im2col and col2im, and their fold.
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "ops/checks.h"
#include "ops/conv/conv.h"
#include "ops/layout/layout.h"

static bool check_input(PatchCall *call, Error *error) {
    const Tensor *input = call->input;
    const int own = call->folds ? 2 : call->rank + 1; // the axes after the batch
    bool fits = input->rank == own || input->rank == own + 1;
    for (int axis = input->rank - own; fits && axis < input->rank; axis++) fits = input->shape[axis] > 0;
    const char *axes = call->folds ? " * taps, windows" : ", ",
               *pixels = call->folds ? "" : image_axes[call->rank];
    if (!fits)
        return FAIL(error, VALUE_ERROR,
                    "%s has shape %s, but must be [N, C%s%s] or [C%s%s], where only N may be 0", input->name,
                    shape_text(input).chars, axes, pixels, axes, pixels);
    if (!call->folds)
        memcpy(call->size, input->shape + input->rank - call->rank, (size_t)call->rank * sizeof *call->size);
    ElementType type = BF16;
    if (!call->folds) return check_item_type(input, error);
    return element_type_of(input->dtype, &type) ||
           FAIL(error, TYPE_ERROR, "columns is %s, but must be bfloat16, float16 or float32",
                dtype_text(input->dtype).chars);
}

static int64_t span_of(const PatchCall *call, int axis) {
    return (call->taps[axis] - 1) * call->dilation[axis] + 1;
}
static int64_t padded_size(const PatchCall *call, int axis) {
    return call->size[axis] + 2 * call->padding[axis];
}

static int64_t windows_along(const PatchCall *call, int axis) {
    return (padded_size(call, axis) - span_of(call, axis)) / call->stride[axis] + 1;
}

static bool check_axis(const PatchCall *call, int axis, Error *error) {
    const char *image = call->folds ? "output_size" : "input";
    if (!check_range("kernel_size", call->taps[axis], 1, error) ||
        !check_range("dilation", call->dilation[axis], 1, error) ||
        !check_range("padding", call->padding[axis], 0, error) ||
        !check_range("stride", call->stride[axis], 1, error) ||
        (call->folds && !check_range(image, call->size[axis], 1, error)))
        return false;
    if (padded_size(call, axis) > INT32_MAX)
        return FAIL(error, VALUE_ERROR,
                    "%s has a side of %" PRId64 " with its padding, but may have 2^31 - 1 at most", image,
                    padded_size(call, axis));
    return padded_size(call, axis) >= span_of(call, axis) ||
           FAIL(error, VALUE_ERROR,
                "%s has a side of %" PRId64 " with its padding, but must have at least the %" PRId64
                " that kernel_size and dilation span",
                image, padded_size(call, axis), span_of(call, axis));
}

// Past what can be addressed, it stays there.
static int64_t times(int64_t a, int64_t b) {
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static bool describe_result(const PatchCall *call, Tensor *result, Error *error) {
    const Tensor *input = call->input;
    int64_t taps = 1, windows = 1;
    for (int axis = 0; axis < call->rank; axis++) {
        taps = times(taps, call->taps[axis]);
        windows = times(windows, windows_along(call, axis));
    }
    const int leading = input->rank - (call->folds ? 2 : call->rank + 1);
    const int64_t rows = input->shape[leading];
    if (call->folds && (rows % taps || input->shape[leading + 1] != windows))
        return FAIL(error, VALUE_ERROR,
                    "columns has shape %s, but must be [%sC * %" PRId64 ", %" PRId64
                    "] for this output_size and kernel_size",
                    shape_text(input).chars, leading ? "N, " : "", taps, windows);
    begin_result(result, input->place);
    result->dtype = input->dtype;
    result->rank = leading + 1 + (call->folds ? call->rank : 1);
    result->shape[0] = input->shape[0];
    result->shape[leading] = call->folds ? rows / taps : times(rows, taps);
    result->shape[leading + 1] = windows;
    for (int axis = 0; axis < call->rank && call->folds; axis++)
        result->shape[leading + 1 + axis] = call->size[axis];
    return make_contiguous(result, error);
}

bool patches_check(PatchCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *const operands[] = {call->input, call->out, call->workspace};
    assert(call->rank >= 1 && call->rank <= CONV_AXES);
    if (!check_places(operands, 3, error) || !check_input(call, error)) return false;
    for (int axis = 0; axis < call->rank; axis++)
        if (!check_axis(call, axis, error)) return false;
    return describe_result(call, result, error) && check_memory(operands, 3, result, platform, error);
}

Patches patches_fold(const PatchCall *call, const Tensor *out) {
    const Tensor *images = call->folds ? out : call->input, *columns = call->folds ? call->input : out;
    const int leading = columns->rank - 2;
    const int64_t bytes = item_bytes(out);
    Patches job = {
        .images = {images->data, leading * images->strides[0] * bytes, images->strides[leading] * bytes, {0}},
        .columns = columns->data,
        .image_bytes = leading * columns->strides[0] * bytes,
        .row_bytes = columns->strides[leading] * bytes,
        .window_bytes = columns->strides[leading + 1] * bytes,
        .batch = leading ? images->shape[0] : 1,
        .channels = images->shape[leading],
        .item_bytes = (int)bytes,
        .type = call->folds ? checked_type(out) : BF16,
        .folds = call->folds};
    for (int place = 0; place < CONV_AXES; place++) {
        const int axis = place - (CONV_AXES - call->rank);
        job.axes[place] = (ConvAxis){1, 1, 1, 1, 1, 0};
        if (axis < 0) continue;
        job.axes[place] = (ConvAxis){call->size[axis],   windows_along(call, axis), call->taps[axis],
                                     call->stride[axis], call->dilation[axis],      call->padding[axis]};
        job.images.along[place] = images->strides[leading + 1 + axis] * bytes;
    }
    return job;
}
