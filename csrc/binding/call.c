#include "binding/call.h"

#include "ops/workspace.h"

enum { OUT, WORKSPACE, STREAM, VARIANT, TARGET };

static PyObject *tuning; // an amdkern._api.tuning.Tuning, or null

PyObject *py_set_tuning(PyObject *module, PyObject *object) {
    PyObject *old = tuning;
    tuning = object == Py_None ? NULL : Py_NewRef(object);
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

// Everything short of allocating and running. `target` is None for the tensors' own device.
static bool prepare(const Operation *operation, Call *call, PyObject *const *args, PyObject *target) {
    PyObject *const *options = args + operation->own_arguments;
    Operands *operands = &call->operands;
    const char *variant = NULL, *target_name = NULL;
    if (!operation->borrow(call, args, options[STREAM]) ||
        !borrow(operands, options[OUT], "out", OPTIONAL_OUTPUT, &call->out) ||
        !borrow(operands, options[WORKSPACE], "workspace", OPTIONAL_OUTPUT, &call->workspace) ||
        !optional_text(options[VARIANT], "variant", &variant) ||
        !optional_text(target, "target", &target_name))
        return false;
    Error error;
    if (!(target_name ? imagine_queue(target_name, &call->queue, &error)
                      : open_queue(operands->all[0].tensor.place, operands->stream, &call->queue, &error)) ||
        !operation->check(call, call->queue.device.target->platform, &error))
        return failed_with(&error);
    operation->fold(call, call->out ? call->out : &call->result);
    bool is_planned = false;
    if (tuning && !variant && !try_tuning(operation, call, &is_planned)) return false;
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

static PyObject *run(const Operation *operation, Call *call) {
    call->scratch = NULL;
    if (call->workspace_bytes && !provide_scratch(call, call->workspace_bytes)) return NULL;
    if (!call->out) {
        if (!borrow_new(&call->operands, &call->result, &call->out)) return NULL;
        operation->fold(call, call->out); // now that it has memory
    } else if (!note_written(call->out)) {
        return NULL;
    }
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = operation->run(call, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(call->out) : raise_error(&error);
}

// Python puts the call into autograd's graph, and makes it again with tensors that are not watched.
static PyObject *run_recorded(const Operation *operation, PyObject *const *args, Py_ssize_t count) {
    PyObject *module = PyImport_ImportModule("amdkern._torch.autograd"),
             *list = module ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; list && i < count; i++) PyList_SetItem(list, i, Py_NewRef(args[i]));
    PyObject *result = list ? PyObject_CallMethod(module, "record", "sO", operation->name, list) : NULL;
    Py_XDECREF(list);
    Py_XDECREF(module);
    return result;
}

PyObject *run_operation(const Operation *operation, Call *state, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, operation->own_arguments + VARIANT + 1)) return NULL;
    PyObject *result = NULL;
    if (prepare(operation, state, args, Py_None))
        result = state->operands.is_watched ? run_recorded(operation, args, count) : run(operation, state);
    release_operands(&state->operands);
    return result;
}

PyObject *explain_operation(const Operation *operation, Call *state, PyObject *const *args,
                            Py_ssize_t count) {
    if (!expect_arguments(count, operation->own_arguments + TARGET + 1)) return NULL;
    PyObject *answer = NULL;
    if (prepare(operation, state, args, args[count - 1])) {
        const Text plan = operation->describe(state), key = operation->key(state);
        answer = Py_BuildValue("sLs", plan.chars, (long long)workspace_size_for(state->workspace_bytes),
                               key.chars);
    }
    release_operands(&state->operands);
    return answer;
}
