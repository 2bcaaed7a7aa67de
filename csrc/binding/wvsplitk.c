#include "binding/call.h"

#include "ops/wvsplitk/wvsplitk.h"

// Python passes every argument, in this order. Only wvsplitk_explain takes the last.
enum { X, WEIGHT, BIAS, OUT_DTYPE, OUT, WORKSPACE, STREAM, VARIANT, TARGET };

typedef struct {
    Call common;
    WvsplitkCall call;
    WvsplitkProblem problem;
    WvsplitkPlan plan;
} State;

static bool borrow_inputs(PyObject *const *args, Operands *operands, WvsplitkCall *call) {
    return borrow_first(operands, args[X], "x", args[STREAM], &call->x) &&
           borrow(operands, args[WEIGHT], "weight", INPUT, &call->weight) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->bias) &&
           optional_text(args[OUT_DTYPE], "out_dtype", &call->out_dtype);
}

// Everything short of allocating and running.
static bool prepare(State *state, PyObject *const *args, PyObject *target) {
    Call *common = &state->common;
    WvsplitkCall *call = &state->call;
    if (!borrow_inputs(args, &common->operands, call) || !open_call(common, args + OUT, target)) return false;
    call->out = common->out;
    call->workspace = common->workspace;
    const Device *device = &common->queue.device;
    Error error;
    if (!wvsplitk_check(call, device->target->platform, &common->result, &error)) return failed_with(&error);
    wvsplitk_fold(call, call->out ? call->out : &common->result, &state->problem);
    return wvsplitk_plan(&state->problem, device, common->variant, &state->plan, &error) ||
           failed_with(&error);
}

static PyObject *run(State *state) {
    Call *common = &state->common;
    if (!provide_memory(common, state->plan.workspace_bytes)) return NULL;
    if (!state->call.out) wvsplitk_fold(&state->call, common->out, &state->problem); // now that it has memory
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = wvsplitk_run(&state->problem, &state->plan, common->scratch, &common->queue, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(common->out) : raise_error(&error);
}

PyObject *py_wvsplitk_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, VARIANT + 1)) return NULL;
    State state;
    PyObject *result = prepare(&state, args, Py_None) ? run(&state) : NULL;
    release_operands(&state.common.operands);
    return result;
}

PyObject *py_wvsplitk_explain(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, TARGET + 1)) return NULL;
    State state;
    PyObject *answer = NULL;
    if (prepare(&state, args, args[TARGET]))
        answer = explanation(wvsplitk_plan_text(&state.problem, &state.common.queue.device, &state.plan),
                             state.plan.workspace_bytes);
    release_operands(&state.common.operands);
    return answer;
}

PyObject *py_wvsplitk_variants(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(wvsplitk_variant_count);
    for (int i = 0; names && i < wvsplitk_variant_count; i++) {
        PyObject *name = PyUnicode_FromString(wvsplitk_variants[i].name);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}
