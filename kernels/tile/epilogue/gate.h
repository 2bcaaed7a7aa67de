// An expert layer's epilogue, for a few sums: the router's weight, scale and bias, and the gated activation.
#pragma once

#include "common/gate.h"
#include "tile/epilogue/output.h"
#include "tile/grouped.h"

// What the sums of an output's gate and up are multiplied by, and what is then added.
typedef struct {
    float scale[2], bias[2];
} Channel;

INLINE Channel channel_of(const Output *out, int column) {
    Channel channel;
    UNROLL
    for (int is_up = 0; is_up < 2; is_up++) {
        const int row = weight_row(&out->activation, column, is_up);
        channel.scale[is_up] = column_scale(out, row);
        channel.bias[is_up] = out->bias.data ? load_element(out->bias_type, out->bias, 0, row) : 0;
    }
    return channel;
}

INLINE float router_weight(const Groups *groups, int row) {
    const Route route = route_at(groups, row);
    return load_element(groups->routes.weight_type, groups->routes.weights, route.token, route.choice);
}

// Replaces each sum of a gate by the result.
INLINE void activate_sums(const Activation *activation, Channel channel, float *gates, float *ups,
                          int count) {
    UNROLL
    for (int i = 0; i < count; i++) {
        gates[i] = gates[i] * channel.scale[0] + channel.bias[0];
        ups[i] = ups[i] * channel.scale[1] + channel.bias[1];
    }
    activate(activation, gates, ups, count);
}

// Takes `count` sums down a column from `row`, short of row `end`, and overwrites them. An activated output
// is the workspace's: 16-bit rows with unit stride.
INLINE void store_activated(const Groups *groups, const Output *out, Channel channel, int row, int end,
                            int column, float *gates, float *ups, int count) {
    if (groups->weighs_rows) {
        UNROLL
        for (int i = 0; i < count; i++) {
            const float weight = router_weight(groups, lesser(row + i, end - 1));
            gates[i] *= weight;
            ups[i] *= weight;
        }
    }
    activate_sums(&out->activation, channel, gates, ups, count);
    uint16_t *to = (uint16_t *)out->view.data + row * out->view.pixel_stride + column;
    UNROLL
    for (int i = 0; i < count; i++) {
        const uint32_t as_fp16 = narrow(FP16, gates[i]), as_bf16 = narrow_pair(BF16, gates[i], 0);
        if (row + i < end) to[i * out->view.pixel_stride] = (uint16_t)(out->type == FP16 ? as_fp16 : as_bf16);
    }
}

// One output of a scaled product, gated or not.
INLINE void store_activated_sum(const Groups *groups, const Output *out, int row, int column, float sum,
                                float up) {
    if (out->activation.kind)
        store_activated(groups, out, channel_of(out, column), row, row + 1, column, &sum, &up, 1);
    else
        store_sum(out, row_offset(&out->view, row), row, column, sum * column_scale(out, column));
}
