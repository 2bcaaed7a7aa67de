// The leading axes of a GEMM's activations: one run of tokens, and the axes that repeat it.
#pragma once

#include "common/matrix_view.h"
#include "core/tensor.h"

// With its strides, in elements, in the operands that have it.
typedef struct {
    int64_t size, x, scale, bias, residual, out;
} TokenAxis;

// As a rule all axes merge into the tokens, and there are no repeats.
typedef struct {
    int count;
    TokenAxis axes[MAX_RANK];
} Repeats;

// Returns the tokens. `scale`, `bias` and `residual` may be null, and broadcast.
TokenAxis fold_tokens(const Tensor *x, const Tensor *scale, const Tensor *bias, const Tensor *residual,
                      const Tensor *out, Repeats *repeats);

// Along an axis counted from the end. It is zero where the tensor is broadcast, or null.
int64_t stride_from_end(const Tensor *tensor, int back);

int64_t repeat_count(const Repeats *repeats);
TokenAxis repeat_offsets(const Repeats *repeats, int64_t index);
void describe_repeats(Text *text, const Repeats *repeats);
