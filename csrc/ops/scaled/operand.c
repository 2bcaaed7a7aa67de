// Works out a quantised operand's format and kind of scales from its tensors, or refuses them.
#include "ops/scaled/operand.h"

#include <inttypes.h>
#include <string.h>

#include "core/integers.h"
#include "ops/checks.h"

static bool refuse_type(const GivenOperand *weight, Error *error) {
    return FAIL(error, TYPE_ERROR, "%s is %s, which is not how %s is stored", weight->codes->name,
                dtype_text(weight->codes->dtype).chars, weight->description.format);
}

bool check_takes_quantized_x(const GivenOperand *weight, const char *what, Error *error) {
    const CodecInfo *codec = &codecs[codec_of(weight->format)];
    const bool has_groups = weight->format == INT8 && weight->scaling == GROUP_SCALED;
    return weight->scaling == MX_SCALED || (codec->x_codec && !has_groups) ||
           FAIL(error, TYPE_ERROR, "%s, but %s is %s%s, which takes only activations that are not quantised",
                what, weight->codes->name, codec->name, has_groups ? " in groups" : "");
}

bool check_no_scales(const GivenOperand *operand, Error *error) {
    return !operand->scales ||
           FAIL(error, TYPE_ERROR, "%s was given, but must be None: %s operands take no scale",
                operand->scales_name, dtype_text(operand->codes->dtype).chars);
}

static bool is_as_shuffled(const Tensor *tensor, const Tensor *wanted) {
    return same_shape(tensor, wanted) &&
           (is_empty(tensor) || (is_row_major(tensor) && (uintptr_t)tensor->data % PIECE_BYTES == 0));
}

// What a Quantized may have beside its codes and scales.
static bool check_extras(const GivenOperand *weight, Error *error) {
    const Description *told = &weight->description;
    const char *name = weight->codes->name;
    int64_t rows = 0;
    for (int i = 0; i < told->part_count; i++) rows += told->part_rows[i];
    if (rows && rows != weight->rows)
        return FAIL(error, VALUE_ERROR, "%s has parts of %" PRId64 " rows in all, but its data has %" PRId64,
                    name, rows, weight->rows);
    if (weight->zeros && weight->format != INT4)
        return FAIL(error, VALUE_ERROR, "%s is %s and has a zero, but only int4 takes zero points", name,
                    told->format);
    return !weight->global_scale || weight->format == NV_E2M1 ||
           FAIL(error, VALUE_ERROR, "%s is %s and has a global_scale, but only nvfp4 takes one", name,
                told->format);
}

// Gives the weight's shape as it was before any preshuffling. Its format is known.
static bool check_matrices(GivenOperand *weight, int leading, Tensor *plain, Error *error) {
    const Tensor *codes = weight->codes;
    if (codes->rank != leading + (weight->is_shuffled ? 4 : 2))
        return FAIL(error, VALUE_ERROR, "%s has %s %s, but must be %s", codes->name,
                    weight->is_shuffled ? "preshuffled data of shape" : "shape", shape_text(codes).chars,
                    leading ? "[E, N, K]" : "[N, K]");
    *plain = *codes;
    plain->rank = leading + 2;
    if (is_in_words(codes)) {
        plain->dtype = BYTE_DTYPE;
        plain->shape[leading + 1] = row_items(codes);
    }
    if (weight->is_shuffled)
        memcpy(plain->shape + leading, weight->shuffled_shape, sizeof weight->shuffled_shape);
    if (!make_contiguous(plain, error)) return false;
    weight->rows = plain->shape[leading];
    weight->k = plain->shape[leading + 1] * (is_packed(weight->format) ? 2 : 1);
    weight->scale_format = AS_FP32;
    weight->scaling = UNSCALED;
    weight->restarts_blocks = false;
    weight->row_scales = NULL;
    weight->rows_log2 = weight->group_log2 = weight->parts.count = 0;
    if (!check_extras(weight, error)) return false;
    if (!weight->is_shuffled) return true;
    Tensor wanted;
    return describe_shuffled_codes(&wanted, codes, leading, weight->format, weight->rows, weight->k, error) &&
           (is_as_shuffled(codes, &wanted) ||
            FAIL(error, VALUE_ERROR,
                 "%s's data is not as preshuffle() left it: contiguous, aligned and of shape %s", codes->name,
                 shape_text(&wanted).chars));
}

