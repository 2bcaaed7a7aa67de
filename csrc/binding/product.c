#include "ops/product/product.h"
#include "binding/call.h"
#include "binding/integers.h"
#include "ops/tile/tile.h"

// Python passes every argument, in this order. gemm has None for the equation.
enum {
    EQUATION,
    A,
    B,
    BIAS,
    RESIDUAL,
    MULTIPLIER,
    ALPHA,
    BETA,
    ACTIVATION,
    OUT_DTYPE,
    SPLIT_K,
    OWN_ARGUMENTS
};

typedef struct {
    Call common;
    ProductCall call;
    GeneralProduct product;
    Wishes wishes;
} State;

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    ProductCall *call = &state->call;
    const Tensor **terms = call->terms;
    return borrow_first(operands, args[A], "a", stream, &terms[TERM_A]) &&
           borrow(operands, args[B], "b", INPUT, &terms[TERM_B]) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &terms[TERM_BIAS]) &&
           borrow(operands, args[RESIDUAL], "residual", OPTIONAL_INPUT, &terms[TERM_RESIDUAL]) &&
           borrow(operands, args[MULTIPLIER], "multiplier", OPTIONAL_INPUT, &terms[TERM_MULTIPLIER]) &&
           optional_text(args[EQUATION], "equation", &call->equation) &&
           parse_float("alpha", args[ALPHA], &call->alpha) && parse_float("beta", args[BETA], &call->beta) &&
           optional_text(args[ACTIVATION], "activation", &call->activation) &&
           optional_text(args[OUT_DTYPE], "out_dtype", &call->out_dtype) &&
           parse_splits(args[SPLIT_K], MAX_SPLITS, &state->wishes.splits);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.terms[TERM_OUT] = state->common.out;
    state->call.workspace = state->common.workspace;
    return product_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    product_fold(&state->call, out, &state->product);
}

static Text key(const void *context) {
    const State *state = context;
    Text text = product_key(&state->product);
    if (state->wishes.splits) append(&text, " split_k=%d", state->wishes.splits);
    return text;
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    Call *call = &state->common;
    state->wishes = wishes_of(variant, state->wishes.splits);
    return run_product(&state->product,
                       dry_runner(&call->queue, state->wishes, &call->workspace_bytes, NULL, error));
}

static Text describe(const void *context) {
    const State *state = context;
    const Queue *queue = &state->common.queue;
    Text text = {""};
    append(&text, "%s ", state->call.equation ? "contract" : "gemm");
    describe_product(&text, &state->product);
    append(&text, " on %s: ", queue->device.target->name);
    int64_t bytes = 0;
    Error unused;
    run_product(&state->product, dry_runner(queue, state->wishes, &bytes, &text, &unused));
    return text;
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    const Queue *queue = &state->common.queue;
    if (logs_plans(queue)) log_once(describe(state).chars);
    const Runner runner = {
        .queue = queue, .wishes = state->wishes, .workspace = state->common.scratch, .error = error};
    return run_product(&state->product, runner) && finish_queue(queue, error);
}

static const Operation operation = {"product", OWN_ARGUMENTS, borrow_inputs, check, fold,
                                    key,       plan,          describe,      run};

PyObject *py_product(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}
