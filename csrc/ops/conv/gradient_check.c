// The checks of conv_backward_weight, and its fold.
#include <string.h>

#include "ops/checks.h"
#include "ops/conv/gradient.h"

static bool check_types(const GradientCall *call, DLDataType *result, Error *error) {
    const Tensor *input = call->conv.input;
    Scalar type = AS_BF16;
    if (!scalar_of(input->dtype, &type) || (type > AS_FP32 && type != INT8))
        return FAIL(error, TYPE_ERROR, "input is %s, but must be bfloat16, float16, float32 or int8",
                    dtype_text(input->dtype).chars);
    if (!same_dtype(call->grad_output->dtype, input->dtype))
        return FAIL(error, TYPE_ERROR, "grad_output is %s, but must be %s like input",
                    dtype_text(call->grad_output->dtype).chars, dtype_text(input->dtype).chars);
    return choose_result_type(type, call->conv.out_dtype, result, error);
}

// The result is channels-last if the input is.
static bool describe_weight(GradientCall *call, Tensor *result, Error *error) {
    ConvCall *conv = &call->conv;
    Tensor forward;
    begin_result(&forward, conv->input->place);
    forward.dtype = call->weight.dtype = conv->input->dtype;
    call->weight.name = "weight";
    for (int axis = 0; axis < call->weight.rank; axis++)
        if (!check_range("weight_shape", call->weight.shape[axis], 1, error)) return false;
    conv->weight = &call->weight;
    if (!make_contiguous(&call->weight, error) || !check_conv_shapes(conv, &forward, error)) return false;
    if (!same_shape(call->grad_output, &forward))
        return FAIL(error, VALUE_ERROR,
                    "grad_output has shape %s, but must be %s, as the convolution's result is",
                    shape_text(call->grad_output).chars, shape_text(&forward).chars);
    result->rank = call->weight.rank;
    memcpy(result->shape, call->weight.shape, (size_t)result->rank * sizeof *result->shape);
    return lay_out_result(conv, result, error);
}

bool gradient_check(GradientCall *call, Platform platform, Tensor *result, Error *error) {
    const ConvCall *conv = &call->conv;
    const Tensor *const operands[] = {conv->input, call->grad_output, conv->out, conv->workspace};
    const int count = sizeof operands / sizeof operands[0];
    begin_result(result, conv->input->place);
    return check_places(operands, count, error) && check_types(call, &result->dtype, error) &&
           describe_weight(call, result, error) && check_memory(operands, count, result, platform, error);
}

Gradient gradient_fold(const GradientCall *call, const Tensor *out) {
    ConvCall forward = call->conv;
    forward.weight = out;
    Gradient gradient = {conv_fold(&forward, call->grad_output), AS_BF16};
    scalar_of(out->dtype, &gradient.type);
    gradient.conv.gives_int32 = false;
    return gradient;
}