bool check_unscaled_weight(GivenOperand *weight, int leading, Error *error) {
    Tensor plain;
    if (!format_of(weight->codes->dtype, &weight->format) || weight->format > AS_FP32)
        return FAIL(error, TYPE_ERROR, "%s is %s, but with no %s must be bfloat16, float16 or float32",
                    weight->codes->name, dtype_text(weight->codes->dtype).chars, weight->scales_name);
    return check_no_scales(weight, error) && check_matrices(weight, leading, &plain, error);
}

static bool has_mx_block(const Description *told) {
    return told->block[0] == 1 && told->block[1] == MX_BLOCK;
}

// Null for a bare tensor. The binding has checked the name.
static const CodecInfo *named_codec(const Description *told) {
    return told->format ? codec_named(told->format) : NULL;
}

// Unlike bytes, words are taken for nibbles only where a Quantized says so.
static bool find_format(GivenOperand *weight, Codec codec) {
    const bool is_told = weight->description.format && is_in_words(weight->codes) && !weight->is_shuffled;
    return format_in_codec(is_told ? BYTE_DTYPE : weight->codes->dtype, codec, &weight->format);
}

static bool names_mx(const Description *told) {
    const CodecInfo *codec = named_codec(told);
    return codec && strcmp(told->format, codec->mx_name) == 0;
}

static bool check_mx_description(const GivenOperand *weight, Error *error) {
    const Description *told = &weight->description;
    const CodecInfo *codec = named_codec(told);
    if (codec && !*codec->mx_name)
        return FAIL(error, VALUE_ERROR, "%s is %s, which has no MX scales", weight->codes->name,
                    told->format);
    if (codec && codec->codec != codec_of(weight->format)) return refuse_type(weight, error);
    return !told->block[0] || has_mx_block(told) ||
           FAIL(error, VALUE_ERROR, "%s has block=(%" PRId64 ", %" PRId64 "), but MX scales have (1, 32)",
                weight->codes->name, told->block[0], told->block[1]);
}

bool check_mx_weight(GivenOperand *weight, int leading, Error *error) {
    Tensor plain, wanted;
    if (!(find_format(weight, FP4) || check_mx_format(weight->codes, &weight->format, error)) ||
        !check_mx_description(weight, error) || !check_matrices(weight, leading, &plain, error) ||
        !check_mx_length(&plain, weight->format, &weight->k, error))
        return false;
    weight->scale_format = E8M0;
    weight->scaling = MX_SCALED;
    if (!weight->is_shuffled || !weight->scales)
        return check_mx_scale(weight->scales, weight->scales_name, &plain, weight->k, error);
    return describe_shuffled_scales(&wanted, weight->codes, leading, weight->rows, weight->k, error) &&
           ((is_e8m0(weight->scales->dtype) && is_as_shuffled(weight->scales, &wanted)) ||
            FAIL(error, VALUE_ERROR,
                 "%s must have been preshuffled with MX scales: uint8, one for each 32 elements, [%" PRId64
                 ", %" PRId64 "]",
                 weight->codes->name, weight->rows, weight->k / MX_BLOCK));
}

bool check_float_scaled_weight(GivenOperand *weight, int leading, Error *error) {
    const Tensor *codes = weight->codes;
    Tensor plain;
    const CodecInfo *codec = named_codec(&weight->description);
    if (codec && is_mx_weight(weight))
        return FAIL(error, VALUE_ERROR, "%s has MX scales, which blockscale_gemm does not take", codes->name);
    if (!find_format(weight, codec ? codec->codec : FP8))
        return codec && codec->codec != FP8 ? refuse_type(weight, error)
                                            : FAIL(error, TYPE_ERROR,
                                                   "%s is %s, but must be a float8 type of e4m3 or e5m2, or "
                                                   "a Quantized that names its format",
                                                   codes->name, dtype_text(codes->dtype).chars);
    return check_matrices(weight, leading, &plain, error) && check_float_scales(weight, leading, error);
}

// The scales decide what fp8 is. Where their shape could be of both kinds, K is 32 and they mean the same.
static bool has_mx_scales(const GivenOperand *weight) {
    const Tensor *codes = weight->codes, *scales = weight->scales;
    if (!scales || !is_e8m0(scales->dtype) || scales->rank != codes->rank || codes->rank < 2) return false;
    const int64_t *of_codes = codes->shape + codes->rank - 2, *of_scales = scales->shape + codes->rank - 2;
    return weight->is_shuffled || (of_scales[0] == of_codes[0] && of_scales[1] == of_codes[1] / MX_BLOCK &&
                                   of_codes[1] % MX_BLOCK == 0);
}

