#include "ops/tokens.h"

#include <inttypes.h>

int64_t stride_from_end(const Tensor *tensor, int back) {
    return tensor && back <= tensor->rank ? tensor->strides[tensor->rank - back] : 0;
}

static bool continues(TokenAxis inner, TokenAxis outer) {
    return outer.x == inner.x * inner.size && outer.scale == inner.scale * inner.size &&
           outer.bias == inner.bias * inner.size && outer.residual == inner.residual * inner.size &&
           outer.out == inner.out * inner.size;
}

// Every repeat streams the whole weight, so the longest axis becomes the tokens.
static TokenAxis take_longest(Repeats *repeats) {
    if (!repeats->count) return (TokenAxis){.size = 1};
    TokenAxis *longest = repeats->axes;
    for (TokenAxis *axis = longest; axis < repeats->axes + repeats->count; axis++)
        if (axis->size > longest->size) longest = axis;
    const TokenAxis taken = *longest;
    *longest = repeats->axes[--repeats->count];
    return taken;
}

TokenAxis fold_tokens(const Tensor *x, const Tensor *scale, const Tensor *bias, const Tensor *residual,
                      const Tensor *out, Repeats *repeats) {
    // With no K to read, x and its scales may have null data, which must not be offset.
    const bool has_k = x->shape[x->rank - 1] != 0;
    repeats->count = 0;
    for (int back = 2; back <= out->rank; back++) {
        const TokenAxis axis = {out->shape[out->rank - back],
                                has_k ? stride_from_end(x, back) : 0,
                                has_k ? stride_from_end(scale, back) : 0,
                                stride_from_end(bias, back),
                                stride_from_end(residual, back),
                                stride_from_end(out, back)};
        if (axis.size == 0) {
            repeats->count = 0;
            return axis;
        }
        if (axis.size == 1) continue;
        if (repeats->count && continues(repeats->axes[repeats->count - 1], axis))
            repeats->axes[repeats->count - 1].size *= axis.size;
        else
            repeats->axes[repeats->count++] = axis;
    }
    return take_longest(repeats);
}

int64_t repeat_count(const Repeats *repeats) {
    int64_t count = 1;
    for (int i = 0; i < repeats->count; i++) count *= repeats->axes[i].size;
    return count;
}

TokenAxis repeat_offsets(const Repeats *repeats, int64_t index) {
    TokenAxis offsets = {0};
    for (const TokenAxis *axis = repeats->axes; axis < repeats->axes + repeats->count; axis++) {
        const int64_t steps = index % axis->size;
        offsets.x += steps * axis->x;
        offsets.scale += steps * axis->scale;
        offsets.bias += steps * axis->bias;
        offsets.residual += steps * axis->residual;
        offsets.out += steps * axis->out;
        index /= axis->size;
    }
    return offsets;
}

void describe_repeats(Text *text, const Repeats *repeats) {
    for (int i = 0; i < repeats->count; i++)
        append(text, ", repeated over an axis of %" PRId64, repeats->axes[i].size);
}
