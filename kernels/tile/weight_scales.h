// The block scales of a tile's weights for one step, on their way to floats. They may have any format. The
// two halves of a tile have scales of their own if it is gated, and a wave takes `count` halves from `first`
// on.
#pragma once

#include "tile/addresses.h"
#include "tile/epilogue/output.h"

#ifdef LOADS_CROSS_BRANCHES
// A branch costs nothing here, so float32, which nearly every checkpoint has, gets one of its own.
typedef struct {
    const Operand *b;
    uint32_t offset[2];
    float value[2];
} WeightScales;

INLINE WeightScales weight_scales_of(const TileArgs *args, Tile tile, int first, int count) {
    const WeightScales scales = {
        &args->b, {offset_of_half(args, tile, first), offset_of_half(args, tile, true)}, {1, 1}};
    return scales;
}

INLINE void fetch_weight_scales(WeightScales *scales, int count, const char *base) {
    if (scales->b->scaling != BLOCK_SCALED) return;
    if (scales->b->scale_format == AS_FP32) {
        UNROLL
        for (int half = 0; half < count; half++)
            scales->value[half] =
                float_from_bits(item_or_zero(base + scales->offset[half], 0, sizeof(float)));
        return;
    }
    UNROLL
    for (int half = 0; half < count; half++)
        scales->value[half] = load_scale(scales->b->scale_format, base + scales->offset[half]);
}

INLINE float weight_scale(const WeightScales *scales, int half) { return scales->value[half]; }
#elif AS_IS
typedef struct {
    uint32_t offset[2], loaded[2];
    uint32_t unit; // the bits of 1 if there is no scale, which loads as zero
} WeightScales;

INLINE WeightScales weight_scales_of(const TileArgs *args, Tile tile, int first, int count) {
    WeightScales scales = {{0}, {0}, unit_if_unscaled(&args->b)};
    UNROLL
    for (int half = 0; half < count; half++) {
        scales.offset[half] = offset_if(!scales.unit, offset_of_half(args, tile, first + half));
        HOLD(scales.offset[half]);
    }
    return scales;
}

INLINE void fetch_weight_scales(WeightScales *scales, int count, const char *base) {
    UNROLL
    for (int half = 0; half < count; half++)
        scales->loaded[half] = item_or_zero(base, scales->offset[half], sizeof(float));
}

INLINE float weight_scale(const WeightScales *scales, int half) {
    return float_from_bits(scales->loaded[half] | scales->unit);
}
#else
typedef struct {
    uint32_t offset[2][3], loaded[2][3]; // by half and size
    uint32_t is_fp16, is_e8m0, unit;     // masks; and the bits of 1 if there is no scale, which loads as zero
} WeightScales;

INLINE WeightScales weight_scales_of(const TileArgs *args, Tile tile, int first, int count) {
    const Format format = args->b.scale_format;
    WeightScales scales = {
        {{0}}, {{0}}, format == AS_FP16 ? ~0U : 0, format == E8M0 ? ~0U : 0, unit_if_unscaled(&args->b)};
    UNROLL
    for (int each = 0; each < 3 * count; each++) {
        uint32_t *offset = &scales.offset[each / 3][each % 3];
        *offset = args->b.scaling == BLOCK_SCALED && format_bits(format) == 8 << each % 3
                      ? offset_of_half(args, tile, first + each / 3)
                      : BUFFER_REACH;
        HOLD(*offset);
    }
    if (!count) return scales;
    HOLD(scales.is_fp16);
    HOLD(scales.is_e8m0);
    return scales;
}

// A branch round a load would wait for it, so there is a masked load for each size.
INLINE void fetch_weight_scales(WeightScales *scales, int count, const char *base) {
    UNROLL
    for (int each = 0; each < 3 * count; each++)
        scales->loaded[each / 3][each % 3] =
            item_or_zero(base, scales->offset[each / 3][each % 3], 1 << each % 3);
}

INLINE float weight_scale(const WeightScales *scales, int half) {
    uint32_t byte = scales->loaded[half][0], pair = scales->loaded[half][1];
    HOLD(byte); // or the compiler widens them just after the loads, and waits for them there
    HOLD(pair);
    const uint32_t of_pair =
        (bits_from_float(widen(FP16, (uint16_t)pair)) & scales->is_fp16) | (pair << 16 & ~scales->is_fp16);
    return float_from_bits((bits_from_float(scale_value(byte)) & scales->is_e8m0) | of_pair |
                           scales->loaded[half][2] | scales->unit);
}
#endif
