// The checks of the transposed convolutions and conv_backward_data, and their fold.
#include <inttypes.h>

#include "ops/checks.h"
#include "ops/conv/transposed.h"

static bool check_channels(const TransposedCall *call, Error *error) {
    const ConvCall *conv = &call->conv;
    const Tensor *input = conv->input, *weight = conv->weight, *bias = conv->bias;
    const char *names = call->shape_rank ? "K, C" : "C, K";
    if (weight->rank != conv->rank + 2 || is_empty(weight))
        return FAIL(error, VALUE_ERROR,
                    "weight has shape %s, but must be [%s / groups, %s], with none of them 0",
                    shape_text(weight).chars, names, filter_axes[conv->rank]);
    const int leading = input->rank - conv->rank - 1;
    if ((leading != 0 && leading != 1) || input->shape[leading] != weight->shape[0])
        return FAIL(error, VALUE_ERROR,
                    "%s has shape %s, but must be [N, %" PRId64 ", %s] or [%" PRId64
                    ", %s] for weight of shape %s",
                    input->name, shape_text(input).chars, weight->shape[0], image_axes[conv->rank],
                    weight->shape[0], image_axes[conv->rank], shape_text(weight).chars);
    for (int axis = leading; axis < input->rank; axis++)
        if (!input->shape[axis])
            return FAIL(error, VALUE_ERROR, "%s has shape %s, but only its batch may be empty", input->name,
                        shape_text(input).chars);
    if (weight->shape[0] % conv->groups)
        return FAIL(error, VALUE_ERROR, "groups is %" PRId64 ", but must divide %s's %" PRId64 " channels",
                    conv->groups, input->name, weight->shape[0]);
    const int64_t filters = weight->shape[1] * conv->groups;
    return !bias || (bias->rank == 1 && bias->shape[0] == filters) ||
           FAIL(error, VALUE_ERROR, "bias has shape %s, but must be [%" PRId64 "]", shape_text(bias).chars,
                filters);
}

// The outputs along an axis, before any output_padding. There may be fewer than none.
static bool count_outputs(const ConvCall *conv, int axis, int64_t *outputs, Error *error) {
    const Tensor *input = conv->input;
    int64_t last_start = 0, last_tap = 0;
    if (__builtin_mul_overflow(input->shape[input->rank - conv->rank + axis] - 1, conv->stride[axis],
                               &last_start) ||
        __builtin_mul_overflow(conv->weight->shape[2 + axis] - 1, conv->dilation[axis], &last_tap) ||
        (last_start | last_tap) >> 60)
        return FAIL(error, VALUE_ERROR, "the result's %s is more than can be addressed",
                    axis_name(conv, axis));
    *outputs = last_start + last_tap + 1 - 2 * conv->padding[axis][0];
    return true;
}

static bool pad_side(const TransposedCall *call, int axis, int64_t *side, Error *error) {
    const ConvCall *conv = &call->conv;
    const int64_t extra = call->output_padding[axis],
                  limit = larger(conv->stride[axis], conv->dilation[axis]);
    if (extra < 0 || extra >= limit)
        return FAIL(error, VALUE_ERROR,
                    "output_padding has the value %" PRId64 ", but must be from 0 to %" PRId64
                    ", which is less than the stride or the dilation",
                    extra, limit - 1);
    *side += extra;
    return *side > 0 ||
           FAIL(error, VALUE_ERROR, "padding leaves the result a %s of %" PRId64 ", but must leave 1 or more",
                axis_name(conv, axis), *side);
}

// The forward convolution must give grad_output's shape.
static bool take_given_shape(const TransposedCall *call, Tensor *result, Error *error) {
    const ConvCall *conv = &call->conv;
    if (call->shape_rank != result->rank)
        return FAIL(error, VALUE_ERROR, "input_shape has %d axes, but must have %d like grad_output",
                    call->shape_rank, result->rank);
    for (int axis = 0; axis < result->rank; axis++) {
        const int spatial = axis - (result->rank - conv->rank);
        const int64_t least = spatial < 0 ? result->shape[axis] : larger(result->shape[axis], 1),
                      most = result->shape[axis] + (spatial < 0 ? 0 : conv->stride[spatial] - 1);
        if (most < least)
            return FAIL(error, VALUE_ERROR,
                        "grad_output has shape %s, but with this padding any input gives a greater %s",
                        shape_text(conv->input).chars, axis_name(conv, spatial));
        if (call->shape[axis] < least || call->shape[axis] > most)
            return FAIL(error, VALUE_ERROR,
                        "input_shape[%d] is %" PRId64 ", but must be from %" PRId64 " to %" PRId64
                        " for grad_output of shape %s and weight of shape %s",
                        axis, call->shape[axis], least, most, shape_text(conv->input).chars,
                        shape_text(conv->weight).chars);
        result->shape[axis] = call->shape[axis];
    }
    return true;
}

static bool describe_result(const TransposedCall *call, Tensor *result, Error *error) {
    const ConvCall *conv = &call->conv;
    int64_t *sides = result->shape + conv->input->rank - conv->rank;
    result->rank = conv->input->rank;
    result->shape[0] = conv->input->shape[0];
    sides[-1] = conv->weight->shape[1] * conv->groups;
    for (int axis = 0; axis < conv->rank && axis < CONV_AXES; axis++)
        if (!count_outputs(conv, axis, &sides[axis], error) ||
            (!call->shape_rank && !pad_side(call, axis, &sides[axis], error)))
            return false;
    return (!call->shape_rank || take_given_shape(call, result, error)) &&
           lay_out_result(conv, result, error);
}

bool transposed_check(TransposedCall *call, Platform platform, Tensor *result, Error *error) {
    const ConvCall *conv = &call->conv;
    const Tensor *const operands[] = {conv->input, conv->weight, conv->bias, conv->out, conv->workspace};
    const int count = sizeof operands / sizeof operands[0];
    begin_result(result, conv->input->place);
    return check_places(operands, count, error) &&
           check_product_types(conv->input, conv->weight, conv->bias, NULL, true, &result->dtype, error) &&
           check_conv_parameters(conv, error) && check_channels(call, error) &&
           describe_result(call, result, error) && check_memory(operands, count, result, platform, error);
}

Conv transposed_fold(const TransposedCall *call, const Tensor *out) {
    Conv whole = conv_fold(&call->conv, out);
    const int64_t channels = whole.filters;
    whole.filters = whole.channels;
    whole.channels = channels;
    return whole;
}
