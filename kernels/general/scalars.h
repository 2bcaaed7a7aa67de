// A general product's tensors, their types, and its kinds of axis.
#pragma once

#include "formats/traits.h"

// A Format, or one of two types that only these products have.
typedef int32_t Scalar;
enum { AS_FP64 = 16, AS_INT32 };

HOST_DEVICE int scalar_bytes(Scalar type) {
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the others are formats
    return type == AS_FP64 ? 8 : type == AS_INT32 ? 4 : format_bits((Format)type) / 8;
}

HOST_DEVICE bool is_fp8_scalar(Scalar type) {
    return type == E4M3 || type == E5M2 || type == E4M3_FNUZ || type == E5M2_FNUZ;
}

HOST_DEVICE bool is_integer(Scalar type) { return type == INT8 || type == AS_INT32; }

// out = activation(alpha * sum of a * b + bias + beta * residual) * multiplier
enum { TERM_A, TERM_B, TERM_OUT, TERM_BIAS, TERM_RESIDUAL, TERM_MULTIPLIER, TERMS };

// An axis of the result that both operands have, or A alone, or B alone; or one that is summed over.
typedef enum { BATCH, ROW, COLUMN, SUMMED, AXIS_KINDS } AxisKind;
