#include "binding/finish.h"

bool parse_activation_options(PyObject *options, FinishCall *call) {
    int kind = 0, is_gated = 0, is_interleaved = 0;
    Activation *activation = &call->activation;
    if (!PyArg_Parse(options, "(ippfff)", &kind, &is_gated, &is_interleaved, &activation->alpha,
                     &activation->beta, &activation->limit))
        return false;
    activation->kind = kind >= SILU && kind <= RELU ? (ActivationKind)kind : SILU;
    call->is_gated = is_gated;
    call->is_interleaved = is_interleaved;
    return true;
}

bool borrow_finish(Operands *operands, PyObject *const *args, FinishCall *call) {
    *call = (FinishCall){0};
    return (args[0] == Py_None || parse_activation_options(args[0], call)) &&
           borrow(operands, args[1], "residual", OPTIONAL_INPUT, &call->residual);
}
