// Checked calls, in the form that plans and the CPU back end both take. Strides count elements.
#pragma once

#include "conv/axes.h"
#include "scaled/args.h"

// What a linear layer does to its sums after the bias. The residual has a column for each row of the weight,
// and so twice as many as a gated result.
typedef struct {
    Activation activation;
    MatrixView residual; // or null data
    ElementType residual_type;
} Finish;

static inline bool has_finish(const Finish *finish) {
    return finish->activation.kind || finish->residual.data;
}

static inline int64_t finished_columns(const Finish *finish, int64_t rows) {
    return finish->activation.up_rows ? rows / 2 : rows;
}

// That step alone, on dense sums.
typedef struct {
    Finish finish;
    const float *sums; // [tokens, rows]
    MatrixView out;
    ElementType out_type;
    int64_t tokens, rows;
} FinishJob;

// out = finish(x * weight^T + bias)
typedef struct {
    MatrixView x;      // [tokens, k]
    MatrixView weight; // [rows, k]
    MatrixView bias;   // [tokens, rows], or null data
    MatrixView out;    // [tokens, rows]
    int64_t tokens, rows, k;
    ElementType type, bias_type, out_type;
    Finish finish;
} Gemm;

// out = finish((a * b^T) * row_scale + bias). Operands count their strides in bytes.
typedef struct {
    Operand a, b;
    ScaleMap scale_map;   // b's
    MatrixView row_scale; // [1, rows or parts], for scales of b that do not change along K; or null data
    MatrixView bias, out; // as above
    int64_t tokens, rows, k;
    Format row_scale_format;
    ElementType bias_type, out_type;
    bool is_shuffled; // b, and its scales if they are MX
    Finish finish;
} ScaledGemm;

void advance_operand(Operand *operand, int64_t rows);

// The part that starts at a token, and has so many at most.
ScaledGemm scaled_tokens_from(ScaledGemm gemm, int64_t token, int64_t most);

// A product for each expert. `gemm` has all the rows, and the experts' weights as a batch.
typedef struct {
    ScaledGemm gemm;
    int64_t row_scale_stride, bias_stride; // in bytes, from one expert's to the next one's
    Activation activation;
    int32_t experts;
    Format quantizes_to; // for its activations, or AS_BF16 to leave them
    uint32_t *counter;   // see Schedule
} ExpertGemms;

static inline int64_t output_columns(const ExpertGemms *gemms) {
    return gemms->activation.up_rows ? gemms->gemm.rows / 2 : gemms->gemm.rows;
}

// Expert e has the rows of `a` and of `out` from ends[e - 1] to ends[e]. Those after the last are zeros.
typedef struct {
    ExpertGemms gemms;
    IndexView ends;
} GroupedGemm;

// The two GEMMs have no `a` and no `out` until a back end gives them its own memory.
typedef struct {
    MatrixView x, out; // [tokens, hidden]
    int64_t tokens;
    ElementType type;
    Routes routes;
    ExpertGemms first, second;
    bool weighs_input;
} ExpertLayer;

// Output i sees the inputs i * stride - padding + tap * dilation. Those outside [0, size) are zeros.
typedef struct {
    int64_t size, outputs, taps, stride, dilation, padding;
} ConvAxis;

// `outer` steps through images, or through a weight's filters.
typedef struct {
    char *data;
    int64_t outer, channel, along[CONV_AXES];
} ImageView;

// out = activation(input * weight * input_scale * weight_scale + bias + residual)
typedef struct {
    ImageView input, weight, out;
    ImageView residual;            // or null data
    MatrixView weight_scale, bias; // one row each, or null data
    const void *input_scale;       // one float, or null
    int64_t images, groups;
    int64_t channels, filters; // of one group
    ConvAxis axes[CONV_AXES];
    int rank; // how many of those the caller has
    Format input_format, weight_format, scale_format;
    ElementType type; // what fp8 becomes
    ElementType bias_type, residual_type, out_type;
    ActivationKind activation;
    bool gives_int32; // which is then the type of the bias and the residual too
} Conv;

static inline int64_t format_bytes(Format format) { return format_bits(format) / 8; }

static inline int64_t tap_count(const Conv *conv) {
    return conv->axes[DEPTH].taps * conv->axes[HEIGHT].taps * conv->axes[WIDTH].taps;
}

static inline int64_t pixel_count(const Conv *conv) {
    return conv->images * conv->axes[DEPTH].outputs * conv->axes[HEIGHT].outputs * conv->axes[WIDTH].outputs;
}
