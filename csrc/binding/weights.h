// A weight that may be quantised or preshuffled.
#pragma once

#include "binding/operands.h"
#include "ops/scaled/operand.h"

// `args` are the weight, its scales, and None or the shape that it had before it was preshuffled.
bool borrow_weight(Operands *operands, PyObject *const *args, const char *name, const char *scales_name,
                   ScaledOperand *weight);
