#include "binding/weights.h"

#include "binding/integers.h"

bool borrow_weight(Operands *operands, PyObject *const *args, const char *name, const char *scales_name,
                   ScaledOperand *weight) {
    const Argument shape = {"a preshuffled weight's shape", "two ints", args[2]};
    *weight = (ScaledOperand){.scales_name = scales_name, .is_shuffled = shape.object != Py_None};
    return borrow(operands, args[0], name, INPUT, &weight->codes) &&
           borrow(operands, args[1], scales_name, OPTIONAL_INPUT, &weight->scales) &&
           (!weight->is_shuffled || parse_pair(shape, shape.object, weight->shuffled_shape));
}
