#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/checks.h"
#include "ops/conv/conv.h"

static const char *const axis_names[CONV_AXES] = {"depth", "height", "width"};

const char *const image_axes[] = {"", "L", "H, W", "D, H, W"};
const char *const filter_axes[] = {"", "S", "R, S", "T, R, S"};

const char *axis_name(const ConvCall *call, int axis) {
    return call->rank == 1 ? "length" : axis_names[CONV_AXES - call->rank + axis];
}

bool check_conv_parameters(const ConvCall *call, Error *error) {
    for (int axis = 0; axis < call->rank; axis++) {
        if (!check_range("stride", call->stride[axis], 1, error) ||
            !check_range("dilation", call->dilation[axis], 1, error) ||
            !check_range("padding", call->padding[axis][0], 0, error) ||
            !check_range("padding", call->padding[axis][1], 0, error))
            return false;
        if (call->pads_to_same_size && call->stride[axis] != 1)
            return FAIL(error, VALUE_ERROR,
                        "stride has the value %" PRId64 ", but must be 1 with padding='same'",
                        call->stride[axis]);
    }
    return check_range("groups", call->groups, 1, error);
}

static bool check_channels(const ConvCall *call, Error *error) {
    const Tensor *input = call->input, *weight = call->weight, *bias = call->bias;
    if (input->rank != call->rank + 1 && input->rank != call->rank + 2)
        return FAIL(error, VALUE_ERROR, "input has shape %s, but must be [N, C, %s] or [C, %s]",
                    shape_text(input).chars, image_axes[call->rank], image_axes[call->rank]);
    if (weight->rank != call->rank + 2 || is_empty(weight))
        return FAIL(error, VALUE_ERROR,
                    "weight has shape %s, but must be [K, C / groups, %s], with none of them 0",
                    shape_text(weight).chars, filter_axes[call->rank]);
    const int64_t channels = input->shape[input->rank - call->rank - 1], filters = weight->shape[0];
    if (channels % call->groups || filters % call->groups)
        return FAIL(error, VALUE_ERROR,
                    "groups is %" PRId64 ", but must divide input's %" PRId64
                    " channels and weight's %" PRId64 " filters",
                    call->groups, channels, filters);
    if (weight->shape[1] != channels / call->groups)
        return FAIL(error, VALUE_ERROR,
                    "weight has shape %s, but must be [K, %" PRId64
                    ", %s] for input of shape %s and groups=%" PRId64,
                    shape_text(weight).chars, channels / call->groups, filter_axes[call->rank],
                    shape_text(input).chars, call->groups);
    if (bias && (bias->rank != 1 || bias->shape[0] != filters))
        return FAIL(error, VALUE_ERROR, "bias has shape %s, but must be [%" PRId64 "]",
                    shape_text(bias).chars, filters);
    return true;
}

static int64_t element_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

static bool check_scale_shapes(const ConvCall *call, Error *error) {
    const Tensor *of_input = call->input_scale, *of_weight = call->weight_scale;
    const int64_t filters = call->weight->shape[0];
    if (of_input && !holds_one(of_input))
        return FAIL(error, VALUE_ERROR, "input_scale has shape %s, but must hold one value",
                    shape_text(of_input).chars);
    if (!of_weight || holds_one(of_weight)) return true;
    for (int axis = 0; axis < of_weight->rank && element_count(of_weight) == filters; axis++)
        if (of_weight->shape[axis] == filters) return true;
    return FAIL(error, VALUE_ERROR,
                "weight_scale has shape %s, but must hold one value, or be [%" PRId64 "] with any axes of 1",
                shape_text(of_weight).chars, filters);
}

static bool count_outputs(ConvCall *call, int axis, int64_t *outputs, Error *error) {
    const Tensor *input = call->input;
    const int64_t size = input->shape[input->rank - call->rank + axis], taps = call->weight->shape[2 + axis];
    if (!size && !(input->rank == call->rank + 2 && !input->shape[0]))
        return FAIL(error, VALUE_ERROR, "input has shape %s, but only its batch may be empty",
                    shape_text(input).chars);
    int64_t last_tap = 0, *padding = call->padding[axis];
    if (__builtin_mul_overflow(taps - 1, call->dilation[axis], &last_tap) || last_tap > INT64_C(1) << 60)
        return FAIL(error, VALUE_ERROR, "weight's %s, with its dilation, is more than can be addressed",
                    axis_name(call, axis));
    if (call->pads_to_same_size) { // the odd one goes after, as in torch
        padding[0] = last_tap / 2;
        padding[1] = last_tap - padding[0];
    }
    const int64_t padded = size + padding[0] + padding[1];
    if (last_tap >= padded)
        return FAIL(error, VALUE_ERROR,
                    "input's %s is %" PRId64 " with its padding, but must be at least the %" PRId64
                    " that weight spans",
                    axis_name(call, axis), padded, last_tap + 1);
    *outputs = (padded - last_tap - 1) / call->stride[axis] + 1;
    return true;
}

ImageLayout layout_of(const Tensor *tensor, int rank) {
    const int64_t *strides = tensor->strides + tensor->rank - rank - 1;
    int innermost = rank;
    while (innermost && !strides[innermost]) innermost--;
    if (!strides[0] || !innermost) return EITHER;
    return llabs(strides[0]) < llabs(strides[innermost]) ? CHANNELS_LAST : CHANNELS_FIRST;
}

bool lay_out_result(const ConvCall *call, Tensor *result, Error *error) {
    if (!make_contiguous(result, error)) return false;
    ImageLayout layout = call->layout != EITHER ? call->layout : layout_of(call->input, call->rank);
    if (layout == EITHER) layout = layout_of(call->weight, call->rank);
    if (layout == CHANNELS_LAST) move_axis_innermost(result, result->rank - call->rank - 1);
    return true;
}

static bool describe_result(ConvCall *call, Tensor *result, Error *error) {
    const Tensor *input = call->input;
    const int channel_axis = input->rank - call->rank - 1;
    result->rank = input->rank;
    result->shape[0] = input->shape[0];
    result->shape[channel_axis] = call->weight->shape[0];
    for (int axis = 0; axis < call->rank; axis++)
        if (!count_outputs(call, axis, &result->shape[channel_axis + 1 + axis], error)) return false;
    return lay_out_result(call, result, error);
}

static bool check_residual(const Tensor *residual, const Tensor *result, Error *error) {
    return !residual || same_shape(residual, result) ||
           FAIL(error, VALUE_ERROR, "residual has shape %s, but must have the result's, %s",
                shape_text(residual).chars, shape_text(result).chars);
}

bool check_conv_shapes(ConvCall *call, Tensor *result, Error *error) {
    return check_conv_parameters(call, error) && check_channels(call, error) &&
           check_scale_shapes(call, error) && describe_result(call, result, error);
}

bool conv_check(ConvCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *residual = unless_same_view(call->residual, call->out);
    const Tensor *const operands[] = {call->input,       call->weight,       call->bias, residual,
                                      call->input_scale, call->weight_scale, call->out,  call->workspace};
    const int count = sizeof operands / sizeof operands[0];
    begin_result(result, call->input->place);
    return check_places(operands, count, error) && check_conv_types(call, platform, &result->dtype, error) &&
           check_conv_shapes(call, result, error) && check_residual(call->residual, result, error) &&
           check_memory(operands, count, result, platform, error);
}
