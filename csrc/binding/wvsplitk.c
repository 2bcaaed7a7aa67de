#include "binding/call.h"

#include "binding/finish.h"
#include "ops/keys.h"
#include "ops/wvsplitk/wvsplitk.h"

// Python passes every argument, in this order.
enum { X, WEIGHT, BIAS, OUT_DTYPE, FINISH, OWN_ARGUMENTS = FINISH + FINISH_ARGUMENTS };

typedef struct {
    Call common;
    WvsplitkCall call;
    WvsplitkProblem problem;
    WvsplitkPlan plan;
} State;

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    WvsplitkCall *call = &state->call;
    return borrow_first(operands, args[X], "x", stream, &call->x) &&
           borrow(operands, args[WEIGHT], "weight", INPUT, &call->weight) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->bias) &&
           borrow_finish(operands, args + FINISH, &call->finish) &&
           optional_text(args[OUT_DTYPE], "out_dtype", &call->out_dtype);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return wvsplitk_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    wvsplitk_fold(&state->call, out, &state->problem);
}

static Text key(const void *context) {
    const State *state = context;
    return gemm_key(&state->problem.gemm);
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    if (!wvsplitk_plan(&state->problem, &state->common.queue.device, variant, &state->plan, error))
        return false;
    state->common.workspace_bytes = state->plan.workspace_bytes;
    return true;
}

static Text describe(const void *context) {
    const State *state = context;
    return wvsplitk_plan_text(&state->problem, &state->common.queue.device, &state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return wvsplitk_run(&state->problem, &state->plan, state->common.scratch, &state->common.queue, error);
}

static const Operation operation = {
    "wvsplitk_gemm", OWN_ARGUMENTS, borrow_inputs, check, fold, key, plan, describe, run};

PyObject *py_wvsplitk_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}

PyObject *py_wvsplitk_variants(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(wvsplitk_variant_count);
    for (int i = 0; names && i < wvsplitk_variant_count; i++) {
        PyObject *name = PyUnicode_FromString(wvsplitk_variants[i].name);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}
