#include "binding/operands.h"

#include "binding/meta.h"
#include "core/overlap.h"

// A Tensor is its Borrowed's first member.
static const Borrowed *operand_of(const Tensor *tensor) { return (const Borrowed *)tensor; }

// Libraries refuse an export with all kinds of exception, and none names the argument. Returns false.
static bool explain_failed_export(const Library *library, PyObject *object, const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError)) return false;
    PyObject *kind = NULL, *cause = NULL, *traceback = NULL;
    PyErr_Fetch(&kind, &cause, &traceback);
    PyErr_NormalizeException(&kind, &cause, &traceback);
    PyObject *clearer = PyObject_CallMethodObjArgs(library->adapter, adapter_methods.diagnose, object, NULL);
    if (clearer) {
        PyObject *reason = clearer == Py_None ? cause : clearer;
        PyObject *raised =
            PyErr_GivenExceptionMatches(reason, PyExc_ValueError) ? PyExc_ValueError : PyExc_TypeError;
        PyErr_Format(raised, "%s cannot be used through DLPack: %S", name, reason);
    }
    Py_XDECREF(clearer);
    Py_XDECREF(kind);
    Py_XDECREF(cause);
    Py_XDECREF(traceback);
    return false;
}

// Renaming a capsule takes over the duty to call its deleter.
static bool take_capsule(Borrowed *operand, PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        operand->versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        return PyCapsule_SetName(capsule, "used_dltensor_versioned") == 0;
    }
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        operand->legacy = PyCapsule_GetPointer(capsule, "dltensor");
        return PyCapsule_SetName(capsule, "used_dltensor") == 0;
    }
    PyErr_Format(PyExc_TypeError, "__dlpack__ returned %R, which is no fresh DLPack capsule", capsule);
    return false;
}

// The adapter gives a capsule, or else one of bytes and the DLPack type that they really have.
static bool export_managed(Borrowed *operand, PyObject *stream, DLDataType *real_type) {
    const DLPackExchangeAPI *exchange = operand->library.exchange;
    if (exchange)
        return exchange->managed_tensor_from_py_object_no_sync(operand->object, &operand->versioned) == 0;
    PyObject *answer = PyObject_CallMethodObjArgs(operand->library.adapter, adapter_methods.export,
                                                  operand->object, stream ? stream : Py_None, NULL);
    PyObject *capsule = answer;
    const bool taken =
        answer &&
        (!PyTuple_Check(answer) || PyArg_ParseTuple(answer, "O(bbH)", &capsule, &real_type->code,
                                                    &real_type->bits, &real_type->lanes)) &&
        take_capsule(operand, capsule);
    Py_XDECREF(answer);
    return taken;
}

// `source` points into the producer's memory, and is valid until Python code runs again.
static bool export_tensor(Borrowed *operand, Role role, PyObject *stream, DLTensor *source) {
    const DLPackExchangeAPI *exchange = operand->library.exchange;
    // The cheapest export has no flags, so it cannot say whether a tensor is writable.
    if (role != OPTIONAL_OUTPUT && exchange && exchange->dltensor_from_py_object_no_sync)
        return exchange->dltensor_from_py_object_no_sync(operand->object, source) == 0;
    DLDataType real_type = {0};
    if (!export_managed(operand, stream, &real_type)) return false;
    if (operand->versioned && operand->versioned->version.major != DLPACK_MAJOR_VERSION) {
        PyErr_Format(PyExc_TypeError, "it has DLPack version %u, not %d", operand->versioned->version.major,
                     DLPACK_MAJOR_VERSION);
        return false;
    }
    *source = operand->versioned ? operand->versioned->dl_tensor : operand->legacy->dl_tensor;
    if (real_type.bits) source->dtype = real_type;
    return true;
}

// Sets the object to export, and the bytes of memory from its first element on.
static bool admit(Operands *operands, Borrowed *operand, PyObject *object, Role role, int64_t *room) {
    PyObject *method = role == OPTIONAL_OUTPUT ? adapter_methods.writable : adapter_methods.readable;
    PyObject *answer = PyObject_CallMethodObjArgs(operand->library.adapter, method, object, NULL);
    if (!answer) return false;
    PyObject *bytes = PyTuple_GetItem(answer, 1);
    operand->object = Py_NewRef(PyTuple_GetItem(answer, 0));
    if (bytes != Py_None) *room = PyLong_AsLongLong(bytes);
    operands->is_watched |= PyTuple_GetItem(answer, 2) == Py_True;
    Py_DECREF(answer);
    return true;
}

