#include "ops/keys.h"

#include <inttypes.h>

static const char *const formats[] = {
#define FORMAT(name, bits, codec, code, key) key,
#include "formats/formats.def"
#undef FORMAT
};
static const char *const scalings[] = {[UNSCALED] = "",
                                       [MX_SCALED] = "/mx",
                                       [BLOCK_SCALED] = "/block",
                                       [NV_SCALED] = "",
                                       [GROUP_SCALED] = "/group"};

static void append_sizes(Text *key, int64_t rows, int64_t columns, int64_t k) {
    append(key, " m=%" PRId64 " n=%" PRId64 " k=%" PRId64, rows, columns, k);
}

static void append_weight(Text *key, const char *name, const ScaledGemm *gemm) {
    append(key, " %s=%s%s", name, formats[gemm->b.format], scalings[gemm->b.scaling]);
    if (gemm->b.scaling == GROUP_SCALED) append(key, "%d", 1 << gemm->scale_map.group_log2);
    if (gemm->is_shuffled) append(key, "/shuffled");
}

Text gemm_key(const Gemm *gemm) {
    Text key = {""};
    append(&key, "gemm %s", formats[gemm->type]);
    append_sizes(&key, gemm->tokens, gemm->rows, gemm->k);
    return key;
}

Text scaled_key(const ScaledGemm *gemm, int splits) {
    Text key = {""};
    append(&key, "scaled a=%s%s", formats[gemm->a.format], scalings[gemm->a.scaling]);
    append_weight(&key, "b", gemm);
    append_sizes(&key, gemm->tokens, gemm->rows, gemm->k);
    if (splits) append(&key, " split_k=%d", splits);
    return key;
}

Text grouped_key(const ExpertGemms *gemms) {
    Text key = {""};
    append(&key, "grouped %s", formats[gemms->gemm.a.format]);
    append_weight(&key, "w", &gemms->gemm);
    append(&key, " e=%d", gemms->experts);
    append_sizes(&key, gemms->gemm.tokens, gemms->gemm.rows, gemms->gemm.k);
    return key;
}

Text expert_layer_key(const ExpertLayer *layer) {
    Text key = {""};
    append(&key, "moe %s", formats[layer->type]);
    append_weight(&key, "w1", &layer->first.gemm);
    append_weight(&key, "w2", &layer->second.gemm);
    append(&key, " t=%" PRId64 " e=%d top_k=%u h=%" PRId64 " i=%" PRId64 "%s", layer->tokens,
           layer->routes.experts, layer->routes.top_k.value, layer->first.gemm.k, layer->second.gemm.k,
           layer->first.activation.up_rows ? " gated" : "");
    if (layer->first.quantizes_to != AS_BF16) append(&key, " as=%s", formats[layer->first.quantizes_to]);
    return key;
}

// Each axis is its size, taps, stride, dilation, padding before, and outputs.
Text conv_key(const Conv *conv) {
    Text key = {""};
    append(&key, "conv x=%s w=%s %s n=%" PRId64 " g=%" PRId64 " c=%" PRId64 " k=%" PRId64,
           formats[conv->input_format], formats[conv->weight_format],
           conv->input.channel == 1 ? "channels_last" : "channels_first", conv->images, conv->groups,
           conv->groups * conv->channels, conv->groups * conv->filters);
    for (const ConvAxis *axis = conv->axes + CONV_AXES - conv->rank; axis < conv->axes + CONV_AXES; axis++)
        append(&key, " [%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 "]", axis->size,
               axis->taps, axis->stride, axis->dilation, axis->padding, axis->outputs);
    return key;
}
