// An activation, as Python describes one that it has checked, and a residual.
#pragma once

#include "binding/operands.h"
#include "ops/finish.h"

enum { FINISH_ARGUMENTS = 2 };

// Leaves the residual alone.
bool parse_activation_options(PyObject *options, FinishCall *call);

// From an activation or None, and a residual or None.
bool borrow_finish(Operands *operands, PyObject *const *args, FinishCall *call);