// Views of one storage get one address, so that they overlap as they would on a device.
static bool imagine_meta(const Operands *operands, Borrowed *operand, const char *name, MetaTensor *meta) {
    if (!describe_meta(&operand->library, operand->object, meta)) return false;
    if (!meta->storage) return true;
    if (!operands->question->target) {
        PyErr_Format(PyExc_ValueError, "%s is on the meta device, so target= must name a card to plan for",
                     name);
        return false;
    }
    operand->meta_storage = meta->storage;
    int slot = 0;
    while (operands->all[slot].meta_storage != meta->storage) slot++;
    meta->source.data = imagined_memory(slot);
    return true;
}

// Fills the operand's tensor.
static bool take_tensor(Operands *operands, Borrowed *operand, PyObject *object, const char *name, Role role,
                        int64_t *room) {
    if (role != NEW_RESULT && !admit(operands, operand, object, role, room))
        return explain_failed_export(&operand->library, object, name);
    MetaTensor meta;
    if (operands->question && !imagine_meta(operands, operand, name, &meta)) return false;
    DLTensor exported;
    if (!operand->meta_storage && !export_tensor(operand, role, operands->stream_object, &exported))
        return explain_failed_export(&operand->library, object, name);
    Error error;
    return tensor_from_dlpack(&operand->tensor, name, operand->meta_storage ? &meta.source : &exported,
                              &error) ||
           failed_with(&error);
}

bool borrow(Operands *operands, PyObject *object, const char *name, Role role, const Tensor **tensor) {
    *tensor = NULL;
    if (object == Py_None && (role == OPTIONAL_INPUT || role == OPTIONAL_OUTPUT)) return true;
    Borrowed *operand = &operands->all[operands->count];
    if (!library_of(object, name, &operand->library)) return false;
    // The exchange table orders nothing, so another library's tensor must be told the call's stream instead.
    if (operands->stream_object && operand->library.exchange != operands->all[0].library.exchange)
        operand->library.exchange = NULL;
    operands->count++;
    operand->versioned = NULL;
    operand->legacy = NULL;
    operand->meta_storage = NULL;
    operand->object = role == NEW_RESULT ? Py_NewRef(object) : NULL;

    int64_t room = INT64_MAX;
    if (!take_tensor(operands, operand, object, name, role, &room)) return false;
    if (room != INT64_MAX && !fits_in(&operand->tensor, room)) {
        PyErr_Format(PyExc_ValueError, "%s has shape %s, which reaches past the end of its storage", name,
                     shape_text(&operand->tensor).chars);
        return false;
    }
    if (operand->versioned &&
        operand->versioned->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED))
        operand->tensor.writable = false;
    *tensor = &operand->tensor;
    return true;
}

static bool set_stream(Operands *operands, PyObject *handle) {
    if (!PyLong_Check(handle) || PyBool_Check(handle)) {
        PyErr_Format(PyExc_TypeError,
                     "stream is %R, but must be an integer handle, such as a torch stream's cuda_stream",
                     handle);
        return false;
    }
    const size_t address = PyLong_AsSize_t(handle);
    if (PyErr_Occurred()) {
        PyErr_Clear();
        PyErr_Format(PyExc_ValueError,
                     "stream is %R, but a handle is an address: not negative, and within 64 bits", handle);
        return false;
    }
    operands->stream = (void *)address;
    operands->stream_object = Py_NewRef(handle);
    return true;
}

bool borrow_first(Operands *operands, PyObject *object, const char *name, PyObject *stream,
                  const Tensor **tensor) {
    operands->count = 0;
    operands->is_watched = false;
    operands->stream_object = NULL;
    operands->stream = NULL;
    operands->question = stream == Py_None ? NULL : question_in(stream);
    if (operands->question) stream = operands->question->stream;
    if (stream != Py_None && !set_stream(operands, stream)) return false;
    if (!borrow(operands, object, name, INPUT, tensor)) return false;
    if (stream != Py_None || (*tensor)->place.platform == CPU) return true;
    PyObject *current = library_stream(&operands->all[0].library, object, (*tensor)->place);
    const bool set = current && set_stream(operands, current);
    Py_XDECREF(current);
    return set;
}

