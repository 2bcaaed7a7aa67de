#include "binding/call.h"

#include "binding/meta.h"
#include "ops/workspace.h"

enum { OUT, WORKSPACE, STREAM, VARIANT, OPTION_COUNT };

static PyObject *tuning; // an amdkern._api.tuning.Tuning, or null

PyObject *py_set_tuning(PyObject *module, PyObject *object) {
    PyObject *old = tuning;
    tuning = object == Py_None ? NULL : Py_NewRef(object);
    Py_XDECREF(old);
    Py_RETURN_NONE;
}

static PyObject *recorder; // a function of an operation's name and arguments, or null

PyObject *py_set_recorder(PyObject *module, PyObject *object) {
    PyObject *old = recorder;
    recorder = object == Py_None ? NULL : Py_NewRef(object);
    Py_XDECREF(old);
    Py_RETURN_NONE;
}

// False if Python raised. A saved variant that cannot take the call leaves it to the plan.
static bool try_tuning(const Operation *operation, Call *call, bool *is_planned) {
    const Text key = operation->key(call);
    PyObject *saved =
        PyObject_CallMethod(tuning, "variant_for", "ss", call->queue.device.target->name, key.chars);
    const char *variant = NULL;
    bool is_fine = saved && optional_text(saved, "variant", &variant);
    Error error;
    *is_planned = is_fine && variant && operation->plan(call, variant, &error);
    if (is_fine && variant && !*is_planned)
        is_fine = PyErr_WarnFormat(PyExc_RuntimeWarning, 2, "AMDKERN_TUNING is not followed for %s: %s",
                                   key.chars, error.text) == 0;
    Py_XDECREF(saved);
    return is_fine;
}

// Everything short of allocating and running.
static bool prepare(const Operation *operation, Call *call, PyObject *const *args) {
    PyObject *const *options = args + operation->own_arguments;
    Operands *operands = &call->operands;
    const char *variant = NULL;
    if (!operation->borrow(call, args, options[STREAM]) ||
        !borrow(operands, options[OUT], "out", OPTIONAL_OUTPUT, &call->out) ||
        !borrow(operands, options[WORKSPACE], "workspace", OPTIONAL_OUTPUT, &call->workspace) ||
        !optional_text(options[VARIANT], "variant", &variant) || !open_queue_for(operands, &call->queue))
        return false;
    Error error;
    if (!operation->check(call, call->queue.device.target->platform, &error)) return failed_with(&error);
    operation->fold(call, call->out ? call->out : &call->result);
    bool is_planned = false;
    // A tuning file chooses by the number of rows.
    if (tuning && !variant && !call->queue.device.is_batch_invariant &&
        !try_tuning(operation, call, &is_planned))
        return false;
    return is_planned || operation->plan(call, variant, &error) || failed_with(&error);
}

static bool provide_scratch(Call *call, int64_t bytes) {
    const bool is_callers = call->workspace != NULL;
    if (!is_callers && !borrow_scratch(&call->operands, workspace_size_for(bytes), &call->workspace))
        return false;
    const Tensor *others[MAX_OPERANDS];
    int count = 0;
    for (int i = 0; is_callers && i < call->operands.count; i++)
        if (&call->operands.all[i].tensor != call->workspace) others[count++] = &call->operands.all[i].tensor;
    Error error;
    if (!open_workspace(call->workspace, bytes, others, count, &call->scratch, &error))
        return failed_with(&error);
    return !is_callers || note_written(call->workspace);
}

static bool provide_result(const Operation *operation, Call *call) {
    if (!borrow_new(&call->operands, &call->result, &call->out)) return false;
    operation->fold(call, call->out); // now that it has memory
    return true;
}

static PyObject *launch(const Operation *operation, Call *call) {
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = operation->run(call, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(call->out) : raise_error(&error);
}

static PyObject *run(const Operation *operation, Call *call) {
    call->scratch = NULL;
    if (call->workspace_bytes && !provide_scratch(call, call->workspace_bytes)) return NULL;
    if (!(call->out ? note_written(call->out) : provide_result(operation, call))) return NULL;
    return launch(operation, call);
}

static PyObject *answer(const Operation *operation, Call *call) {
    Question *question = call->operands.question;
    question->plan = operation->describe(call);
    question->key = operation->key(call);
    question->workspace_bytes = workspace_size_for(call->workspace_bytes);
    if (!needs_run(&call->operands, &call->queue)) Py_RETURN_NONE;
    call->scratch = call->workspace_bytes ? imagined_memory(MAX_OPERANDS) : NULL;
    return call->out || provide_result(operation, call) ? launch(operation, call) : NULL;
}

static PyObject *list_of(PyObject *const *args, Py_ssize_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) PyList_SetItem(list, i, Py_NewRef(args[i]));
    return list;
}

// False if Python raised.
static bool tell_recorder(const Operation *operation, const Call *call, PyObject *const *args,
                          Py_ssize_t count) {
    if (!recorder || call->operands.question || call->operands.is_watched) return true;
    PyObject *list = list_of(args, count), *function = Py_NewRef(recorder);
    PyObject *result = list ? PyObject_CallFunction(function, "sO", operation->name, list) : NULL;
    Py_XDECREF(result);
    Py_DECREF(function);
    Py_XDECREF(list);
    return result != NULL;
}

// Python puts the call into autograd's graph, and makes it again with tensors that are not watched.
static PyObject *run_with_autograd(const Operation *operation, PyObject *const *args, Py_ssize_t count) {
    PyObject *module = PyImport_ImportModule("amdkern._torch.autograd"),
             *list = module ? list_of(args, count) : NULL;
    PyObject *result = list ? PyObject_CallMethod(module, "record", "sO", operation->name, list) : NULL;
    Py_XDECREF(list);
    Py_XDECREF(module);
    return result;
}

PyObject *run_operation(const Operation *operation, Call *state, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, operation->own_arguments + OPTION_COUNT)) return NULL;
    PyObject *result = NULL;
    if (prepare(operation, state, args) && tell_recorder(operation, state, args, count))
        result = state->operands.question     ? answer(operation, state)
                 : state->operands.is_watched ? run_with_autograd(operation, args, count)
                                              : run(operation, state);
    release_operands(&state->operands);
    return result;
}
