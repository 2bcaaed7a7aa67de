// A weight that may be quantised or preshuffled.
#pragma once

#include "binding/operands.h"
#include "ops/scaled/operand.h"

// None for a bare tensor. Otherwise its shape before it was preshuffled, and a Quantized's format, block and
// parts, of which any may be None.
bool parse_layout(PyObject *layout, GivenOperand *weight);

// `args` are the weight, its scales and its layout.
bool borrow_weight(Operands *operands, PyObject *const *args, const char *name, const char *scales_name,
                   GivenOperand *weight);

// The names that Quantized takes, as a list.
PyObject *py_weight_formats(PyObject *module, PyObject *unused);
