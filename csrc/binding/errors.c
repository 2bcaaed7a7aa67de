#include "binding/errors.h"

#include <string.h>

// A message may hold a path in any encoding, or text that was cut inside a character.
PyObject *message_of(const Error *error) {
    return PyUnicode_DecodeUTF8(error->text, (Py_ssize_t)strlen(error->text), "replace");
}

PyObject *raise_error(const Error *error) {
    PyObject *const kinds[] = {[TYPE_ERROR] = PyExc_TypeError,
                               [VALUE_ERROR] = PyExc_ValueError,
                               [MEMORY_ERROR] = PyExc_MemoryError,
                               [RUNTIME_ERROR] = PyExc_RuntimeError};
    PyObject *message = message_of(error);
    if (message) PyErr_SetObject(kinds[error->kind], message);
    Py_XDECREF(message);
    return NULL;
}

bool expect_arguments(Py_ssize_t count, Py_ssize_t wanted) {
    if (count != wanted) PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", wanted, count);
    return count == wanted;
}

bool optional_text(PyObject *object, const char *name, const char **text) {
    *text = NULL;
    if (object == Py_None) return true;
    if (!PyUnicode_Check(object)) {
        PyErr_Format(PyExc_TypeError, "%s is %R, but must be a str or None", name, object);
        return false;
    }
    Py_ssize_t length = 0;
    *text = PyUnicode_AsUTF8AndSize(object, &length);
    if (*text && strlen(*text) == (size_t)length) return true;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "%s is %R, but must be a plain name", name, object);
    return false;
}
