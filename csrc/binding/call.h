// The one way that a call goes: borrow, check, plan, and then run or answer a question.
#pragma once

#include "binding/binding.h"
#include "binding/operands.h"
#include "ops/queue.h"

// The start of every operation's state.
typedef struct {
    Operands operands;
    const Tensor *out, *workspace; // null if left out
    Queue queue;
    Tensor result;           // for the check to describe
    int64_t workspace_bytes; // for the plan to set
    char *scratch;
} Call;

// Each function's `state` is the operation's own struct.
typedef struct {
    const char *name;  // in the module
    int own_arguments; // after which come out, workspace, stream and variant
    bool (*borrow)(void *state, PyObject *const *args, PyObject *stream);
    bool (*check)(void *state, Platform platform, Error *error);
    void (*fold)(void *state, const Tensor *out);
    Text (*key)(const void *state); // what a tuning file knows the problem by
    bool (*plan)(void *state, const char *variant, Error *error);
    Text (*describe)(const void *state);
    bool (*run)(const void *state, Error *error); // without the GIL
} Operation;

PyObject *run_operation(const Operation *operation, Call *state, PyObject *const *args, Py_ssize_t count);
