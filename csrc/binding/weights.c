#include "binding/weights.h"

#include "binding/integers.h"

// Python has checked that they are positive, and that their sum is of no absurd size.
static bool parse_parts(PyObject *parts, Description *told) {
    const Argument argument = {"parts", "a tuple of ints", parts};
    const Py_ssize_t count = PyTuple_Size(parts);
    for (Py_ssize_t i = 0; i < count; i++) {
        int64_t rows = 0;
        if (!parse_int(argument, PyTuple_GetItem(parts, i), &rows)) return false;
        told->part_rows += rows;
        if (i + 1 < count && rows % SCALE_BLOCK && !told->restarts++) told->restart_row = told->part_rows;
    }
    return count >= 0;
}

bool parse_layout(PyObject *layout, GivenOperand *weight) {
    if (layout == Py_None) return true;
    Description *told = &weight->description;
    PyObject *shape = NULL, *block = NULL, *parts = NULL;
    if (!PyArg_ParseTuple(layout, "OzOO", &shape, &told->format, &block, &parts)) return false;
    if (told->format && !codec_named(told->format)) {
        PyErr_Format(PyExc_ValueError, "format is '%.64s', which amdkern does not know", told->format);
        return false;
    }
    weight->is_shuffled = shape != Py_None;
    return (shape == Py_None || parse_pair((Argument){"a preshuffled weight's shape", "two ints", shape},
                                           shape, weight->shuffled_shape)) &&
           (block == Py_None || parse_pair((Argument){"block", "two ints", block}, block, told->block)) &&
           (parts == Py_None || parse_parts(parts, told));
}

bool borrow_weight(Operands *operands, PyObject *const *args, const char *name, const char *scales_name,
                   GivenOperand *weight) {
    *weight = (GivenOperand){.scales_name = scales_name};
    return borrow(operands, args[0], name, INPUT, &weight->codes) &&
           borrow(operands, args[1], scales_name, OPTIONAL_INPUT, &weight->scales) &&
           parse_layout(args[2], weight);
}

PyObject *py_weight_formats(PyObject *module, PyObject *unused) {
    Text names = {""};
    for (const CodecInfo *codec = codecs; codec < codecs + codec_count; codec++)
        append(&names, "%s %s ", codec->name, codec->mx_name);
    PyObject *text = PyUnicode_FromString(names.chars), *list = text ? PyUnicode_Split(text, NULL, -1) : NULL;
    Py_XDECREF(text);
    return list;
}
