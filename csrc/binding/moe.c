#include "binding/call.h"

#include "binding/weights.h"
#include "ops/moe/moe.h"

// Python passes every argument, in this order. Only moe_explain takes the last.
enum {
    X,
    W1,
    W1_BIAS = W1 + 3,
    W2,
    W2_BIAS = W2 + 3,
    TOPK_WEIGHTS,
    TOPK_IDS,
    EXPERT_MAP,
    OPTIONS,
    OUT,
    WORKSPACE,
    STREAM,
    VARIANT,
    TARGET
};

typedef struct {
    Call common;
    MoeCall call;
    ExpertLayer layer;
    MoePlan plan;
} State;

// Python has checked them.
static bool parse_options(PyObject *options, MoeCall *call) {
    int kind = 0, is_gated = 0, is_interleaved = 0, weighs_input = 0, quantizing = 0;
    Activation *activation = &call->activation;
    if (!PyArg_Parse(options, "((ippfff)pi)", &kind, &is_gated, &is_interleaved, &activation->alpha,
                     &activation->beta, &activation->limit, &weighs_input, &quantizing))
        return false;
    activation->kind = kind >= SILU && kind <= RELU2 ? (ActivationKind)kind : SILU;
    call->is_gated = is_gated;
    call->is_interleaved = is_interleaved;
    call->weighs_input = weighs_input;
    call->quantizing = (Quantizing)quantizing;
    return true;
}

static bool borrow_inputs(PyObject *const *args, Operands *operands, MoeCall *call) {
    return borrow_first(operands, args[X], "x", args[STREAM], &call->x) &&
           borrow_weight(operands, args + W1, "w1", "w1_scale", &call->w1.operand) &&
           borrow_weight(operands, args + W2, "w2", "w2_scale", &call->w2.operand) &&
           borrow(operands, args[W1_BIAS], "w1_bias", OPTIONAL_INPUT, &call->w1.bias) &&
           borrow(operands, args[W2_BIAS], "w2_bias", OPTIONAL_INPUT, &call->w2.bias) &&
           borrow(operands, args[TOPK_WEIGHTS], "topk_weights", INPUT, &call->topk_weights) &&
           borrow(operands, args[TOPK_IDS], "topk_ids", INPUT, &call->topk_ids) &&
           borrow(operands, args[EXPERT_MAP], "expert_map", OPTIONAL_INPUT, &call->expert_map) &&
           parse_options(args[OPTIONS], call);
}

// Everything short of allocating and running.
static bool prepare(State *state, PyObject *const *args, PyObject *target) {
    Call *common = &state->common;
    MoeCall *call = &state->call;
    if (!borrow_inputs(args, &common->operands, call) || !open_call(common, args + OUT, target)) return false;
    call->out = common->out;
    call->workspace = common->workspace;
    const Device *device = &common->queue.device;
    Error error;
    if (!moe_check(call, device->target->platform, &common->result, &error)) return failed_with(&error);
    state->layer = moe_fold(call, call->out ? call->out : &common->result);
    return moe_plan(&state->layer, device, common->variant, &state->plan, &error) || failed_with(&error);
}

static PyObject *run(State *state) {
    Call *common = &state->common;
    if (!provide_memory(common, state->plan.workspace_bytes)) return NULL;
    if (!state->call.out) state->layer = moe_fold(&state->call, common->out); // now that it has memory
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = moe_run(&state->layer, &state->plan, common->scratch, &common->queue, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(common->out) : raise_error(&error);
}

PyObject *py_moe_gemm(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, VARIANT + 1)) return NULL;
    State state;
    PyObject *result = prepare(&state, args, Py_None) ? run(&state) : NULL;
    release_operands(&state.common.operands);
    return result;
}

PyObject *py_moe_explain(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, TARGET + 1)) return NULL;
    State state;
    PyObject *answer = NULL;
    if (prepare(&state, args, args[TARGET]))
        answer = explanation(moe_plan_text(&state.layer, &state.common.queue.device, &state.plan),
                             state.plan.workspace_bytes);
    release_operands(&state.common.operands);
    return answer;
}
