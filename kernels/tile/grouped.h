// A workgroup's tile, the rows of the operands that it takes, and what becomes of its sums. For a product
// that is neither grouped nor activated, these are the plain ones.
#pragma once

#include "util/output.h" // and with it the arch header, which formats/minifloat.h needs first

#include "common/gate.h"
#include "tile/scheduler.h"

typedef struct {
    int token, choice;
} Route;

INLINE Route route_of(const Routes *routes, int index) {
    const int token = (int)divide((uint32_t)index, routes->top_k);
    const Route route = {token, index - token * (int)routes->top_k.value};
    return route;
}

INLINE Route route_at(const Groups *groups, int row) {
    return route_of(&groups->routes, groups->order ? groups->order[row] : row);
}

// A caller's ends are not trusted either.
INLINE int end_of(const Groups *groups, int expert) {
    const int64_t end = expert < 0 ? 0 : index_at(&groups->ends, 0, expert);
    return end < 0 ? 0 : at_most(end, groups->rows);
}

// Expert e's tiles start at slot start / rows + e. That leaves each enough, and needs no second sum over
// experts.
INLINE Tile tile_in_slot(const Groups *groups, Tile tile, int slot, int rows) {
    float passed = 0;
    for (int expert = lane_id(); expert < groups->count - 1; expert += WAVE_SIZE)
        passed += (int)((uint32_t)end_of(groups, expert) / (uint32_t)rows) + expert < slot ? 1.0F : 0.0F;
    tile.group = same_in_wave((int)wave_sum(passed));
    const int start = end_of(groups, tile.group - 1), end = end_of(groups, tile.group);
    const int top = (slot - tile.group - (int)((uint32_t)start / (uint32_t)rows)) * rows;
    tile.first_row = same_in_wave(start + top);
    tile.rows = same_in_wave(top < 0 ? 0 : lesser(end - start - top, rows));
    return tile;
}

INLINE Tile cut_at_seams(const ScaledArgs *args, Tile tile, int width) {
    const int index = (int)((uint32_t)tile.first_column / (uint32_t)width), seam = args->groups.seam;
    tile.first_column = column_at_seams(index, width, seam);
    tile.columns =
        lesser(column_at_seams(index + 1, width, seam), args->activation.up_rows) - tile.first_column;
    return tile;
}

// Columns count outputs, of which a gated tile has half as many. A grouped tile may have no rows, and is
// found from memory that the previous kernel writes.
INLINE Tile find_tile(const ScaledArgs *args, int index, int rows, int columns) {
    const Groups *groups = &args->groups;
    Tile tile =
        tile_in_order(&args->tile, (uint32_t)index, rows, args->activation.up_rows ? columns / 2 : columns);
    if (!groups->count) return tile;
    await_previous_kernel();
    const int slot = groups->first_slot + (int)((uint32_t)tile.first_row / (uint32_t)rows);
    tile.first_column += groups->first_column;
    if (groups->seam) tile = cut_at_seams(args, tile, columns / 2);
    if (groups->ends.view.data) return tile_in_slot(groups, tile, slot, rows);
    const Route route = route_of(&groups->routes, slot);
    tile.group = same_in_wave(expert_of(&groups->routes, route.token, route.choice));
    tile.first_row = slot;
    tile.rows = tile.group != NO_EXPERT;
    return tile;
}

INLINE int a_row(const ScaledArgs *args, int row) {
    return args->groups.gathers ? route_at(&args->groups, row).token : row;
}

INLINE Operand weights_of(const ScaledArgs *args, Tile tile) {
    Operand b = args->b;
    b.codes.data += tile.group * args->groups.strides.codes;
    b.scales.data += tile.group * args->groups.strides.scales;
    return b;
}

INLINE Output output_of(const ScaledArgs *args, Tile tile) {
    Output out = output_of_split(&args->tile, tile);
    out.scale.data = (char *)out.scale.data + tile.group * args->groups.strides.row_scale;
    out.bias.data = (char *)out.bias.data + tile.group * args->groups.strides.bias;
    return out;
}

// What the sums of an output's gate and up are multiplied by, and what is then added.
typedef struct {
    float scale[2], bias[2];
} Channel;

INLINE Channel channel_of(const ScaledArgs *args, const Output *out, int column) {
    Channel channel;
    UNROLL
    for (int is_up = 0; is_up < 2; is_up++) {
        const int row = weight_row(&args->activation, column, is_up);
        channel.scale[is_up] = column_scale(out, row);
        channel.bias[is_up] = out->bias.data ? load_element(out->bias_type, out->bias, 0, row) : 0;
    }
    return channel;
}

INLINE float router_weight(const Groups *groups, int row) {
    const Route route = route_at(groups, row);
    return load_element(groups->routes.weight_type, groups->routes.weights, route.token, route.choice);
}

// Turns each sum of a gate into the result.
INLINE void activate_sums(const Activation *activation, Channel channel, float *gates, float *ups,
                          int count) {
    UNROLL
    for (int i = 0; i < count; i++) {
        gates[i] = gates[i] * channel.scale[0] + channel.bias[0];
        ups[i] = ups[i] * channel.scale[1] + channel.bias[1];
    }
    activate(activation, gates, ups, count);
}

// Takes `count` sums down a column, from `row` and none from `end` on, and spoils them. An activated output
// is the workspace's: 16-bit rows with unit stride.
INLINE void store_activated(const ScaledArgs *args, const Output *out, Channel channel, int row, int end,
                            int column, float *gates, float *ups, int count) {
    if (args->groups.weighs_rows) {
        UNROLL
        for (int i = 0; i < count; i++) {
            const float weight = router_weight(&args->groups, lesser(row + i, end - 1));
            gates[i] *= weight;
            ups[i] *= weight;
        }
    }
    activate_sums(&args->activation, channel, gates, ups, count);
    uint16_t *to = (uint16_t *)out->view.data + row * out->view.pixel_stride + column;
    UNROLL
    for (int i = 0; i < count; i++) {
        const uint32_t as_fp16 = narrow(FP16, gates[i]), as_bf16 = narrow_pair(BF16, gates[i], 0);
        if (row + i < end) to[i * out->view.pixel_stride] = (uint16_t)(out->type == FP16 ? as_fp16 : as_bf16);
    }
}

INLINE void store_activated_sum(const ScaledArgs *args, const Output *out, int row, int column, float sum,
                                float up) {
    if (args->activation.kind)
        store_activated(args, out, channel_of(args, out, column), row, row + 1, column, &sum, &up, 1);
    else
        store_sum(out, row_offset(&out->view, row), row, column, sum * column_scale(out, column));
}
