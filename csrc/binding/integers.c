#include "binding/integers.h"

#include "core/text.h"

#include <float.h>
#include <math.h>

bool refuse(Argument argument, PyObject *kind) {
    PyErr_Clear();
    PyErr_Format(kind, "%s is %.200R, but must be %s", argument.name, argument.object, argument.wanted);
    return false;
}

static bool is_sequence(PyObject *object) { return PyTuple_Check(object) || PyList_Check(object); }

bool parse_int(Argument argument, PyObject *part, int64_t *value) {
    if (PyBool_Check(part)) return refuse(argument, PyExc_TypeError);
    *value = PyLong_AsLongLong(part);
    if (*value != -1 || !PyErr_Occurred()) return true;
    if (PyErr_ExceptionMatches(PyExc_OverflowError)) {
        argument.wanted = "less than 2^31, and not negative";
        return refuse(argument, PyExc_ValueError);
    }
    return PyErr_ExceptionMatches(PyExc_TypeError) && refuse(argument, PyExc_TypeError);
}

bool parse_float(const char *name, PyObject *object, double *value) {
    const Argument argument = {name, "an int or a float that float32 holds", object};
    // A tensor would be read here, with a wait for its device and with no gradient.
    if (PyBool_Check(object) || PyObject_HasAttrString(object, "__dlpack__"))
        return refuse(argument, PyExc_TypeError);
    *value = PyFloat_AsDouble(object);
    if (*value == -1 && PyErr_Occurred())
        return refuse(argument,
                      PyErr_ExceptionMatches(PyExc_OverflowError) ? PyExc_ValueError : PyExc_TypeError);
    return !isfinite(*value) || fabs(*value) <= FLT_MAX || refuse(argument, PyExc_ValueError);
}

// Fills `count` values of `width` numbers each, from one thing for all or from a sequence of one or `count`.
typedef bool Parser(Argument argument, PyObject *part, int64_t *values);

static bool parse_each(Argument argument, PyObject *part, Parser *parse, int width, int count,
                       int64_t *values) {
    const Py_ssize_t length = is_sequence(part) ? PySequence_Size(part) : 1;
    if (length != 1 && length != count) return refuse(argument, PyExc_ValueError);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = is_sequence(part) ? PySequence_GetItem(part, i % length) : Py_NewRef(part);
        const bool parsed = item && parse(argument, item, values + i * width);
        Py_XDECREF(item);
        if (!parsed) return false;
    }
    return true;
}

bool parse_ints(Argument argument, int count, int64_t *values) {
    return parse_each(argument, argument.object, parse_int, 1, count, values);
}

bool parse_pair(Argument argument, PyObject *part, int64_t *values) {
    return parse_each(argument, part, parse_int, 1, 2, values);
}

bool parse_pairs(Argument argument, int count, int64_t *values) {
    return parse_each(argument, argument.object, parse_pair, 2, count, values);
}

bool parse_splits(PyObject *object, int most, int *splits) {
    Text wanted = {""};
    int64_t count = 0;
    *splits = 0;
    if (object == Py_None) return true;
    append(&wanted, "None, or an int from 1 to %d", most);
    const Argument argument = {"split_k", wanted.chars, object};
    if (!parse_int(argument, object, &count)) return false;
    *splits = (int)count;
    return (count >= 1 && count <= most) || refuse(argument, PyExc_ValueError);
}
