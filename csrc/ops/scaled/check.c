#include <inttypes.h>

#include "ops/checks.h"
#include "ops/scaled/scaled.h"

const ScaledNames scaled_names[] = {
    [MXFP8_GEMM] = {"mxfp8_gemm", "a", "a_scale"},
    [BLOCKSCALE_GEMM] = {"blockscale_gemm", "a", "a_scale"},
    [WVSPLITK_GEMM] = {"wvsplitk_gemm", "x", "x_scale"},
};

// The weight decides what codes the activations may have.
static bool check_float_scaled_operands(ScaledCall *call, Platform platform, Error *error) {
    Format format = AS_BF16;
    if (!format_of(call->a.codes->dtype, &format) || !is_quantized(format))
        return check_float_scaled_activations(&call->a, NO_CODEC, platform, error) &&
               check_float_scaled_weight(&call->b, 0, error);
    return check_float_scaled_weight(&call->b, 0, error) &&
           check_takes_quantized_x(&call->b, "the activations are quantised", error) &&
           check_float_scaled_activations(&call->a, codec_of(call->b.format), platform, error);
}

static bool check_scaled_types(ScaledCall *call, Platform platform, DLDataType *result, Error *error) {
    call->b.expects_row_scales = call->operation == WVSPLITK_GEMM;
    const bool is_mx = call->operation == WVSPLITK_GEMM ? call->b.description.format && is_mx_weight(&call->b)
                                                        : call->operation == MXFP8_GEMM;
    if (is_mx ? !check_mx_activations(&call->a, platform, error) || !check_mx_weight(&call->b, 0, error)
              : !check_float_scaled_operands(call, platform, error))
        return false;
    ElementType type =
        call->operation == WVSPLITK_GEMM && !is_quantized(call->a.format) ? TYPE_OF(call->a.format) : BF16;
    if (call->out_dtype && !parse_out_dtype(call->out_dtype, &type, error)) return false;
    *result = dtype_of(type);
    return check_float_term(call->bias, error);
}

static bool check_types(ScaledCall *call, Platform platform, DLDataType *result, Error *error) {
    ElementType type = BF16;
    if (call->operation != WVSPLITK_GEMM || call->b.description.format ||
        !element_type_of(call->b.codes->dtype, &type))
        return check_scaled_types(call, platform, result, error);
    return check_product_types(call->a.codes, call->b.codes, call->bias, call->out_dtype, platform == CPU,
                               result, error) &&
           check_float_scaled_activations(&call->a, FP8, platform, error) &&
           check_unscaled_weight(&call->b, 0, error);
}

static bool check_k(const ScaledCall *call, Error *error) {
    const GivenOperand *a = &call->a, *b = &call->b;
    if (a->k != b->k)
        return FAIL(error, VALUE_ERROR,
                    "%s has %" PRId64 " elements in a row, but must have %" PRId64 " like %s, of shape %s%s",
                    b->codes->name, b->k, a->k, a->codes->name, shape_text(a->codes).chars,
                    is_packed(a->format) || is_packed(b->format) ? "; a uint8 holds two 4-bit codes" : "");
    return a->k <= MAX_TILED_K || FAIL(error, VALUE_ERROR, "K is %" PRId64 ", but may be 2^29 at most", a->k);
}

bool scaled_check(ScaledCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *const operands[] = {call->a.codes,  call->b.codes,
                                      call->a.scales, call->b.scales,
                                      call->b.zeros,  call->b.global_scale,
                                      call->bias,     unless_same_view(call->finish.residual, call->out),
                                      call->out,      call->workspace};
    const int count = sizeof operands / sizeof operands[0];
    DLDataType dtype;
    return check_places(operands, count, error) && check_types(call, platform, &dtype, error) &&
           check_k(call, error) && describe_like(result, call->a.codes, dtype, call->b.rows, error) &&
           check_bias_shape(call->bias, result, error) && check_finish(&call->finish, result, error) &&
           check_memory(operands, count, result, platform, error);
}

static Operand activations_operand(const GivenOperand *a, TokenAxis tokens) {
    Operand operand = {.codes = view_of_items(a->codes, tokens.x, code_run_log2(a->format)),
                       .format = a->format,
                       .scale_format = a->scale_format,
                       .scaling = a->scaling};
    if (a->scaling == MX_SCALED) operand.scales = view_of_items(a->scales, tokens.scale, SCALE_RUN_LOG2);
    // A stride of zero along K spreads one scale over all of it.
    if (a->scaling == BLOCK_SCALED)
        operand.scales = plain_view(a->scales->data, tokens.scale * (int64_t)sizeof(float),
                                    stride_from_end(a->scales, 1) * (int64_t)sizeof(float), SCALE_RUN_LOG2);
    return operand;
}

void scaled_fold(const ScaledCall *call, const Tensor *out, ScaledProblem *problem) {
    const Tensor *bias = call->bias;
    *problem = (ScaledProblem){.operation = call->operation, .gemm = gemm_of_weight(&call->b, 0)};
    const TokenAxis tokens =
        fold_tokens(call->a.codes, call->a.scales, bias, call->finish.residual, out, &problem->repeats);
    ScaledGemm *gemm = &problem->gemm;
    gemm->a = activations_operand(&call->a, tokens);
    gemm->bias = (MatrixView){bias ? bias->data : NULL, tokens.bias, stride_from_end(bias, 1)};
    gemm->out = (MatrixView){out->data, tokens.out, stride_from_end(out, 1)};
    gemm->tokens = tokens.size;
    gemm->bias_type = checked_type(bias ? bias : out);
    gemm->out_type = checked_type(out);
    gemm->finish = fold_finish(&call->finish, gemm->rows, tokens.residual);
}
