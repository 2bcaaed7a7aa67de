#include "binding/call.h"

#include "binding/weights.h"
#include "ops/keys.h"
#include "ops/moe/grouped.h"

// Python passes every argument, in this order.
enum { X, WEIGHTS, BIAS = WEIGHTS + WEIGHT_ARGUMENTS, OFFSETS, OWN_ARGUMENTS };

typedef struct {
    Call common;
    GroupedCall call;
    GroupedGemm grouped;
    GroupedPlan plan;
} State;

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    GroupedCall *call = &state->call;
    return borrow_first(operands, args[X], "x", stream, &call->x) &&
           borrow_weight(operands, args + WEIGHTS, WEIGHT_NAMES("weights", "weight_scale"),
                         &call->weights.operand) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->weights.bias) &&
           borrow(operands, args[OFFSETS], "offsets", INPUT, &call->offsets);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return grouped_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->grouped = grouped_fold(&state->call, out);
}

static Text key(const void *context) {
    const State *state = context;
    return grouped_key(&state->grouped.gemms);
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    if (!grouped_plan(&state->grouped, &state->common.queue.device, variant, &state->plan, error))
        return false;
    state->common.workspace_bytes = 0;
    return true;
}

static Text describe(const void *context) {
    const State *state = context;
    return grouped_plan_text(&state->grouped, &state->common.queue.device, &state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return grouped_run(&state->grouped, &state->plan, &state->common.queue, error);
}

static const Operation operation = {
    "grouped_gemm", OWN_ARGUMENTS, borrow_inputs, check, fold, key, plan, describe, run};

PyObject *py_grouped_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}
