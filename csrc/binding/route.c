#include "binding/binding.h"

#include "binding/integers.h"
#include "binding/operands.h"
#include "ops/moe/route.h"

// Python passes every argument, in this order.
enum { LOGITS, TOP_K, SCORING, BIAS, GROUP_COUNT, TOP_GROUPS, RENORMALIZE, SCALE, STREAM, ARGUMENTS };

static bool parse_count(const char *name, PyObject *object, int64_t *count) {
    return parse_int((Argument){name, "an int", object}, object, count);
}

static bool parse_call(Operands *operands, PyObject *const *args, RouteCall *call) {
    call->renormalizes = args[RENORMALIZE] == Py_True;
    return borrow_first(operands, args[LOGITS], "logits", args[STREAM], &call->logits) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->bias) &&
           parse_count("top_k", args[TOP_K], &call->top_k) &&
           optional_text(args[SCORING], "scoring", &call->scoring) &&
           parse_count("groups", args[GROUP_COUNT], &call->groups) &&
           parse_count("top_groups", args[TOP_GROUPS], &call->top_groups) &&
           (PyBool_Check(args[RENORMALIZE]) ||
            refuse((Argument){"renormalize", "True or False", args[RENORMALIZE]}, PyExc_TypeError)) &&
           parse_float("scale", args[SCALE], &call->scale);
}

// Python makes the call again with tensors that are not watched, and gives the weights their gradient.
static PyObject *run_with_autograd(PyObject *const *args) {
    PyObject *module = PyImport_ImportModule("amdkern._torch.routing");
    PyObject *result =
        module ? PyObject_CallMethod(module, "record", "OOOOOOOOO", args[LOGITS], args[TOP_K], args[SCORING],
                                     args[BIAS], args[GROUP_COUNT], args[TOP_GROUPS], args[RENORMALIZE],
                                     args[SCALE], args[STREAM])
               : NULL;
    Py_XDECREF(module);
    return result;
}

static PyObject *run(Operands *operands, PyObject *const *args) {
    RouteCall call;
    Queue queue;
    Tensor wanted[2];
    Error error;
    if (!parse_call(operands, args, &call) || !open_queue_for(operands, &queue)) return NULL;
    if (!route_check(&call, queue.device.target->platform, wanted, &error)) return raise_error(&error);
    describe_plain_call(operands->question, "route", queue.device.target);
    if (!needs_run(operands, &queue)) Py_RETURN_NONE;
    if (operands->is_watched && !operands->question) return run_with_autograd(args);
    const Tensor *weights = NULL, *ids = NULL;
    if (!borrow_new_in_pieces(operands, &wanted[0], &weights) ||
        !borrow_new_in_pieces(operands, &wanted[1], &ids))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = route_run(&call, (float *)weights->data, (int32_t *)ids->data, &queue, &error);
    PyEval_RestoreThread(thread);
    return done ? Py_BuildValue("NN", object_of(weights), object_of(ids)) : raise_error(&error);
}

PyObject *py_route(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, ARGUMENTS)) return NULL;
    Operands operands;
    PyObject *result = run(&operands, args);
    release_operands(&operands);
    return result;
}
