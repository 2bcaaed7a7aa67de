#include "binding/call.h"

#include "binding/finish.h"
#include "binding/integers.h"
#include "binding/weights.h"
#include "ops/keys.h"
#include "ops/scaled/scaled.h"

// Python passes every argument, in this order.
enum {
    OPERATION,
    A,
    A_SCALE,
    B,
    BIAS = B + WEIGHT_ARGUMENTS,
    SPLIT_K,
    OUT_DTYPE,
    FINISH,
    OWN_ARGUMENTS = FINISH + FINISH_ARGUMENTS
};

typedef struct {
    Call common;
    ScaledCall call;
    ScaledProblem problem;
    ScaledPlan plan;
    int splits;
} State;

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    ScaledCall *call = &state->call;
    const long operation = PyLong_AsLong(args[OPERATION]);
    PyErr_Clear();
    call->operation =
        operation >= 0 && operation < SCALED_OPERATIONS ? (ScaledOperation)operation : MXFP8_GEMM;
    const ScaledNames *names = &scaled_names[call->operation];
    call->a = (GivenOperand){.scales_name = names->a_scale};
    return borrow_first(operands, args[A], names->a, stream, &call->a.codes) &&
           borrow(operands, args[A_SCALE], names->a_scale, OPTIONAL_INPUT, &call->a.scales) &&
           borrow_weight(operands, args + B,
                         call->operation == WVSPLITK_GEMM ? WEIGHT_NAMES("weight", "weight_scale")
                                                          : WEIGHT_NAMES("b", "b_scale"),
                         &call->b) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->bias) &&
           borrow_finish(operands, args + FINISH, &call->finish) &&
           optional_text(args[OUT_DTYPE], "out_dtype", &call->out_dtype) &&
           parse_splits(args[SPLIT_K], MAX_SPLIT_K, &state->splits);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return scaled_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    scaled_fold(&state->call, out, &state->problem);
}

static Text key(const void *context) {
    const State *state = context;
    return scaled_key(&state->problem.gemm, state->splits);
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    if (!scaled_plan(&state->problem, &state->common.queue.device, variant, state->splits, &state->plan,
                     error))
        return false;
    state->common.workspace_bytes = state->plan.workspace_bytes;
    return true;
}

static Text describe(const void *context) {
    const State *state = context;
    return scaled_plan_text(&state->problem, &state->common.queue.device, &state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return scaled_run(&state->problem, &state->plan, state->common.scratch, &state->common.queue, error);
}

static const Operation operation = {"scaled_gemm", OWN_ARGUMENTS, borrow_inputs, check, fold,
                                    key,           plan,          describe,      run};

PyObject *py_scaled_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}
