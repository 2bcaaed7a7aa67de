#include "binding/call.h"

#include "binding/finish.h"
#include "binding/weights.h"
#include "ops/keys.h"
#include "ops/moe/moe.h"

// Python passes every argument, in this order.
enum {
    X,
    W1,
    W1_BIAS = W1 + WEIGHT_ARGUMENTS,
    W2,
    W2_BIAS = W2 + WEIGHT_ARGUMENTS,
    TOPK_WEIGHTS,
    TOPK_IDS,
    EXPERT_MAP,
    OPTIONS,
    OWN_ARGUMENTS
};

typedef struct {
    Call common;
    MoeCall call;
    ExpertLayer layer;
    MoePlan plan;
} State;

// Python has checked them.
static bool parse_options(PyObject *options, MoeCall *call) {
    int weighs_input = 0, quantizing = 0;
    PyObject *activation = NULL;
    FinishCall parsed = {0};
    if (!PyArg_ParseTuple(options, "Opi", &activation, &weighs_input, &quantizing) ||
        !parse_activation_options(activation, &parsed))
        return false;
    call->activation = parsed.activation;
    call->is_gated = parsed.is_gated;
    call->is_interleaved = parsed.is_interleaved;
    call->weighs_input = weighs_input;
    call->quantizing = (Quantizing)quantizing;
    return true;
}

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    MoeCall *call = &state->call;
    return borrow_first(operands, args[X], "x", stream, &call->x) &&
           borrow_weight(operands, args + W1, WEIGHT_NAMES("w1", "w1_scale"), &call->w1.operand) &&
           borrow_weight(operands, args + W2, WEIGHT_NAMES("w2", "w2_scale"), &call->w2.operand) &&
           borrow(operands, args[W1_BIAS], "w1_bias", OPTIONAL_INPUT, &call->w1.bias) &&
           borrow(operands, args[W2_BIAS], "w2_bias", OPTIONAL_INPUT, &call->w2.bias) &&
           borrow(operands, args[TOPK_WEIGHTS], "topk_weights", INPUT, &call->topk_weights) &&
           borrow(operands, args[TOPK_IDS], "topk_ids", INPUT, &call->topk_ids) &&
           borrow(operands, args[EXPERT_MAP], "expert_map", OPTIONAL_INPUT, &call->expert_map) &&
           parse_options(args[OPTIONS], call);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return moe_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->layer = moe_fold(&state->call, out);
}

static Text key(const void *context) {
    const State *state = context;
    return expert_layer_key(&state->layer);
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    if (!moe_plan(&state->layer, &state->common.queue.device, variant, &state->plan, error)) return false;
    state->common.workspace_bytes = state->plan.workspace_bytes;
    return true;
}

static Text describe(const void *context) {
    const State *state = context;
    return moe_plan_text(&state->layer, &state->common.queue.device, &state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return moe_run(&state->layer, &state->plan, state->common.scratch, &state->common.queue, error);
}

static const Operation operation = {"moe_gemm", OWN_ARGUMENTS, borrow_inputs, check, fold,
                                    key,        plan,          describe,      run};

PyObject *py_moe_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}
