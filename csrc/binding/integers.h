// Arguments that are numbers, or short sequences of ints.
#pragma once

#include "binding/errors.h"

// An argument as it came, for messages about its parts.
typedef struct {
    const char *name, *wanted;
    PyObject *object;
} Argument;

// Raises `kind`, saying what came and what is wanted. Returns false.
bool refuse(Argument argument, PyObject *kind);

bool parse_int(Argument argument, PyObject *part, int64_t *value);
bool parse_float(const char *name, PyObject *object, double *value);

// Two values, from an int for both or from a sequence of one or two.
bool parse_pair(Argument argument, PyObject *part, int64_t *values);

// `count` values, or as many such pairs, in the same way.
bool parse_ints(Argument argument, int count, int64_t *values);
bool parse_pairs(Argument argument, int count, int64_t *values);

// split_k, where None gives zero.
bool parse_splits(PyObject *object, int most, int *splits);
