#include "binding/images.h"

#include <string.h>

bool parse_axes(const char *name, PyObject *object, const ConvCall *call, int64_t *values) {
    static const char *const wanted[] = {"an int, or one in a sequence",
                                         "an int, or two: for the height and the width",
                                         "an int, or three: for the depth, the height and the width"};
    return parse_ints((Argument){name, wanted[call->rank - 1], object}, call->rank, values);
}

static ImageLayout layout_named(PyObject *is_last) {
    return is_last == Py_None ? EITHER : is_last == Py_True ? CHANNELS_LAST : CHANNELS_FIRST;
}

// torch tells a layout by the strides of axes of size 1 too, which DLPack does not keep.
bool choose_layout(PyObject *is_last, const Operands *operands, ConvCall *call) {
    call->layout = layout_named(is_last);
    if (call->layout != EITHER || call->input->rank <= call->rank ||
        layout_of(call->input, call->rank) != EITHER)
        return true;
    const Borrowed *input = &operands->all[0], *weight = &operands->all[1];
    PyObject *answer = PyObject_CallMethod(input->library.adapter, "gives_channels_last", "OOi",
                                           input->object, weight->object, call->rank);
    if (answer) call->layout = layout_named(answer);
    Py_XDECREF(answer);
    return answer != NULL;
}

bool parse_shape(const char *name, PyObject *object, int least, int *rank, int64_t *shape) {
    const Argument argument = {
        name, least == 2 ? "a tuple or list of 2 to 5 ints" : "a tuple or list of 3 to 5 ints", object};
    if (!PyTuple_Check(object) && !PyList_Check(object)) return refuse(argument, PyExc_TypeError);
    if (PySequence_Size(object) < least || PySequence_Size(object) > CONV_AXES + 2)
        return refuse(argument, PyExc_ValueError);
    *rank = (int)PySequence_Size(object);
    return parse_ints(argument, *rank, shape);
}

static const char *const paddings[] = {
    "an int, ((left, right),), 'same' or 'valid'",
    "an int, two ints, ((top, bottom), (left, right)), 'same' or 'valid'",
    "an int, three ints, ((front, back), (top, bottom), (left, right)), 'same' or 'valid'"};

bool parse_padding(PyObject *object, ConvCall *call) {
    const Argument argument = {"padding", paddings[call->rank - 1], object};
    int64_t sides[2 * CONV_AXES] = {0};
    const bool is_text = PyUnicode_Check(object);
    call->pads_to_same_size = is_text && PyUnicode_CompareWithASCIIString(object, "same") == 0;
    if (is_text && !call->pads_to_same_size && PyUnicode_CompareWithASCIIString(object, "valid") != 0)
        return refuse(argument, PyExc_ValueError);
    if (!is_text && !parse_pairs(argument, call->rank, sides)) return false;
    memcpy(call->padding, sides, sizeof sides);
    return true;
}
