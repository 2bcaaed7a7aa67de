#include <inttypes.h>
#include <string.h>

#include "core/integers.h"
#include "ops/checks.h"
#include "ops/quantize/quantize.h"

// The index of `name` among `names`, some of which may be null; or -1.
static int index_of(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (name && names[i] && strcmp(name, names[i]) == 0) return i;
    return -1;
}

bool check_size(const QuantizeCall *call, int64_t block_columns, Error *error) {
    enum { LIMIT = 1 << 30 };
    const Tensor *values = call->values;
    if (is_empty(values)) return true;
    int64_t rows = 1;
    for (int axis = 0; axis < values->rank - 1; axis++) rows *= values->shape[axis];
    if (call->k <= LIMIT && rows <= LIMIT / ceil_div(call->k, block_columns)) return true;
    return FAIL(error, VALUE_ERROR,
                "%s has shape %s, but may have at most 2^30 columns, and 2^30 runs of %" PRId64
                " of them in all",
                values->name, shape_text(values).chars, block_columns);
}

bool check_unquantized(const Tensor *x, Platform platform, QuantizeCall *call, Error *error) {
    if (!element_type_of(x->dtype, &call->type))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be bfloat16, float16 or float32", x->name,
                    dtype_text(x->dtype).chars);
    call->values = x;
    call->scales = call->static_scale = NULL;
    call->k = x->rank ? x->shape[x->rank - 1] : 0;
    return platform == CPU || check_aligned(x, error);
}

bool check_quantize_mx(const Tensor *x, const char *format, const char *rounding, Platform platform,
                       QuantizeCall *call, Error *error) {
    static const char *const formats[] = {[E4M3] = "mxfp8", [E5M2] = "mxfp8_e5m2", [E2M1] = "mxfp4"};
    static const char *const roundings[] = {
        [FLOOR] = "floor", [RCEIL] = "rceil", [EVEN] = "even", [RCEIL_NAN] = "rceil_nan"};
    const int format_index = index_of(format, formats, E2M1 + 1),
              rounding_index = index_of(rounding, roundings, RCEIL_NAN + 1);
    if (!check_unquantized(x, platform, call, error)) return false;
    if (format_index < 0)
        return FAIL(error, VALUE_ERROR, "format is '%.64s', but must be mxfp8, mxfp8_e5m2 or mxfp4",
                    format ? format : "None");
    if (rounding_index < 0)
        return FAIL(error, VALUE_ERROR, "rounding is '%.64s', but must be floor, rceil, rceil_nan or even",
                    rounding ? rounding : "None");
    if (!x->rank || call->k % MX_BLOCK)
        return FAIL(error, VALUE_ERROR, "x has shape %s, but must be [..., K] with K a multiple of 32",
                    shape_text(x).chars);
    call->conversion = TO_MX;
    call->format = (Format)format_index;
    call->rounding = (Rounding)rounding_index;
    call->block_rows = 1;
    const bool is_packed = call->format == E2M1;
    return check_size(call, MX_BLOCK, error) &&
           describe_like(&call->results[0], x, is_packed ? BYTE_DTYPE : dtype_of_format(call->format),
                         call->k / (is_packed ? 2 : 1), error) &&
           describe_like(&call->results[1], x, BYTE_DTYPE, call->k / MX_BLOCK, error);
}

bool check_dequantize_mx(const Tensor *data, const Tensor *scale, const char *out_dtype, QuantizeCall *call,
                         Error *error) {
    call->type = BF16;
    if (!check_mx_format(data, &call->format, error) ||
        (out_dtype && !parse_out_dtype(out_dtype, &call->type, error)))
        return false;
    call->conversion = FROM_MX;
    call->values = data;
    call->scales = scale;
    call->static_scale = NULL;
    call->rounding = FLOOR;
    call->block_rows = 1;
    return check_mx_length(data, call->format, &call->k, error) &&
           check_mx_scale(scale, scale->name, data, call->k, error) && check_size(call, MX_BLOCK, error) &&
           describe_like(&call->results[0], data, dtype_of(call->type), call->k, error);
}

