// Raising Python's exceptions. Throughout the binding, a function that returns false or null has raised one.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core/error.h"

PyObject *message_of(const Error *error);

// Raises what C code reported. Returns null, for the caller to return.
PyObject *raise_error(const Error *error);

static inline bool failed_with(const Error *error) {
    raise_error(error);
    return false;
}

bool expect_arguments(Py_ssize_t count, Py_ssize_t wanted);

// A str as C text that lives as long as the object, or null for None.
bool optional_text(PyObject *object, const char *name, const char **text);
