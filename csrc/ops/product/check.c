// The checks of gemm and contract, and their fold.
#include <string.h>

#include "ops/checks.h"
#include "ops/conv/conv.h"
#include "ops/product/product.h"

DLDataType dtype_of_scalar(Scalar type) {
    if (type == AS_FP64) return (DLDataType){kDLFloat, 64, 1};
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the others are formats
    return type == AS_INT32 ? (DLDataType){kDLInt, 32, 1} : dtype_of_format((Format)type);
}

bool scalar_of(DLDataType dtype, Scalar *type) {
    static const Scalar all[] = {AS_BF16,  AS_FP16, AS_FP32, AS_FP64,   INT8,
                                 AS_INT32, E4M3,    E5M2,    E4M3_FNUZ, E5M2_FNUZ};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        *type = all[i];
        if (same_dtype(dtype, dtype_of_scalar(*type))) return true;
    }
    return false;
}

// Gives the type of one that is not fp8, or else bfloat16.
static bool check_operand_types(const Tensor *a, const Tensor *b, Scalar *type, Error *error) {
    Scalar of_b = AS_BF16;
    if (!scalar_of(a->dtype, type) || *type == AS_INT32)
        return FAIL(error, TYPE_ERROR,
                    "a is %s, but must be bfloat16, float16, float32, float64, int8 or a float8 type",
                    dtype_text(a->dtype).chars);
    const bool is_known = scalar_of(b->dtype, &of_b), a_mixes = *type <= AS_FP32 || is_fp8_scalar(*type);
    if (!is_known ||
        (of_b != *type && !(a_mixes && is_fp8_scalar(of_b)) && !(is_fp8_scalar(*type) && of_b <= AS_FP32)))
        return FAIL(error, TYPE_ERROR, "b is %s, but must be %s like a%s", dtype_text(b->dtype).chars,
                    dtype_text(a->dtype).chars,
                    is_fp8_scalar(*type) ? ", another float8 type, bfloat16, float16 or float32"
                    : a_mixes            ? ", or a float8 type"
                                         : "");
    if (is_fp8_scalar(*type)) *type = is_fp8_scalar(of_b) ? AS_BF16 : of_b;
    return true;
}

bool choose_result_type(Scalar operands, const char *out_dtype, DLDataType *result, Error *error) {
    *result = dtype_of_scalar(operands == INT8 ? AS_INT32 : operands);
    if (!out_dtype || strcmp(out_dtype, dtype_text(*result).chars) == 0) return true;
    ElementType type = BF16;
    if (operands == AS_FP64)
        return FAIL(error, TYPE_ERROR, "out_dtype is %.64s, but must be float64 like the operands",
                    out_dtype);
    if (!parse_out_dtype(out_dtype, &type, error))
        return operands == INT8 &&
               FAIL(error, TYPE_ERROR,
                    "out_dtype is %.64s, but for int8 must be int32, bfloat16, float16 or float32",
                    out_dtype);
    *result = dtype_of(type);
    return true;
}

bool check_term_type(const Tensor *term, DLDataType result, Error *error) {
    ElementType type = BF16;
    if (element_type_of(result, &type)) return check_float_term(term, error);
    return !term || same_dtype(term->dtype, result) ||
           FAIL(error, TYPE_ERROR, "%s is %s, but must be %s like the result", term->name,
                dtype_text(term->dtype).chars, dtype_text(result).chars);
}

static bool check_epilogue(const ProductCall *call, const Tensor *result, Error *error) {
    ActivationKind activation = NO_ACTIVATION;
    if (!parse_activation(call->activation, &activation, error)) return false;
    if (result->dtype.code == kDLInt && (call->alpha != 1 || (call->beta != 1 && call->beta != 0) ||
                                         activation || call->terms[TERM_MULTIPLIER]))
        return FAIL(error, TYPE_ERROR,
                    "an int32 result takes only a bias and a residual: for alpha, beta, an activation or a "
                    "multiplier, pass a float out_dtype");
    if (result->dtype.bits == 64 && activation && activation != RELU)
        return FAIL(error, VALUE_ERROR, "activation is '%s', but in float64 must be 'relu' or None",
                    call->activation);
    for (int term = TERM_BIAS; term < TERMS; term++)
        if (!check_term_type(call->terms[term], result->dtype, error) ||
            !check_bias_shape(call->terms[term], result, error))
            return false;
    return true;
}

