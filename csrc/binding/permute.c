#include "binding/call.h"
#include "binding/integers.h"
#include "ops/layout/layout.h"

// Python passes every argument, in this order.
enum { X, DIMS, SCALE, OWN_ARGUMENTS };

typedef struct {
    Call common;
    PermuteCall call;
    Permutation job;
    LayoutPlan plan;
} State;

static bool parse_dims(PyObject *object, PermuteCall *call) {
    const Argument argument = {"dims", "a tuple or list with an int for each axis of x", object};
    if (!PyTuple_Check(object) && !PyList_Check(object)) return refuse(argument, PyExc_TypeError);
    if (PySequence_Size(object) > MAX_RANK) return refuse(argument, PyExc_ValueError);
    call->count = (int)PySequence_Size(object);
    return parse_ints(argument, call->count, call->dims);
}

static bool parse_scale(PyObject *object, PermuteCall *call) {
    call->is_scaled = object != Py_None;
    call->scale = 1;
    return !call->is_scaled || parse_float("scale", object, &call->scale);
}

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    return borrow_first(&state->common.operands, args[X], "x", stream, &state->call.x) &&
           parse_dims(args[DIMS], &state->call) && parse_scale(args[SCALE], &state->call);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return permute_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->job = permute_fold(&state->call, out);
}

static Text key(const void *context) { return permute_key(&((const State *)context)->job); }

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    state->common.workspace_bytes = 0;
    return permute_plan(&state->job, &state->common.queue.device, variant, &state->plan, error);
}

static Text describe(const void *context) {
    const State *state = context;
    return permute_plan_text(&state->job, &state->common.queue.device, state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return permute_run(&state->job, state->plan, &state->common.queue, error);
}

static const Operation operation = {"permute", OWN_ARGUMENTS, borrow_inputs, check, fold,
                                    key,       plan,          describe,      run};

PyObject *py_permute(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}
