// The functions of amdkern._C, for its method table.
#pragma once

#include "binding/errors.h"

PyObject *py_wvsplitk_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_wvsplitk_explain(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_wvsplitk_variants(PyObject *module, PyObject *unused);

PyObject *py_scaled_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_scaled_explain(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_preshuffle(PyObject *module, PyObject *const *args, Py_ssize_t count);

PyObject *py_moe_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_moe_explain(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_grouped_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_grouped_explain(PyObject *module, PyObject *const *args, Py_ssize_t count);

PyObject *py_conv(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_conv_explain(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_quantize_mx(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_dequantize_mx(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_quantize_block(PyObject *module, PyObject *const *args, Py_ssize_t count);

PyObject *py_set_tuning(PyObject *module, PyObject *object);
PyObject *py_check_target(PyObject *module, PyObject *target);
PyObject *py_built_targets(PyObject *module, PyObject *unused);
PyObject *py_set_pip_hip_library(PyObject *module, PyObject *path);
PyObject *py_runtime(PyObject *module, PyObject *args);
PyObject *py_gpu(PyObject *module, PyObject *args);
PyObject *py_cpu(PyObject *module, PyObject *unused);
PyObject *py_host_platform(PyObject *module, PyObject *unused);
PyObject *py_launch_counts(PyObject *module, PyObject *args);
PyObject *py_selftest(PyObject *module, PyObject *args);
