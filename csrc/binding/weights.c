#include "binding/weights.h"

#include "binding/integers.h"

// Python has checked that they are positive, and that their sum is of no absurd size.
static bool parse_parts(PyObject *parts, Description *told) {
    const Argument argument = {"parts", "a tuple of 32 ints at most", parts};
    const Py_ssize_t count = PyTuple_Size(parts);
    if (count > MAX_PARTS) return refuse(argument, PyExc_ValueError);
    for (; told->part_count < count; told->part_count++)
        if (!parse_int(argument, PyTuple_GetItem(parts, told->part_count),
                       &told->part_rows[told->part_count]))
            return false;
    return count >= 0;
}

static bool parse_layout(PyObject *layout, GivenOperand *weight) {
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

bool borrow_scales(Operands *operands, PyObject *const *args, const WeightNames *names, const Tensor *codes,
                   GivenOperand *weight) {
    *weight = (GivenOperand){.codes = codes, .scales_name = names->scale};
    return borrow(operands, args[WEIGHT_SCALE], names->scale, OPTIONAL_INPUT, &weight->scales) &&
           borrow(operands, args[WEIGHT_ZERO], names->zero, OPTIONAL_INPUT, &weight->zeros) &&
           borrow(operands, args[WEIGHT_GLOBAL_SCALE], names->global_scale, OPTIONAL_INPUT,
                  &weight->global_scale) &&
           parse_layout(args[WEIGHT_LAYOUT], weight);
}

bool borrow_weight(Operands *operands, PyObject *const *args, const WeightNames *names,
                   GivenOperand *weight) {
    const Tensor *codes = NULL;
    return borrow(operands, args[WEIGHT_DATA], names->data, INPUT, &codes) &&
           borrow_scales(operands, args, names, codes, weight);
}

PyObject *py_weight_formats(PyObject *module, PyObject *unused) {
    Text names = {""};
    for (const CodecInfo *codec = codecs; codec < codecs + codec_count; codec++)
        append(&names, "%s %s ", codec->name, codec->mx_name);
    PyObject *text = PyUnicode_FromString(names.chars), *list = text ? PyUnicode_Split(text, NULL, -1) : NULL;
    Py_XDECREF(text);
    return list;
}
