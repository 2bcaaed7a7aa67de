// amdkern._C, which only the package itself calls. python/amdkern/_C.pyi describes it.
#include "binding/binding.h"

#include "binding/library.h"
#include "binding/weights.h"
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

static PyObject *py_set_batch_invariant(PyObject *module, PyObject *is_enabled) {
    set_batch_invariant(is_enabled == Py_True);
    Py_RETURN_NONE;
}

static PyObject *py_is_batch_invariant(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(is_batch_invariant());
}

static PyMethodDef functions[] = {
#define OPERATION(name, kernels) {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, NULL},
#include "ops/ops.def"
#undef OPERATION
    {"ask", py_ask, METH_VARARGS, NULL},
    {"wvsplitk_variants", py_wvsplitk_variants, METH_NOARGS, NULL},
    {"weight_formats", py_weight_formats, METH_NOARGS, NULL},
    {"set_tuning", py_set_tuning, METH_O, NULL},
    {"set_recorder", py_set_recorder, METH_O, NULL},
    {"set_batch_invariant", py_set_batch_invariant, METH_O, NULL},
    {"is_batch_invariant", py_is_batch_invariant, METH_NOARGS, NULL},
    {"target_named", py_target_named, METH_O, NULL},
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
    PyObject *module = init_libraries() ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddIntConstant(module, "MAX_RECORDED_LAUNCHES", MAX_RECORDED_LAUNCHES) < 0)
        Py_CLEAR(module);
    return module;
}
