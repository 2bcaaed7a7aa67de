#include <inttypes.h>

#include "ops/checks.h"
#include "ops/moe/moe.h"

static bool check_routes(const MoeCall *call, Error *error) {
    const Tensor *ids = call->topk_ids, *weights = call->topk_weights, *map = call->expert_map;
    ElementType type = BF16;
    if (!check_indices(ids, error) || (map && !check_indices(map, error))) return false;
    if (ids->rank != 2 || ids->shape[0] != call->x->shape[0] || ids->shape[1] < 1 ||
        ids->shape[1] > MAX_TOP_K)
        return FAIL(error, VALUE_ERROR,
                    "topk_ids has shape %s, but must be [%" PRId64 ", top_k] with top_k from 1 to %d",
                    shape_text(ids).chars, call->x->shape[0], MAX_TOP_K);
    if (!element_type_of(weights->dtype, &type))
        return FAIL(error, TYPE_ERROR, "topk_weights is %s, but must be float32, bfloat16 or float16",
                    dtype_text(weights->dtype).chars);
    if (!same_shape(weights, ids))
        return FAIL(error, VALUE_ERROR, "topk_weights has shape %s, but must be %s like topk_ids",
                    shape_text(weights).chars, shape_text(ids).chars);
    return !map || map->rank == 1 ||
           FAIL(error, VALUE_ERROR, "expert_map has shape %s, but must be [global experts]",
                shape_text(map).chars);
}

static bool check_weights(MoeCall *call, Error *error) {
    const GivenOperand *w1 = &call->w1.operand, *w2 = &call->w2.operand;
    const int64_t hidden = call->x->shape[1];
    call->w1.operand.is_paired = call->is_gated && !call->is_interleaved;
    if (!check_expert_weights(&call->w1, call->x, hidden, error) ||
        !check_expert_weights(&call->w2, call->x, -1, error))
        return false;
    const int64_t experts = w1->codes->shape[0], rows = w2->k * (call->is_gated ? 2 : 1);
    if (w2->codes->shape[0] != experts || w2->rows != hidden)
        return FAIL(error, VALUE_ERROR,
                    "w2 has %" PRId64 " experts of %" PRId64 " rows, but must be [%" PRId64 ", %" PRId64
                    ", I], like w1 and x",
                    w2->codes->shape[0], w2->rows, experts, hidden);
    if (w1->rows != rows)
        return FAIL(error, VALUE_ERROR,
                    "w1 has %" PRId64 " rows for each expert, but must have %" PRId64 ": w2 has I = %" PRId64
                    ", and the activation is %s",
                    w1->rows, rows, w2->k, call->is_gated ? "gated" : "not gated");
    if (call->quantizing && !(is_quantized(w1->format) && is_quantized(w2->format)))
        return FAIL(error, VALUE_ERROR, "quantize_activations is set, but needs w1 and w2 to be quantised");
    if (call->quantizing == QUANTIZES_TO_FP8 && (w1->format == INT8 || w2->format == INT8))
        return FAIL(error, TYPE_ERROR,
                    "quantize_activations is 'fp8', but against int8 weights must be True or False");
    return !call->quantizing || (check_takes_quantized_x(w1, "quantize_activations is set", error) &&
                                 check_takes_quantized_x(w2, "quantize_activations is set", error));
}

bool moe_check(MoeCall *call, Platform platform, Tensor *result, Error *error) {
    const GivenOperand *w1 = &call->w1.operand, *w2 = &call->w2.operand;
    const Tensor *const operands[] = {call->x,          w1->codes,        w2->codes,     w1->scales,
                                      w2->scales,       w1->zeros,        w2->zeros,     w1->global_scale,
                                      w2->global_scale, call->w1.bias,    call->w2.bias, call->topk_weights,
                                      call->topk_ids,   call->expert_map, call->out,     call->workspace};
    const int count = sizeof operands / sizeof operands[0];
    return check_places(operands, count, error) && check_tokens(call->x, platform, error) &&
           check_weights(call, error) && check_routes(call, error) &&
           describe_like(result, call->x, call->x->dtype, call->x->shape[1], error) &&
           check_memory(operands, count, result, platform, error);
}

static ExpertGemms fold_stage(const MoeCall *call, const ExpertWeights *weights) {
    ExpertGemms gemms = fold_expert_weights(weights, checked_type(call->x));
    const Format format = weights->operand.format;
    if (call->quantizing)
        gemms.quantizes_to =
            call->quantizing == QUANTIZES_LIKE_WEIGHTS && codec_of(format) != FP8 ? format : E4M3;
    return gemms;
}

static MatrixView matrix_of(const Tensor *tensor) {
    return (MatrixView){tensor->data, tensor->strides[0], tensor->shape[1] > 1 ? tensor->strides[1] : 1};
}

ExpertLayer moe_fold(const MoeCall *call, const Tensor *out) {
    const Tensor *map = call->expert_map;
    const int64_t experts = call->w1.operand.codes->shape[0];
    ExpertLayer layer = {.x = matrix_of(call->x),
                         .out = matrix_of(out),
                         .tokens = out->shape[0],
                         .type = checked_type(call->x),
                         .routes = {.ids = index_view(call->topk_ids),
                                    .map = map ? index_view(map) : (IndexView){.is_wide = false},
                                    .weights = matrix_of(call->topk_weights),
                                    .weight_type = checked_type(call->topk_weights),
                                    .top_k = divisor_of(call->topk_ids->shape[1]),
                                    .experts = (int32_t)experts,
                                    .id_count = map ? map->shape[0] : experts},
                         .first = fold_stage(call, &call->w1),
                         .second = fold_stage(call, &call->w2),
                         .weighs_input = call->weighs_input};
    layer.first.activation = call->activation;
    layer.first.activation.row_shift = call->is_gated && call->is_interleaved;
    layer.first.activation.up_rows = !call->is_gated        ? 0
                                     : call->is_interleaved ? 1
                                                            : (int32_t)call->w2.operand.k;
    return layer;
}
