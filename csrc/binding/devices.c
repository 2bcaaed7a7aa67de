// What was built, what is there to run it, and whether it runs rightly.
#include "binding/binding.h"

#include <string.h>

#include "cpu/cpu.h"
#include "ops/queue.h"
#include "selftest/selftest.h"

// A converter for PyArg_ParseTuple.
static int parse_platform(PyObject *object, void *platform) {
    const char *name = PyUnicode_AsUTF8AndSize(object, NULL);
    if (!name) return false;
    if (strcmp(name, "hip") != 0 && strcmp(name, "cuda") != 0) {
        PyErr_Format(PyExc_ValueError, "platform is %R, but must be 'hip' or 'cuda'", object);
        return false;
    }
    *(Platform *)platform = strcmp(name, "hip") == 0 ? HIP : CUDA;
    return true;
}

// Takes over `value`, which may be null, and drops the dict on failure.
static void put(PyObject **dict, const char *key, PyObject *value) {
    if (!value || PyDict_SetItemString(*dict, key, value) < 0) Py_CLEAR(*dict);
    Py_XDECREF(value);
}

PyObject *py_target_named(PyObject *module, PyObject *target) {
    const char *name = NULL;
    if (!optional_text(target, "target", &name)) return NULL;
    if (!name) Py_RETURN_NONE;
    Error error;
    Queue queue;
    if (!imagine_queue(name, &queue, &error)) return raise_error(&error);
    return PyUnicode_FromString(queue.device.target->name);
}

PyObject *py_built_targets(PyObject *module, PyObject *unused) {
    PyObject *compilers = PyDict_New();
    for (const BuiltTarget *built = built_targets; compilers && built->target; built++)
        put(&compilers, built->target, PyUnicode_FromString(built->compiler));
    return compilers;
}

PyObject *py_set_pip_hip_library(PyObject *module, PyObject *path) {
    const char *bytes = PyBytes_AsString(path);
    if (!bytes) return NULL;
    set_pip_hip_library(bytes);
    Py_RETURN_NONE;
}

PyObject *py_runtime(PyObject *module, PyObject *args) {
    Platform platform = HIP;
    if (!PyArg_ParseTuple(args, "O&", parse_platform, &platform)) return NULL;
    Error error;
    const RuntimeInfo *info = open_runtime_of(platform, &error);
    if (!info) return raise_error(&error);
    return Py_BuildValue("Nsi", PyUnicode_DecodeFSDefault(info->path), info->version, info->device_count);
}

PyObject *py_gpu(PyObject *module, PyObject *args) {
    Place place = {HIP, 0};
    if (!PyArg_ParseTuple(args, "O&i", parse_platform, &place.platform, &place.index)) return NULL;
    Error error;
    ChipInfo chip = {0};
    if (!describe_gpu(place, &chip, &error)) return raise_error(&error);
    const Gpu *gpu = open_gpu(place, &error);
    return Py_BuildValue("ssizN", chip.name, chip.chip, chip.units,
                         gpu ? gpu_device(gpu)->target->name : NULL,
                         gpu ? Py_NewRef(Py_None) : message_of(&error));
}

PyObject *py_cpu(PyObject *module, PyObject *unused) {
    Error error;
    Queue queue;
    CpuPlan plan;
    if (!imagine_queue(cpu_target.name, &queue, &error) || !plan_cpu(0, &queue.device, NULL, &plan, &error))
        return raise_error(&error);
    return Py_BuildValue("si", plan.kernels->name, queue.device.units);
}

PyObject *py_host_platform(PyObject *module, PyObject *unused) {
    Error error;
    Place serving;
    if (!serving_place((Place){CPU, 0}, &serving, &error)) return raise_error(&error);
    return PyUnicode_FromString(platform_name(serving.platform));
}

PyObject *py_launch_counts(PyObject *module, PyObject *args) {
    Place place = {HIP, 0};
    if (!PyArg_ParseTuple(args, "O&i", parse_platform, &place.platform, &place.index)) return NULL;
    Error error;
    const Gpu *gpu = open_gpu(place, &error);
    if (!gpu) return raise_error(&error);
    const BuiltTarget *built = gpu_kernels(gpu);
    PyObject *counts = PyDict_New();
    for (int i = 0; counts && i < built->count; i++)
        put(&counts, built->objects[i].kernel, PyLong_FromUnsignedLongLong(gpu_launch_count(gpu, i)));
    return counts;
}

PyObject *py_selftest(PyObject *module, PyObject *args) {
    Place place = {HIP, 0};
    const char *kernel = NULL;
    int stress_runs = 0;
    if (!PyArg_ParseTuple(args, "O&is|i", parse_platform, &place.platform, &place.index, &kernel,
                          &stress_runs))
        return NULL;
    Error error;
    Verdict verdict = {0};
    PyThreadState *thread = PyEval_SaveThread();
    const bool ran = selftest_kernel(place, kernel, stress_runs, &verdict, &error);
    PyEval_RestoreThread(thread);
    if (!ran) return raise_error(&error);
    return Py_BuildValue("LLs", (long long)verdict.checked, (long long)verdict.wrong,
                         verdict.first_wrong.chars);
}
