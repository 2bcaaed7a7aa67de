#include "binding/images.h"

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
