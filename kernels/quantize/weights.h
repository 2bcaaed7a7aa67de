// quantize(): the scale of a block of weights, and their codes. Kernels and the CPU share it, and so their
// bytes.
#pragma once

#include "formats/int4.h"
#include "quantize/args.h"

// The greatest magnitude_bits() of the negative values, and of the others.
typedef struct {
    uint32_t below, above;
} Range;

HOST_DEVICE Range range_with(Range range, float value) {
    const bool is_negative = bits_of(value) >> 31;
    const Range wider = {greater(range.below, is_negative ? magnitude_bits(value) : 0),
                         greater(range.above, is_negative ? 0 : magnitude_bits(value))};
    return wider;
}

// int4's have the weight's type, as in checkpoints.
HOST_DEVICE ElementType weight_scale_type(const QuantizeArgs *job) {
    return job->format == INT4 ? job->type : FP32;
}

// Upwards, so that no code saturates. It is never zero.
HOST_DEVICE float rounded_up_to(ElementType type, float scale) {
    const uint32_t dropped = type == BF16 ? 0xFFFFU : type == FP16 ? 0x1FFFU : 0;
    if (type != FP16 || scale >= 0x1p-14F)
        return float_of((greater(bits_of(scale), 1U << FLOAT_MANTISSA) + dropped) & ~dropped);
    const float steps = scale * 0x1p24F; // of fp16's subnormals
    return (float)greater((uint32_t)steps + ((float)(uint32_t)steps < steps), 1) * 0x1p-24F;
}

// For NVFP4 it is the global one. AS_FP32 asks for the peak itself, which a second pass then measures.
HOST_DEVICE float scale_of_range(const QuantizeArgs *job, Range range) {
    const uint32_t peak = greater(range.below, range.above);
    if (job->format == AS_FP32 || peak > INFINITY_BITS)
        return float_of(peak > INFINITY_BITS ? (uint32_t)NAN_BITS : peak);
    if (job->format == INT4) // halves, whose sum cannot overflow
        return rounded_up_to(job->type,
                             (float_of(range.below) / 2 + float_of(range.above) / 2) / (LARGEST_INT4 / 2.0F));
    return scale_for_peak(peak, job->format == INT8      ? (float)INT8_MAX
                                : job->format == NV_E2M1 ? largest_value(E4M3) * largest_value(E2M1)
                                                         : largest_value(E4M3));
}

HOST_DEVICE uint8_t zero_of_range(Range range, float scale) {
    return (uint8_t)encode_int4(float_of(range.below) / scale, 0);
}

typedef struct {
    int top, rows, first, columns;
} BlockPlace;

HOST_DEVICE BlockPlace place_of_block(const QuantizeArgs *job, uint32_t block) {
    const uint32_t down = block / job->row_blocks.value;
    const int in_matrix = (int)(down % job->matrix_blocks.value) * job->block_rows,
              first = (int)(block % job->row_blocks.value) * job->block_columns;
    const BlockPlace place = {(int)(down / job->matrix_blocks.value) * job->matrix_rows + in_matrix,
                              LESSER(job->block_rows, job->matrix_rows - in_matrix), first,
                              LESSER(job->block_columns, job->k - first)};
    return place;
}

HOST_DEVICE uint32_t block_at(const QuantizeArgs *job, uint32_t row, uint32_t column) {
    const uint32_t rows = (uint32_t)job->matrix_rows;
    const uint32_t down = row / rows * job->matrix_blocks.value + row % rows / (uint32_t)job->block_rows;
    return down * job->row_blocks.value + column / (uint32_t)job->block_columns;
}

// NVFP4's blocks are shorter than a run, and get their scales here. Returns what their values are divided by.
HOST_DEVICE float store_nv_scale(const QuantizeArgs *job, int row, int first, const float *values,
                                 float global) {
    uint32_t peak = 0;
    for (int i = 0; i < NV_BLOCK; i++) peak = greater(peak, magnitude_bits(values[i]));
    const uint32_t code = encode(E4M3, float_of(peak) / largest_value(E2M1) / global);
    job->third[((int64_t)row * job->k + first) / NV_BLOCK] = (uint8_t)code;
    return code ? decode(E4M3, code) * global : float_of(NAN_BITS); // which gives codes of zero
}

// Two neighbours' codes, the first in the low bits.
HOST_DEVICE uint32_t encode_two(Format format, float first, float second, uint32_t zero) {
    if (format == INT4) return encode_int4(first, zero) | encode_int4(second, zero) << 4;
    if (format == NV_E2M1) return encode(E2M1, first) | encode(E2M1, second) << 4;
    if (format == INT8) return encode_int8(first) | encode_int8(second) << 8;
    return encode(E4M3, first) | encode(E4M3, second) << 8;
}

// NV_BLOCK values from column `first` on, with zeros past the row's end. `scale` is their block's.
HOST_DEVICE void store_weights(const QuantizeArgs *job, int row, int first, const float *values, float scale,
                               uint32_t zero) {
    const bool is_packed = job->format == INT4 || job->format == NV_E2M1;
    uint8_t *to = (uint8_t *)job->data + (((int64_t)row * job->k + first) >> is_packed);
    if (job->format == NV_E2M1) scale = store_nv_scale(job, row, first, values, scale);
#ifdef KERNEL_NAME
    UNROLL
#endif
    for (int i = 0; i < NV_BLOCK; i += 2) {
        const uint32_t codes = encode_two(job->format, values[i] / scale, values[i + 1] / scale, zero);
        if (first + i < job->k) to[i >> is_packed] = (uint8_t)codes;
        if (!is_packed && first + i + 1 < job->k) to[i + 1] = (uint8_t)(codes >> 8);
    }
}
