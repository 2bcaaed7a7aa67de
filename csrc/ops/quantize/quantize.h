// The quantisers, and dequantize_mx. Each is a check that describes the results, and a run.
#pragma once

#include "ops/queue.h"
#include "quantize/args.h"

typedef enum { TO_MX, FROM_MX, TO_BLOCKS, TO_TOKENS } Conversion;

typedef struct {
    Conversion conversion;
    const Tensor *values, *scales; // only FROM_MX takes scales
    const Tensor *static_scale;    // only TO_TOKENS may have one
    ElementType type;
    Format format;
    Rounding rounding;
    int64_t block_rows, k;
    Tensor results[2]; // row-major, with no memory yet: the data, and the scales unless FROM_MX
} QuantizeCall;

bool check_quantize_mx(const Tensor *x, const char *format, const char *rounding, Platform platform,
                       QuantizeCall *call, Error *error);
bool check_dequantize_mx(const Tensor *data, const Tensor *scale, const char *out_dtype, QuantizeCall *call,
                         Error *error);
bool check_quantize_block(const Tensor *x, const int64_t block[2], const char *out_dtype, Platform platform,
                          QuantizeCall *call, Error *error);
bool check_quantize_tokens(const Tensor *x, const Tensor *static_scale, const char *out_dtype,
                           Platform platform, QuantizeCall *call, Error *error);

// Into 16-byte-aligned memory for the results.
bool quantize_run(const QuantizeCall *call, char *data, char *scales, const Queue *queue, Error *error);