// A meta tensor suits any device, and a check may read what is on the CPU. So a call with one counts as on a
// GPU.
static void place_meta_tensors(Operands *operands) {
    bool has_meta = false;
    for (int i = 0; i < operands->count; i++) has_meta |= operands->all[i].meta_storage != NULL;
    for (int i = 0; has_meta && i < operands->count; i++) operands->all[i].tensor.place = (Place){HIP, 0};
}

bool open_queue_for(Operands *operands, Queue *queue) {
    Question *question = operands->question;
    Error error;
    if (!(question && question->target
              ? imagine_queue(question->target, queue, &error)
              : open_queue(operands->all[0].tensor.place, operands->stream, queue, &error)))
        return failed_with(&error);
    if (!question) return true;
    queue->recording = &question->recording;
    place_meta_tensors(operands);
    return true;
}

// Its object is a meta tensor if the first argument is one, and otherwise None.
static bool imagine_result(Operands *operands, const Tensor *wanted, const Tensor **tensor) {
    const Borrowed *first = &operands->all[0];
    PyObject *object =
        first->meta_storage ? library_empty(&first->library, first->object, wanted) : Py_NewRef(Py_None);
    if (!object) return false;
    Borrowed *result = &operands->all[operands->count];
    *result =
        (Borrowed){.tensor = *wanted, .library = {Py_NewRef(first->library.adapter), NULL}, .object = object};
    result->tensor.data = imagined_memory(operands->count++);
    *tensor = &result->tensor;
    return true;
}

// Takes over `object`, which may be null.
static bool borrow_allocated(Operands *operands, PyObject *object, const Tensor *wanted,
                             const Tensor **tensor) {
    const bool borrowed = object && borrow(operands, object, wanted->name, NEW_RESULT, tensor);
    Py_XDECREF(object);
    if (!borrowed) return false;
    // The allocator is someone else's code, and a kernel is about to write through its answer.
    Error error;
    return (check_matches(*tensor, wanted, &error) && check_writable(*tensor, NULL, 0, &error)) ||
           failed_with(&error);
}

bool borrow_new(Operands *operands, const Tensor *wanted, const Tensor **tensor) {
    if (operands->question) return imagine_result(operands, wanted, tensor);
    const Borrowed *first = &operands->all[0];
    return borrow_allocated(operands, library_empty(&first->library, first->object, wanted), wanted, tensor);
}

bool borrow_new_in_pieces(Operands *operands, const Tensor *wanted, const Tensor **tensor) {
    if (!borrow_new(operands, wanted, tensor)) return false;
    if (is_empty(*tensor) || (is_row_major(*tensor) && (uintptr_t)(*tensor)->data % PIECE_BYTES == 0))
        return true;
    PyErr_SetString(PyExc_ValueError,
                    "the library allocated a result that is not contiguous and 16-byte aligned");
    return false;
}

bool borrow_scratch(Operands *operands, int64_t bytes, const Tensor **tensor) {
    const Borrowed *first = &operands->all[0];
    const Tensor wanted = {.name = "the workspace",
                           .dtype = {kDLUInt, 8, 1},
                           .place = first->tensor.place,
                           .rank = 1,
                           .shape = {bytes}};
    return borrow_allocated(operands,
                            library_scratch(&first->library, first->object, &wanted, operands->stream_object),
                            &wanted, tensor);
}

PyObject *object_of(const Tensor *tensor) { return Py_NewRef(operand_of(tensor)->object); }

bool note_written(const Tensor *tensor) {
    const Borrowed *operand = operand_of(tensor);
    PyObject *none = PyObject_CallMethodObjArgs(operand->library.adapter, adapter_methods.note_written,
                                                operand->object, NULL);
    Py_XDECREF(none);
    return none != NULL;
}

void release_operands(Operands *operands) {
    // A deleter may run Python code, which must not meet a pending exception.
    PyObject *kind = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&kind, &value, &traceback);
    for (Borrowed *operand = operands->all; operand < operands->all + operands->count; operand++) {
        if (operand->versioned && operand->versioned->deleter)
            operand->versioned->deleter(operand->versioned);
        if (operand->legacy && operand->legacy->deleter) operand->legacy->deleter(operand->legacy);
        Py_XDECREF(operand->object);
        Py_DECREF(operand->library.adapter);
    }
    Py_XDECREF(operands->stream_object);
    PyErr_Restore(kind, value, traceback);
}