bool is_mx_weight(const GivenOperand *weight) {
    const Description *told = &weight->description;
    Format format = AS_BF16;
    if (told->format && !*named_codec(told)->mx_name) return false;
    return names_mx(told) || ((!told->block[0] || has_mx_block(told)) && has_mx_scales(weight)) ||
           (!told->format && format_of(weight->codes->dtype, &format) && format == E2M1);
}

bool check_any_weight(GivenOperand *weight, int leading, Error *error) {
    Format format = AS_BF16;
    const bool is_known = format_of(weight->codes->dtype, &format);
    if (!weight->description.format && (is_known ? !is_quantized(format) : !weight->scales))
        return check_unscaled_weight(weight, leading, error);
    return (is_mx_weight(weight) ? check_mx_weight : check_float_scaled_weight)(weight, leading, error);
}

const Tensor *with_whole_rows(const Tensor *weight, Tensor *merged) {
    Format format = AS_BF16;
    if (weight->rank != 4 || weight->shape[3] != PIECE_BYTES || !format_of(weight->dtype, &format) ||
        format != E2M1 || (weight->shape[2] > 1 && weight->strides[2] != PIECE_BYTES * weight->strides[3]))
        return weight;
    *merged = *weight;
    merged->rank = 3;
    merged->shape[2] *= PIECE_BYTES;
    merged->strides[2] = weight->strides[3];
    return merged;
}

// Sets what every kind of activations has, and refuses those of no use to any product.
static bool check_activations(GivenOperand *x, Platform platform, Error *error) {
    const Tensor *codes = x->codes;
    if (!format_of(codes->dtype, &x->format) || x->format == E8M0 ||
        (x->format == AS_FP32 && platform != CPU))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be quantised, or %s", codes->name,
                    dtype_text(codes->dtype).chars,
                    platform == CPU ? "bfloat16, float16 or float32" : "bfloat16 or float16 on a GPU");
    if (!codes->rank) return FAIL(error, VALUE_ERROR, "%s has shape [], but must be [..., K]", codes->name);
    x->k = codes->shape[codes->rank - 1];
    x->scale_format = AS_FP32;
    x->scaling = UNSCALED;
    return is_quantized(x->format) || check_no_scales(x, error);
}

bool check_mx_activations(GivenOperand *x, Platform platform, Error *error) {
    if (!check_activations(x, platform, error)) return false;
    if (!is_quantized(x->format)) return true;
    x->scale_format = E8M0;
    x->scaling = MX_SCALED;
    return check_mx_length(x->codes, x->format, &x->k, error) &&
           check_mx_scale(x->scales, x->scales_name, x->codes, x->k, error);
}

bool check_float_scaled_activations(GivenOperand *x, Codec codec, Platform platform, Error *error) {
    if (!check_activations(x, platform, error)) return false;
    if (!is_quantized(x->format)) return true;
    const bool is_int8 = codec == INTEGER8;
    if (!format_in_codec(x->codes->dtype, is_int8 ? INTEGER8 : FP8, &x->format))
        return FAIL(error, TYPE_ERROR, "%s is %s, but must be %s, bfloat16 or float16", x->codes->name,
                    dtype_text(x->codes->dtype).chars, is_int8 ? "int8 like the weight" : "a float8 type");
    x->scaling = BLOCK_SCALED;
    const Tensor *scales = x->scales;
    Tensor of_blocks, of_tokens;
    if (!describe_like(&of_blocks, x->codes, BYTE_DTYPE, ceil_div(x->k, SCALE_BLOCK), error) ||
        !describe_like(&of_tokens, x->codes, BYTE_DTYPE, 1, error))
        return false;
    const bool is_float = scales && same_dtype(scales->dtype, dtype_of(FP32));
    if (is_float &&
        ((!is_int8 && same_shape(scales, &of_blocks)) || same_shape(scales, &of_tokens) || holds_one(scales)))
        return true;
    Text blocks = {""};
    if (!is_int8) append(&blocks, "%s for blocks of 128, ", shape_text(&of_blocks).chars);
    return FAIL(error, is_float ? VALUE_ERROR : TYPE_ERROR,
                "%s %s %s, but must be float32 of shape %s%s for each token, or [1]", x->scales_name,
                is_float ? "has shape" : "is", (is_float ? shape_text(scales) : type_text(scales)).chars,
                blocks.chars, shape_text(&of_tokens).chars);
}
