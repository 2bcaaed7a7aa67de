#include "binding/library.h"

AdapterMethods adapter_methods;

// From a type to (adapter, address of its exchange table). Emptied when full, so that a program that makes
// types as it goes does not have them kept alive here.
static PyObject *known_types;
enum { MAX_KNOWN_TYPES = 64 };

bool init_libraries(void) {
    AdapterMethods *methods = &adapter_methods;
    known_types = PyDict_New();
    methods->readable = PyUnicode_InternFromString("readable");
    methods->writable = PyUnicode_InternFromString("writable");
    methods->export = PyUnicode_InternFromString("export");
    methods->empty = PyUnicode_InternFromString("empty");
    methods->scratch = PyUnicode_InternFromString("scratch");
    methods->stream = PyUnicode_InternFromString("stream");
    methods->note_written = PyUnicode_InternFromString("note_written");
    methods->diagnose = PyUnicode_InternFromString("diagnose");
    methods->describe_meta = PyUnicode_InternFromString("describe_meta");
    return !PyErr_Occurred();
}

static const DLPackExchangeAPI *exchange_of(PyObject *type) {
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const DLPackExchangeAPIHeader *header =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule); // the table itself lives as long as the process
    PyErr_Clear();
    while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
    return (const DLPackExchangeAPI *)header;
}

// Returns a reference that known_types owns.
static PyObject *learn_type(PyObject *type, const char *name) {
    PyObject *module = PyImport_ImportModule("amdkern._api.libraries");
    PyObject *adapter = module ? PyObject_CallMethod(module, "library_of", "Os", type, name) : NULL;
    Py_XDECREF(module);
    PyObject *entry =
        adapter ? Py_BuildValue("NN", adapter, PyLong_FromVoidPtr((void *)exchange_of(type))) : NULL;
    if (!entry) return NULL;
    if (PyDict_Size(known_types) >= MAX_KNOWN_TYPES) PyDict_Clear(known_types);
    const int failed = PyDict_SetItem(known_types, type, entry);
    Py_DECREF(entry);
    return failed ? NULL : entry;
}

bool library_of(PyObject *object, const char *name, Library *library) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    PyObject *entry = PyDict_GetItem(known_types, type);
    if (!entry) entry = learn_type(type, name);
    if (!entry) return false;
    library->adapter = Py_NewRef(PyTuple_GetItem(entry, 0));
    library->exchange = PyLong_AsVoidPtr(PyTuple_GetItem(entry, 1));
    return true;
}

static DLDevice dlpack_device(Place place) {
    static const DLDeviceType types[] = {[CPU] = kDLCPU, [HIP] = kDLROCM, [CUDA] = kDLCUDA};
    return (DLDevice){types[place.platform], place.index};
}

PyObject *library_stream(const Library *library, PyObject *tensor, Place place) {
    PyObject *known = PyObject_CallMethodObjArgs(library->adapter, adapter_methods.stream, tensor, NULL);
    if (known != Py_None) return known;
    Py_DECREF(known);
    const DLDevice device = dlpack_device(place);
    void *stream = NULL;
    if (library->exchange &&
        library->exchange->current_work_stream(device.device_type, device.device_id, &stream))
        return NULL;
    return PyLong_FromVoidPtr(stream);
}

static void note_allocation_failure(void *error, const char *kind, const char *message) {
    set_error(error, MEMORY_ERROR, "allocating a tensor failed: %s: %s", kind, message);
}

static PyObject *empty_by_exchange(const DLPackExchangeAPI *exchange, const Tensor *wanted) {
    DLTensor prototype = {.device = dlpack_device(wanted->place),
                          .ndim = wanted->rank,
                          .dtype = wanted->dtype,
                          .shape = (int64_t *)wanted->shape};
    DLManagedTensorVersioned *managed = NULL;
    Error error = {MEMORY_ERROR, "allocating a tensor failed"};
    if (exchange->managed_tensor_allocator(&prototype, &managed, &error, note_allocation_failure))
        return raise_error(&error);
    void *object = NULL;
    return exchange->managed_tensor_to_py_object_no_sync(managed, &object) ? NULL : object;
}

static PyObject *tuple_of(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

// None for a row-major tensor.
static PyObject *innermost_axis(const Tensor *tensor) {
    if (is_row_major(tensor)) Py_RETURN_NONE;
    int axis = 0;
    while (axis < tensor->rank - 1 && tensor->strides[axis] != 1) axis++;
    return PyLong_FromLong(axis);
}

PyObject *library_empty(const Library *library, PyObject *like, const Tensor *wanted) {
    ElementType type = BF16;
    const bool is_plain = element_type_of(wanted->dtype, &type); // whose name takes no formatting
    PyObject *shape = tuple_of(wanted->shape, wanted->rank),
             *dtype =
                 shape ? PyUnicode_FromString(is_plain ? element_name(type) : dtype_text(wanted->dtype).chars)
                       : NULL;
    PyObject *innermost = dtype ? innermost_axis(wanted) : NULL;
    PyObject *known = innermost ? PyObject_CallMethodObjArgs(library->adapter, adapter_methods.empty, like,
                                                             shape, dtype, innermost, NULL)
                                : NULL;
    Py_XDECREF(innermost);
    Py_XDECREF(shape);
    Py_XDECREF(dtype);
    if (known != Py_None) return known;
    Py_DECREF(known);
    if (library->exchange) return empty_by_exchange(library->exchange, wanted);
    return PyErr_Format(PyExc_TypeError,
                        "amdkern cannot allocate a result of %R: call the operation with out=, if it has one",
                        Py_TYPE(like));
}

// An allocator orders its memory on the library's current stream, and on no other.
static bool is_current_stream(const Library *library, PyObject *like, Place place, PyObject *stream) {
    if (!stream || place.platform == CPU) return true;
    PyObject *current = library_stream(library, like, place);
    const bool same = current && PyObject_RichCompareBool(current, stream, Py_EQ) == 1;
    Py_XDECREF(current);
    return same;
}

PyObject *library_scratch(const Library *library, PyObject *like, const Tensor *wanted, PyObject *stream) {
    PyObject *bytes = PyLong_FromLongLong(wanted->shape[0]);
    PyObject *known = bytes ? PyObject_CallMethodObjArgs(library->adapter, adapter_methods.scratch, like,
                                                         bytes, stream ? stream : Py_None, NULL)
                            : NULL;
    Py_XDECREF(bytes);
    if (known != Py_None) return known;
    Py_DECREF(known);
    if (library->exchange && is_current_stream(library, like, wanted->place, stream))
        return empty_by_exchange(library->exchange, wanted);
    if (PyErr_Occurred()) return NULL;
    return PyErr_Format(PyExc_TypeError,
                        "amdkern cannot allocate scratch memory of %R on this stream: call the operation "
                        "with a workspace= of %lld bytes",
                        Py_TYPE(like), (long long)wanted->shape[0]);
}