// Broadcasting can ask for more than any tensor holds.
static bool check_work(const ProductCall *call, Error *error) {
    double work = 1;
    for (int label = 0; label < MAX_LABELS; label++)
        if (call->sizes[label] > 1) work *= (double)call->sizes[label];
    return work < 0x1p62 ||
           FAIL(error, VALUE_ERROR, "a has shape %s and b %s, whose axes together make 2^62 products or more",
                shape_text(call->terms[TERM_A]).chars, shape_text(call->terms[TERM_B]).chars);
}

bool product_check(ProductCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *const *terms = call->terms;
    const Tensor *const operands[] = {
        terms[TERM_A],          terms[TERM_B],
        terms[TERM_BIAS],       unless_same_view(terms[TERM_RESIDUAL], terms[TERM_OUT]),
        terms[TERM_MULTIPLIER], terms[TERM_OUT],
        call->workspace};
    const int count = sizeof operands / sizeof operands[0];
    Scalar type = AS_BF16;
    begin_result(result, terms[TERM_A]->place);
    if (!check_places(operands, count, error) ||
        !check_operand_types(terms[TERM_A], terms[TERM_B], &type, error) ||
        !choose_result_type(type, call->out_dtype, &result->dtype, error) ||
        !(call->equation ? label_equation : label_matmul)(call, error) || !check_work(call, error))
        return false;
    result->rank = call->result_rank;
    for (int axis = 0; axis < result->rank; axis++)
        result->shape[axis] = call->sizes[call->labels[TERM_OUT][axis]];
    return make_contiguous(result, error) && check_epilogue(call, result, error) &&
           check_memory(operands, count, result, platform, error);
}

// Adds the strides of the tensor's axes that have the label. Returns whether it has any.
static bool add_strides(const ProductCall *call, const Tensor *tensor, int term, int label,
                        ProductAxis *axis) {
    const int *labels =
        term < TERM_OUT ? call->labels[term] : call->labels[TERM_OUT] + call->result_rank - tensor->rank;
    bool has = false;
    for (int i = 0; i < tensor->rank; i++) {
        if (labels[i] != label) continue;
        if (tensor->shape[i] > 1) axis->bytes[term] += tensor->strides[i] * item_bytes(tensor);
        has = true;
    }
    return has;
}

void product_fold(const ProductCall *call, const Tensor *out, GeneralProduct *product) {
    const Tensor *terms[TERMS];
    memcpy((void *)terms, (const void *)call->terms, sizeof terms);
    terms[TERM_OUT] = out;
    if (call->beta == 0) terms[TERM_RESIDUAL] = NULL; // even its NaNs, as in BLAS
    begin_product(product);
    product->alpha = call->alpha;
    if (terms[TERM_RESIDUAL]) product->beta = call->beta;
    Error unused;
    parse_activation(call->activation, &product->activation, &unused);
    for (int term = 0; term < TERMS; term++) {
        if (!terms[term]) continue;
        product->data[term] = terms[term]->data;
        scalar_of(terms[term]->dtype, &product->types[term]);
    }
    bool is_empty[AXIS_KINDS] = {false};
    for (int label = 0; label < MAX_LABELS; label++) {
        if (call->sizes[label] < 0) continue;
        ProductAxis axis = {.size = call->sizes[label]};
        bool has[TERMS];
        for (int term = 0; term < TERMS; term++)
            has[term] = terms[term] && add_strides(call, terms[term], term, label, &axis);
        axis.kind = !has[TERM_OUT] ? SUMMED : !has[TERM_B] ? ROW : !has[TERM_A] ? COLUMN : BATCH;
        // One empty axis of the result, and one of K, say all that there is to say.
        bool *seen = &is_empty[axis.kind == SUMMED ? SUMMED : BATCH];
        if (axis.size || !*seen) add_axis(product, axis);
        *seen |= !axis.size;
    }
}
