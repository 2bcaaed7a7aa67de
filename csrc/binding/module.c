// amdkern._C, which only the package itself calls. python/amdkern/_C.pyi describes it.
#include "binding/binding.h"

#include "binding/library.h"
#include "core/log.h"
#include "ops/queue.h"

static PyObject *py_log_enabled(PyObject *module, PyObject *unused) { return PyBool_FromLong(log_enabled()); }

static PyObject *py_log_once(PyObject *module, PyObject *line) {
    const char *text = PyUnicode_AsUTF8AndSize(line, NULL);
    if (!text) return NULL;
    log_once(text);
    Py_RETURN_NONE;
}

static PyObject *py_limit_reach(PyObject *module, PyObject *bytes) {
    const int64_t limit = bytes == Py_None ? INT64_MAX : PyLong_AsLongLong(bytes);
    if (PyErr_Occurred()) return NULL;
    limit_reach(limit);
    Py_RETURN_NONE;
}

#define FASTCALL(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

static PyMethodDef functions[] = {
    {"wvsplitk_gemm", FASTCALL(py_wvsplitk_gemm), NULL},
    {"wvsplitk_explain", FASTCALL(py_wvsplitk_explain), NULL},
    {"wvsplitk_variants", py_wvsplitk_variants, METH_NOARGS, NULL},
    {"scaled_gemm", FASTCALL(py_scaled_gemm), NULL},
    {"scaled_explain", FASTCALL(py_scaled_explain), NULL},
    {"preshuffle", FASTCALL(py_preshuffle), NULL},
    {"moe_gemm", FASTCALL(py_moe_gemm), NULL},
    {"moe_explain", FASTCALL(py_moe_explain), NULL},
    {"grouped_gemm", FASTCALL(py_grouped_gemm), NULL},
    {"grouped_explain", FASTCALL(py_grouped_explain), NULL},
    {"conv", FASTCALL(py_conv), NULL},
    {"conv_explain", FASTCALL(py_conv_explain), NULL},
    {"quantize_mx", FASTCALL(py_quantize_mx), NULL},
    {"dequantize_mx", FASTCALL(py_dequantize_mx), NULL},
    {"quantize_block", FASTCALL(py_quantize_block), NULL},
    {"set_tuning", py_set_tuning, METH_O, NULL},
    {"check_target", py_check_target, METH_O, NULL},
    {"built_targets", py_built_targets, METH_NOARGS, NULL},
    {"set_pip_hip_library", py_set_pip_hip_library, METH_O, NULL},
    {"runtime", py_runtime, METH_VARARGS, NULL},
    {"gpu", py_gpu, METH_VARARGS, NULL},
    {"cpu", py_cpu, METH_NOARGS, NULL},
    {"host_platform", py_host_platform, METH_NOARGS, NULL},
    {"launch_counts", py_launch_counts, METH_VARARGS, NULL},
    {"selftest", py_selftest, METH_VARARGS, NULL},
    {"limit_reach", py_limit_reach, METH_O, NULL},
    {"log_enabled", py_log_enabled, METH_NOARGS, NULL},
    {"log_once", py_log_once, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__C(void) { // NOLINT(bugprone-reserved-identifier)
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "amdkern._C", .m_size = -1,
                                     .m_methods = functions};
    return init_libraries() ? PyModule_Create(&definition) : NULL;
}
