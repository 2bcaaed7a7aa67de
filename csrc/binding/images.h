// What the bindings of the convolutions share.
#pragma once

#include "binding/integers.h"
#include "binding/operands.h"
#include "ops/conv/conv.h"

// One value for each of the call's axes.
bool parse_axes(const char *name, PyObject *object, const ConvCall *call, int64_t *values);

// `is_last` is a bool, or None to follow the first two operands, which are the input and the weight.
bool choose_layout(PyObject *is_last, const Operands *operands, ConvCall *call);

bool parse_padding(PyObject *object, ConvCall *call);

// Of an image or a weight, which has at least 2 or 3 axes.
bool parse_shape(const char *name, PyObject *object, int least, int *rank, int64_t *shape);
