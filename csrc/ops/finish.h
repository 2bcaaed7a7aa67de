// wvsplitk_gemm's residual and activation. A decode kernel applies them itself. Any other GEMM that cannot
// leaves fp32 sums in the workspace, for a pass.
#pragma once

#include "cpu/cpu.h"
#include "ops/tile/tile.h"

enum { DECODE_TOKENS = 16 };

typedef struct {
    Activation activation; // but for its rows
    bool is_gated, is_interleaved;
    const Tensor *residual; // null if left out
} FinishCall;

// Takes the result that the GEMM alone would have, and halves its columns if it is gated.
bool check_finish(const FinishCall *call, Tensor *result, Error *error);

// For a weight of so many rows, and the residual's stride from token to token.
Finish fold_finish(const FinishCall *call, int64_t rows, int64_t token_stride);

// Whether its activation has no gate and no parameters, which every epilogue that activates can take.
bool is_simple_finish(const Finish *finish);

// A gated tile reaches from its gates to their ups, and an interleaved one over twice the rows.
bool gate_is_in_reach(Activation activation, int64_t row_bytes);

// With no bias and no scales.
Output finishing_output(const Finish *finish, MatrixView out, ElementType type, int64_t tokens);

// In the workspace, for `tokens` rows of so many sums.
int64_t finish_bytes(int64_t tokens, int64_t rows);
bool run_finish(const FinishJob *job, const Queue *queue, Error *error);
