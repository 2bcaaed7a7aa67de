#include "binding/call.h"

#include "binding/weights.h"
#include "ops/moe/grouped.h"

// Python passes every argument, in this order. Only grouped_explain takes the last.
enum { X, WEIGHTS, BIAS = WEIGHTS + 3, OFFSETS, OUT, WORKSPACE, STREAM, VARIANT, TARGET };

typedef struct {
    Call common;
    GroupedCall call;
    GroupedGemm grouped;
    GroupedPlan plan;
} State;

// Everything short of allocating and running.
static bool prepare(State *state, PyObject *const *args, PyObject *target) {
    Call *common = &state->common;
    GroupedCall *call = &state->call;
    Operands *operands = &common->operands;
    if (!borrow_first(operands, args[X], "x", args[STREAM], &call->x) ||
        !borrow_weight(operands, args + WEIGHTS, "weights", "weight_scale", &call->weights.operand) ||
        !borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->weights.bias) ||
        !borrow(operands, args[OFFSETS], "offsets", INPUT, &call->offsets) ||
        !open_call(common, args + OUT, target))
        return false;
    call->out = common->out;
    call->workspace = common->workspace;
    const Device *device = &common->queue.device;
    Error error;
    if (!grouped_check(call, device->target->platform, &common->result, &error)) return failed_with(&error);
    state->grouped = grouped_fold(call, call->out ? call->out : &common->result);
    return grouped_plan(&state->grouped, device, common->variant, &state->plan, &error) ||
           failed_with(&error);
}

static PyObject *run(State *state) {
    Call *common = &state->common;
    if (!provide_memory(common, 0)) return NULL;
    if (!state->call.out) state->grouped = grouped_fold(&state->call, common->out); // now that it has memory
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = grouped_run(&state->grouped, &state->plan, &common->queue, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(common->out) : raise_error(&error);
}

PyObject *py_grouped_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, VARIANT + 1)) return NULL;
    State state;
    PyObject *result = prepare(&state, args, Py_None) ? run(&state) : NULL;
    release_operands(&state.common.operands);
    return result;
}

PyObject *py_grouped_explain(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, TARGET + 1)) return NULL;
    State state;
    PyObject *answer = NULL;
    if (prepare(&state, args, args[TARGET]))
        answer = explanation(grouped_plan_text(&state.grouped, &state.common.queue.device, &state.plan), 0);
    release_operands(&state.common.operands);
    return answer;
}
