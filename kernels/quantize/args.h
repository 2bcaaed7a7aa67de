// One conversion, on a GPU or on the CPU. Inputs have any strides, and outputs are dense.
#pragma once

#include "common/pixel_view.h"
#include "formats/int8.h"

typedef struct {
    PixelView values, scales; // the inputs; dequantising has scales, and quantize_tokens may have one
    void *data, *data_scales; // the outputs; only quantising has scales
    ElementType type;         // of the side that is not quantised
    ElementType scale_type;   // of that one
    Format format;
    Rounding rounding;
    int32_t k;
    Divisor row_blocks;              // along K
    int32_t matrix_rows, block_rows; // for quantize_block
    Divisor matrix_blocks;           // down one matrix
    int32_t blocks;                  // in all
    int32_t is_aligned;              // rows of `values` have unit stride and start at whole pieces
    int32_t block_columns;           // for quantize(), like what follows: whole runs, or all of K
    uint8_t *third; // output: int4's zero points; or NVFP4's scales, whose `data_scales` is the global one
} QuantizeArgs;

// A token's own scale, unless one is given. Either way a NaN spoils its token, since int8 has no code for
// one.
HOST_DEVICE float token_scale(const QuantizeArgs *job, uint32_t peak, float given) {
    if (job->scales.data && peak <= INFINITY_BITS) return given;
    return scale_for_peak(peak, job->format == INT8 ? (float)INT8_MAX : largest_value(E4M3));
}

// FNUZ gets the same values as OCP, from codes that are worth half.
HOST_DEVICE float stored_scale(const QuantizeArgs *job, float scale) {
    return is_fnuz(job->format) ? 2 * scale : scale;
}

// A thread quantises 32 elements, and dequantises 8. The grid is one run of workgroups, folded into rows.
enum { QUANTIZE_THREADS = 256, RUN = MX_BLOCK };

typedef struct {
    QuantizeArgs job;
    int32_t grid_width;
    int32_t block_threads_log2; // of those that share a scale
} QuantizeLaunch;