// `out_dtype` may be null.
static bool check_code_type(const char *out_dtype, bool takes_int8, QuantizeCall *call, Error *error) {
    static const char *const types[] = {
        [E4M3] = "float8_e4m3fn", [E4M3_FNUZ] = "float8_e4m3fnuz", [INT8] = "int8"};
    const int format = out_dtype ? index_of(out_dtype, types, INT8 + takes_int8) : E4M3;
    if (format < 0)
        return FAIL(error, TYPE_ERROR, "out_dtype is %.64s, but must be %sfloat8_e4m3fn or float8_e4m3fnuz",
                    out_dtype, takes_int8 ? "int8, " : "");
    call->format = (Format)format;
    return true;
}

bool check_quantize_block(const Tensor *x, const int64_t block[2], const char *out_dtype, Platform platform,
                          QuantizeCall *call, Error *error) {
    if (!check_unquantized(x, platform, call, error)) return false;
    if (block[0] < 1 || block[1] != SCALE_BLOCK)
        return FAIL(error, VALUE_ERROR,
                    "block is (%" PRId64 ", %" PRId64
                    "), but must be (rows, 128), such as (1, 128) or (128, 128)",
                    block[0], block[1]);
    if (x->rank < (block[0] == 1 ? 1 : 2))
        return FAIL(error, VALUE_ERROR, "x has shape %s, but must be [..., rows, K]", shape_text(x).chars);
    if (!check_code_type(out_dtype, false, call, error)) return false;
    call->conversion = TO_BLOCKS;
    call->rounding = FLOOR;
    const int64_t rows = x->rank > 1 ? x->shape[x->rank - 2] : 1;
    call->block_rows = smaller(block[0], larger(rows, 1));
    Tensor *scales = &call->results[1];
    if (!check_size(call, SCALE_BLOCK, error) ||
        !describe_like(&call->results[0], x, dtype_of_format(call->format), call->k, error) ||
        !describe_like(scales, x, dtype_of(FP32), ceil_div(call->k, SCALE_BLOCK), error))
        return false;
    if (x->rank > 1) scales->shape[x->rank - 2] = ceil_div(rows, call->block_rows);
    return make_contiguous(scales, error);
}

static bool check_static_scale(const Tensor *scale, const Tensor *x, Platform platform, Error *error) {
    ElementType type = FP32;
    if (!element_type_of(scale->dtype, &type))
        return FAIL(error, TYPE_ERROR, "scale is %s, but must be bfloat16, float16 or float32",
                    dtype_text(scale->dtype).chars);
    if (!holds_one(scale))
        return FAIL(error, VALUE_ERROR, "scale has shape %s, but must hold one value",
                    shape_text(scale).chars);
    return check_same_place(scale, x, error) && (platform == CPU || check_aligned(scale, error));
}

bool check_quantize_tokens(const Tensor *x, const Tensor *static_scale, const char *out_dtype,
                           Platform platform, QuantizeCall *call, Error *error) {
    if (!check_unquantized(x, platform, call, error) || !check_code_type(out_dtype, true, call, error) ||
        (static_scale && !check_static_scale(static_scale, x, platform, error)))
        return false;
    if (!call->k)
        return FAIL(error, VALUE_ERROR, "x has shape %s, but must be [..., K] with K at least 1",
                    shape_text(x).chars);
    call->conversion = TO_TOKENS;
    call->static_scale = static_scale;
    call->rounding = FLOOR;
    call->block_rows = 1;
    return check_size(call, SCALE_BLOCK, error) &&
           describe_like(&call->results[0], x, dtype_of_format(call->format), call->k, error) &&
           describe_like(&call->results[1], x, dtype_of(FP32), 1, error);
}
