// An expert layer's epilogue, for a few sums: the router's weight, scale and bias, and the gated activation.
#pragma once

#include "common/gate.h"
#include "tile/epilogue/fused.h"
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

// One output of a scaled product, for any Output that has no multiplier. The bias and the residual have a
// column for each row of B.
INLINE void store_activated_sum(const Groups *groups, const Output *out, int row, int column, float sum,
                                float up) {
    const float weight = groups->weighs_rows ? router_weight(groups, row) : 1;
    float gate = 0, last = 0;
    NO_UNROLL
    for (int is_up = out->activation.up_rows != 0; is_up >= 0; is_up--) {
        const int of_b = weight_row(&out->activation, column, is_up);
        const float bias = out->bias.data ? load_element(out->bias_type, out->bias, row, of_b) : 0;
        last = gate;
        gate = (is_up ? up : sum) * weight * column_scale(out, of_b) + bias;
        if (out->residual.data) gate += load_residual(out, row, of_b);
    }
    if (out->activation.kind) activate(&out->activation, &gate, &last, 1);
    const MatrixView by_offset = {out->view.data, 1, 0};
    store_element(out->type, by_offset, offset_at(&out->view, row, column), 0, gate);
}
