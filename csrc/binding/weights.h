// A weight that may be quantised or preshuffled.
#pragma once

#include "binding/operands.h"
#include "ops/scaled/operand.h"

// How Python passes one. The layout is None for a bare tensor. Otherwise it is the shape before any
// preshuffling, and a Quantized's format, block and parts, of which any may be None.
enum { WEIGHT_DATA, WEIGHT_SCALE, WEIGHT_ZERO, WEIGHT_GLOBAL_SCALE, WEIGHT_LAYOUT, WEIGHT_ARGUMENTS };

typedef struct {
    const char *data, *scale, *zero, *global_scale;
} WeightNames;

#define WEIGHT_NAMES(data, scale) (&(WeightNames){data, scale, data ".zero", data ".global_scale"})

bool borrow_weight(Operands *operands, PyObject *const *args, const WeightNames *names, GivenOperand *weight);

// The same, where the codes were a call's first tensor.
bool borrow_scales(Operands *operands, PyObject *const *args, const WeightNames *names, const Tensor *codes,
                   GivenOperand *weight);

// The names that Quantized takes, as a list.
PyObject *py_weight_formats(PyObject *module, PyObject *unused);
