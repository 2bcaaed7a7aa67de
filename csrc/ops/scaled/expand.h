// dequantize(): the values of a weight, in any format that a GEMM takes.
#pragma once

#include "ops/queue.h"
#include "ops/scaled/operand.h"

// Completes the weight, and describes the result.
bool expand_check(GivenOperand *weight, const char *out_dtype, Platform platform, Tensor *result,
                  Error *error);

// `result` is row-major and 16-byte aligned.
bool expand_run(const GivenOperand *weight, const Tensor *result, const Queue *queue, Error *error);
