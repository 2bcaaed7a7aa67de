#include <inttypes.h>

#include "ops/checks.h"
#include "ops/wvsplitk/wvsplitk.h"

static bool check_not_fp8(const Tensor *weight, Error *error) {
    Format format = AS_BF16;
    return !format_of(weight->dtype, &format) || codec_of(format) != FP8 ||
           FAIL(error, TYPE_ERROR,
                "weight is %s, but weight_scale is None: an fp8 weight needs one value, or [N]",
                dtype_text(weight->dtype).chars);
}

static bool check_shapes(const WvsplitkCall *call, Tensor *result, Error *error) {
    const Tensor *x = call->x, *weight = call->weight;
    if (x->rank < 1) return FAIL(error, VALUE_ERROR, "x has shape [], but must be [..., K]");
    const int64_t k = x->shape[x->rank - 1];
    if (weight->rank != 2 || weight->shape[1] != k)
        return FAIL(error, VALUE_ERROR, "weight has shape %s, but must be [N, %" PRId64 "] for x of shape %s",
                    shape_text(weight).chars, k, shape_text(x).chars);

    return describe_like(result, x, result->dtype, weight->shape[0], error) &&
           check_bias_shape(call->bias, result, error) && check_finish(&call->finish, result, error);
}

bool wvsplitk_check(const WvsplitkCall *call, Platform platform, Tensor *result, Error *error) {
    const Tensor *const operands[] = {call->x,    call->weight,
                                      call->bias, unless_same_view(call->finish.residual, call->out),
                                      call->out,  call->workspace};
    const int count = sizeof operands / sizeof operands[0];
    return check_places(operands, count, error) && check_not_fp8(call->weight, error) &&
           check_product_types(call->x, call->weight, call->bias, call->out_dtype, platform == CPU,
                               &result->dtype, error) &&
           check_shapes(call, result, error) && check_memory(operands, count, result, platform, error);
}
