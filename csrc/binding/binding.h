// The functions of amdkern._C, for its method table.
#pragma once

#include "binding/errors.h"

#define OPERATION(name, kernels)                                                                             \
    PyObject *py_##name(PyObject *module, PyObject *const *args, Py_ssize_t count);
#include "ops/ops.def"
#undef OPERATION

PyObject *py_ask(PyObject *module, PyObject *arguments);
PyObject *py_wvsplitk_variants(PyObject *module, PyObject *unused);
PyObject *py_set_tuning(PyObject *module, PyObject *object);
PyObject *py_set_recorder(PyObject *module, PyObject *object);
PyObject *py_target_named(PyObject *module, PyObject *target);
PyObject *py_built_targets(PyObject *module, PyObject *unused);
PyObject *py_set_pip_hip_library(PyObject *module, PyObject *path);
PyObject *py_runtime(PyObject *module, PyObject *args);
PyObject *py_gpu(PyObject *module, PyObject *args);
PyObject *py_cpu(PyObject *module, PyObject *unused);
PyObject *py_host_platform(PyObject *module, PyObject *unused);
PyObject *py_launch_counts(PyObject *module, PyObject *args);
PyObject *py_selftest(PyObject *module, PyObject *args);
