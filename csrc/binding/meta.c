#include "binding/meta.h"

static bool parse_description(PyObject *description, MetaTensor *meta) {
    DLDataType dtype = {0};
    PyObject *shape = NULL, *strides = NULL;
    unsigned long long storage = 0, offset = 0;
    if (!PyArg_ParseTuple(description, "KK(bbH)O!O!", &storage, &offset, &dtype.code, &dtype.bits,
                          &dtype.lanes, &PyTuple_Type, &shape, &PyTuple_Type, &strides))
        return false;
    const int rank = (int)PyTuple_Size(shape); // tensor_from_dlpack() refuses one past MAX_RANK
    for (int axis = 0; axis < rank && axis < MAX_RANK; axis++) {
        meta->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        meta->strides[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
    }
    meta->storage = (const void *)(uintptr_t)storage;
    meta->source = (DLTensor){NULL, {kDLCPU, 0}, rank, dtype, meta->shape, meta->strides, offset};
    return !PyErr_Occurred();
}

bool describe_meta(const Library *library, PyObject *object, MetaTensor *meta) {
    meta->storage = NULL;
    PyObject *description =
        PyObject_CallMethodObjArgs(library->adapter, adapter_methods.describe_meta, object, NULL);
    const bool is_fine = description && (description == Py_None || parse_description(description, meta));
    Py_XDECREF(description);
    return is_fine;
}
