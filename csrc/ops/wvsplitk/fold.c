// From checked tensors of any rank to one 2-D GEMM and the axes that repeat it.
#include "ops/checks.h"
#include "ops/wvsplitk/wvsplitk.h"

void wvsplitk_fold(const WvsplitkCall *call, const Tensor *out, WvsplitkProblem *problem) {
    const Tensor *x = call->x, *weight = call->weight, *bias = call->bias;
    const TokenAxis tokens = fold_tokens(x, NULL, bias, call->finish.residual, out, &problem->repeats);
    const int64_t k = weight->shape[1];
    problem->gemm = (Gemm){
        .x = {x->data, tokens.x, k > 1 ? stride_from_end(x, 1) : 1},
        .weight = {weight->data, k ? weight->strides[0] : 0, k > 1 ? weight->strides[1] : 1},
        .bias = {bias ? bias->data : NULL, tokens.bias, stride_from_end(bias, 1)},
        .out = {out->data, tokens.out, stride_from_end(out, 1)},
        .tokens = tokens.size,
        .rows = weight->shape[0],
        .k = k,
        .type = checked_type(x),
        .bias_type = checked_type(bias ? bias : x),
        .out_type = checked_type(out),
        .finish = fold_finish(&call->finish, weight->shape[0], tokens.residual),
    };
}
