// The checks of a convolution's types, scales and activation.
#include <string.h>

#include "ops/checks.h"
#include "ops/conv/conv.h"

bool parse_activation(const char *name, ActivationKind *kind, Error *error) {
    static const struct {
        const char *name;
        ActivationKind kind;
    } known[] = {{"relu", RELU}, {"silu", SILU}, {"gelu", GELU}, {"gelu_tanh", GELU_TANH}};
    *kind = NO_ACTIVATION;
    for (size_t i = 0; name && i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0) *kind = known[i].kind;
    return !name || *kind ||
           FAIL(error, VALUE_ERROR,
                "activation is '%.64s', but must be 'relu', 'silu', 'gelu', 'gelu_tanh' or None", name);
}

static bool is_fp8(const Tensor *tensor) {
    Format format = AS_BF16;
    return format_of(tensor->dtype, &format) && codec_of(format) == FP8;
}

bool is_int8(const Tensor *tensor) { return same_dtype(tensor->dtype, dtype_of_format(INT8)); }

ElementType product_type(const ConvCall *call) {
    if (!is_fp8(call->input)) return checked_type(call->input);
    return is_fp8(call->weight) ? BF16 : checked_type(call->weight);
}

static bool check_operand(const Tensor *tensor, Error *error) {
    ElementType type = BF16;
    return is_fp8(tensor) || element_type_of(tensor->dtype, &type) ||
           FAIL(error, TYPE_ERROR,
                "%s is %s, but must be bfloat16, float16, float32 or a float8 type, or int8 like the other "
                "operand",
                tensor->name, dtype_text(tensor->dtype).chars);
}

// Only an fp8 operand has a scale. The input's is float32.
static bool check_scale_type(const Tensor *operand, const Tensor *scale, bool is_inputs, Error *error) {
    if (!is_fp8(operand))
        return !scale || FAIL(error, TYPE_ERROR, "%s was given, but must be None: %s operands take no scale",
                              scale->name, dtype_text(operand->dtype).chars);
    ElementType type = BF16;
    if (scale && element_type_of(scale->dtype, &type) && (type == FP32 || !is_inputs)) return true;
    return FAIL(error, TYPE_ERROR, "%s_scale is %s, but for an fp8 %s must be a tensor of %s", operand->name,
                type_text(scale).chars, operand->name,
                is_inputs ? "float32" : "float32, bfloat16 or float16");
}

// Under fp8 operands it may have any of the three types.
static bool check_addend(const ConvCall *call, const Tensor *addend, DLDataType result, Error *error) {
    ElementType type = BF16;
    if (!addend || same_dtype(addend->dtype, result)) return true;
    if (is_fp8(call->input) || is_fp8(call->weight))
        return element_type_of(addend->dtype, &type) ||
               FAIL(error, TYPE_ERROR, "%s is %s, but must be bfloat16, float16 or float32", addend->name,
                    dtype_text(addend->dtype).chars);
    return same_dtype(addend->dtype, call->input->dtype) ||
           FAIL(error, TYPE_ERROR, "%s is %s, but must have the type of input (%s) or of the result (%s)",
                addend->name, dtype_text(addend->dtype).chars, dtype_text(call->input->dtype).chars,
                dtype_text(result).chars);
}

static bool check_int8_types(const ConvCall *call, DLDataType *result, Error *error) {
    ActivationKind activation = NO_ACTIVATION;
    if (!choose_result_type(INT8, call->out_dtype, result, error) ||
        !parse_activation(call->activation, &activation, error))
        return false;
    if (activation && result->code == kDLInt)
        return FAIL(error, TYPE_ERROR, "an int32 result takes no activation: pass a float out_dtype");
    return check_scale_type(call->input, call->input_scale, true, error) &&
           check_scale_type(call->weight, call->weight_scale, false, error) &&
           check_term_type(call->bias, *result, error) && check_term_type(call->residual, *result, error);
}

bool check_conv_types(const ConvCall *call, Platform platform, DLDataType *result, Error *error) {
    const Tensor *input = call->input, *weight = call->weight;
    if (is_int8(input) && is_int8(weight)) return check_int8_types(call, result, error);
    if (!check_operand(input, error)) return false;
    if (platform != CPU && is_fp8(input) != is_fp8(weight) && product_type(call) == FP32)
        return FAIL(error, TYPE_ERROR,
                    "input is %s and weight %s, but on a GPU float8 meets only bfloat16, float16 or float8",
                    dtype_text(input->dtype).chars, dtype_text(weight->dtype).chars);
    if (!is_fp8(input) && !is_fp8(weight) && !same_dtype(weight->dtype, input->dtype))
        return FAIL(error, TYPE_ERROR, "weight is %s, but must be %s like input, or a float8 type",
                    dtype_text(weight->dtype).chars, dtype_text(input->dtype).chars);
    ElementType out_type = product_type(call);
    ActivationKind activation = NO_ACTIVATION;
    if (!check_operand(weight, error) ||
        (call->out_dtype && !parse_out_dtype(call->out_dtype, &out_type, error)))
        return false;
    *result = dtype_of(out_type);
    return check_scale_type(input, call->input_scale, true, error) &&
           check_scale_type(weight, call->weight_scale, false, error) &&
           check_addend(call, call->bias, *result, error) &&
           check_addend(call, call->residual, *result, error) &&
           parse_activation(call->activation, &activation, error);
}
