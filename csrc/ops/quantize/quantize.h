// The quantisers, and dequantize_mx. Each is a check that describes the results, and a run.
#pragma once

#include "ops/queue.h"
#include "quantize/args.h"

typedef enum { TO_MX, FROM_MX, TO_BLOCKS, TO_TOKENS, TO_SCALES, TO_CODES } Conversion;

typedef struct {
    Conversion conversion;
    const Tensor *values, *scales; // only FROM_MX takes scales
    const Tensor *static_scale;    // only TO_TOKENS may have one
    ElementType type;
    Format format;
    Rounding rounding;
    int64_t block_rows, block_columns, k; // the columns only for the last two conversions
    // Row-major, with no memory yet: the data, the scales unless FROM_MX, and int4's zero points or NVFP4's
    // global scale.
    Tensor results[3];
} QuantizeCall;

bool check_quantize_mx(const Tensor *x, const char *format, const char *rounding, Platform platform,
                       QuantizeCall *call, Error *error);
bool check_dequantize_mx(const Tensor *data, const Tensor *scale, const char *out_dtype, QuantizeCall *call,
                         Error *error);
bool check_quantize_block(const Tensor *x, const int64_t block[2], const char *out_dtype, Platform platform,
                          QuantizeCall *call, Error *error);
bool check_quantize_tokens(const Tensor *x, const Tensor *static_scale, const char *out_dtype,
                           Platform platform, QuantizeCall *call, Error *error);

// For quantize(), in a format that is not MX. `block` may be zeros, for a row.
bool check_quantize_weight(const Tensor *weight, const char *format, int64_t block[2], Platform platform,
                           QuantizeCall *call, Error *error);

static inline int result_count(const QuantizeCall *call) {
    return call->conversion == FROM_MX ? 1 : call->format == INT4 || call->format == NV_E2M1 ? 3 : 2;
}

// Into 16-byte-aligned memory for each of the results.
bool quantize_run(const QuantizeCall *call, char *const results[3], const Queue *queue, Error *error);

// One conversion, without finishing the queue.
bool run_conversion(const QuantizeCall *call, char *const results[3], const Queue *queue, Error *error);
bool run_weight_passes(const QuantizeCall *call, char *const results[3], const Queue *queue, Error *error);

// What all the quantisers check of their input. Kernels count in 32 bits, and so `block_columns` at a time.
bool check_unquantized(const Tensor *x, Platform platform, QuantizeCall *call, Error *error);
bool check_size(const QuantizeCall *call, int64_t block_columns, Error *error);
