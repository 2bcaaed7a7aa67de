#include "ops/checks.h"

#include <inttypes.h>
#include <string.h>

#include "core/overlap.h"
#include "formats/minifloat.h"

bool parse_out_dtype(const char *name, ElementType *type, Error *error) {
    for (int candidate = BF16; candidate <= FP32; candidate++) {
        *type = (ElementType)candidate;
        if (strcmp(name, element_name(*type)) == 0) return true;
    }
    return FAIL(error, TYPE_ERROR, "out_dtype is %.64s, but must be bfloat16, float16 or float32", name);
}

bool check_product_types(const Tensor *first, const Tensor *weight, const Tensor *bias, const char *out_dtype,
                         bool takes_fp32, DLDataType *result, Error *error) {
    const DLDataType dtype = first->dtype;
    ElementType type = BF16;
    if (!element_type_of(dtype, &type) || (type == FP32 && !takes_fp32))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be %s", first->name, dtype_text(dtype).chars,
                    takes_fp32 ? "bfloat16, float16 or float32" : "bfloat16 or float16 on a GPU");
    if (!same_dtype(weight->dtype, dtype))
        return FAIL(error, TYPE_ERROR, "weight is %s, but must be %s like %s",
                    dtype_text(weight->dtype).chars, element_name(type), first->name);

    ElementType out_type = type;
    if (out_dtype && !parse_out_dtype(out_dtype, &out_type, error)) return false;
    *result = dtype_of(out_type);
    if (bias && !same_dtype(bias->dtype, dtype) && !same_dtype(bias->dtype, *result))
        return FAIL(error, TYPE_ERROR, "bias is %s, but must have the type of %s (%s) or of the result (%s)",
                    dtype_text(bias->dtype).chars, first->name, element_name(type), element_name(out_type));
    return true;
}

bool check_range(const char *name, int64_t value, int64_t least, Error *error) {
    return (value >= least && value <= INT32_MAX) ||
           FAIL(error, VALUE_ERROR, "%s has the value %" PRId64 ", but must be from %" PRId64 " to 2^31 - 1",
                name, value, least);
}

bool check_places(const Tensor *const *operands, int count, Error *error) {
    for (int i = 1; i < count; i++)
        if (!check_same_place(operands[i], operands[0], error)) return false;
    return true;
}

bool check_aligned(const Tensor *tensor, Error *error) {
    if (!tensor || is_empty(tensor) || (uintptr_t)tensor->data % (uintptr_t)item_bytes(tensor) == 0)
        return true;
    return FAIL(error, VALUE_ERROR, "%s starts at %p, but on a GPU must be aligned to its %d-byte elements",
                tensor->name, (void *)tensor->data, tensor->dtype.bits / 8);
}

bool check_memory(const Tensor *const *operands, int count, const Tensor *result, Platform platform,
                  Error *error) {
    const int inputs = count - 2;
    const Tensor *out = operands[inputs];
    if (out && !(check_matches(out, result, error) && check_writable(out, operands, inputs, error)))
        return false;
    for (int i = 0; i <= inputs && platform != CPU; i++)
        if (!check_aligned(operands[i], error)) return false;
    return true;
}

const Tensor *unless_same_view(const Tensor *residual, const Tensor *out) {
    const bool is_same =
        residual && out && residual->data == out->data && same_dtype(residual->dtype, out->dtype) &&
        same_shape(residual, out) &&
        memcmp(residual->strides, out->strides, (size_t)out->rank * sizeof *out->strides) == 0;
    return is_same ? NULL : residual;
}

bool describe_like(Tensor *result, const Tensor *input, DLDataType dtype, int64_t length, Error *error) {
    begin_result(result, input->place);
    result->dtype = dtype;
    result->rank = input->rank;
    memcpy(result->shape, input->shape, (size_t)input->rank * sizeof *input->shape);
    result->shape[input->rank - 1] = length;
    return make_contiguous(result, error);
}

static bool broadcasts_to(const Tensor *bias, const Tensor *result) {
    if (bias->rank > result->rank) return false;
    for (int back = 1; back <= bias->rank; back++) {
        const int64_t size = bias->shape[bias->rank - back];
        if (size != 1 && size != result->shape[result->rank - back]) return false;
    }
    return true;
}

bool check_float_term(const Tensor *term, Error *error) {
    ElementType type = BF16;
    return !term || element_type_of(term->dtype, &type) ||
           FAIL(error, TYPE_ERROR, "%s is %s, but must be bfloat16, float16 or float32", term->name,
                dtype_text(term->dtype).chars);
}

bool check_bias_shape(const Tensor *bias, const Tensor *result, Error *error) {
    return !bias || broadcasts_to(bias, result) ||
           FAIL(error, VALUE_ERROR, "%s has shape %s, but must be [%" PRId64 "] or broadcast to %s",
                bias->name, shape_text(bias).chars, result->rank ? result->shape[result->rank - 1] : 1,
                shape_text(result).chars);
}

bool check_mx_format(const Tensor *data, Format *format, Error *error) {
    return (format_of(data->dtype, format) && is_quantized(*format)) ||
           FAIL(error, TYPE_ERROR,
                "%s is %s, but must be a float8 type, or uint8, int8 or float4_e2m1fn_x2 for packed fp4",
                data->name, dtype_text(data->dtype).chars);
}

bool check_mx_length(const Tensor *data, Format format, int64_t *k, Error *error) {
    *k = data->rank ? data->shape[data->rank - 1] * (8 / format_bits(format)) : 0;
    return (data->rank && *k % MX_BLOCK == 0) ||
           FAIL(error, VALUE_ERROR, "%s has shape %s, but its last axis must hold whole blocks of %d bytes",
                data->name, shape_text(data).chars, MX_BLOCK * format_bits(format) / 8);
}

bool is_e8m0(DLDataType dtype) {
    return same_dtype(dtype, BYTE_DTYPE) || same_dtype(dtype, dtype_of_format(E8M0));
}

bool check_mx_scale(const Tensor *scale, const char *name, const Tensor *data, int64_t k, Error *error) {
    Tensor wanted;
    if (!describe_like(&wanted, data, BYTE_DTYPE, k / MX_BLOCK, error)) return false;
    if (!scale || !is_e8m0(scale->dtype))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be uint8 or float8_e8m0fnu, of shape %s", name,
                    type_text(scale).chars, shape_text(&wanted).chars);
    if (!same_shape(scale, &wanted))
        return FAIL(error, VALUE_ERROR, "%s has shape %s, but must be %s: one for each 32 elements of %s",
                    name, shape_text(scale).chars, shape_text(&wanted).chars, data->name);
    return check_same_place(scale, data, error);
}

ElementType checked_type(const Tensor *tensor) {
    ElementType type = BF16;
    element_type_of(tensor->dtype, &type);
    return type;
}
