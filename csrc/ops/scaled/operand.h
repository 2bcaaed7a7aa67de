// One side of a scaled product, from the caller's tensors to an Operand.
#pragma once

#include "core/problems.h"
#include "core/tensor.h"
#include "ops/scaled/codecs.h"

// What a Quantized says of a weight. All zeros for a bare tensor.
typedef struct {
    const char *format;
    int64_t block[2]; // the rows and columns under one scale, or zeros
    int part_count;
    int64_t part_rows[MAX_PARTS];
} Description;

typedef struct {
    const Tensor *codes, *scales, *zeros, *global_scale; // all but the codes may be null
    const char *scales_name;
    int64_t shuffled_shape[2]; // of a preshuffled matrix as it was; zeros, with `is_shuffled` false, for a
                               // plain one
    bool is_shuffled;
    Description description;
    bool is_paired;          // gate rows and then up rows
    bool expects_row_scales; // so that a shape which also fits blocks is not taken for them
    // The checks fill in the rest.
    Format format, scale_format;
    Scaling scaling;
    int rows_log2, group_log2; // of a block of scales that change along K
    bool restarts_blocks;      // the ups' blocks of 128 x 128 start afresh
    Parts parts;               // that matter to the scales in any other way
    const Tensor *row_scales;  // those that the epilogue applies, if any
    Format row_scale_format;
    int64_t rows, k;
} GivenOperand;

// A weight's codes have the axes [..., rows, K], and `leading` of the first kind.
bool check_mx_weight(GivenOperand *weight, int leading, Error *error);
bool check_float_scaled_weight(GivenOperand *weight, int leading, Error *error);
bool check_unscaled_weight(GivenOperand *weight, int leading, Error *error);

// Whichever of those three its description, types and shapes suggest.
bool check_any_weight(GivenOperand *weight, int leading, Error *error);
bool is_mx_weight(const GivenOperand *weight);

// For a weight whose rows and K are known.
bool check_float_scales(GivenOperand *weight, int leading, Error *error);

// gpt-oss stores fp4 as [E, N, K / 32, 16]. Returns `weight`, or `merged` with those last two axes as one.
const Tensor *with_whole_rows(const Tensor *weight, Tensor *merged);

// That the weight can meet activations which are quantised. `what` says why they are.
bool check_takes_quantized_x(const GivenOperand *weight, const char *what, Error *error);

// For activations that hold K elements in a row. Float-scaled ones may be quantised by `codec`.
bool check_mx_activations(GivenOperand *x, Platform platform, Error *error);
bool check_float_scaled_activations(GivenOperand *x, Codec codec, Platform platform, Error *error);
bool check_no_scales(const GivenOperand *operand, Error *error);

// Nibbles may come in words. These count the bytes of a row.
static inline bool is_in_words(const Tensor *codes) {
    return codes->dtype.code == kDLInt && codes->dtype.bits == 32;
}
static inline int64_t row_items(const Tensor *codes) {
    return codes->shape[codes->rank - 1] * (is_in_words(codes) ? 4 : 1);
}

// On a chip whose e4m3 is FNUZ, preshuffle() recodes OCP's once, so that no main loop has to. The codes are
// then worth half, which the epilogue makes good.
static inline bool preshuffles_to_fnuz(Format format, const Target *target) {
    return format == E4M3 && target->fp8 == E4M3_FNUZ;
}

// Strides count bytes. A preshuffled view has whole steps of 128 of K.
ItemView plain_view(const char *data, int64_t row_stride, int64_t item_stride, int run_log2);
ItemView shuffled_view(const char *data, int64_t row_runs, int64_t item_bytes, int run_log2);
int code_run_log2(Format format);
enum { SCALE_RUN_LOG2 = 2 };

// The view of a tensor's last two axes, whose rows are `row_stride` elements apart.
ItemView view_of_items(const Tensor *tensor, int64_t row_stride, int run_log2);

// A product that has only its weight so far. A leading axis is its batch.
ScaledGemm gemm_of_weight(const GivenOperand *weight, int leading);

// In bytes, from one of a batch's row scales to the next one's.
int64_t row_scale_batch_stride(const GivenOperand *weight);

// The shapes that preshuffle gives: [..., groups of rows, runs, 16, items in a run].
bool describe_shuffled_codes(Tensor *result, const Tensor *like, int leading, Format format, int64_t rows,
                             int64_t k, Error *error);
bool describe_shuffled_scales(Tensor *result, const Tensor *like, int leading, int64_t rows, int64_t k,
                              Error *error);
