#include "ops/conv/gradient.h"
#include "binding/call.h"
#include "binding/images.h"
#include "ops/keys.h"

// Python passes every argument, in this order.
enum {
    IMAGES_IN,
    WEIGHT_SHAPE,
    GRAD_OUTPUT,
    STRIDE,
    PADDING,
    DILATION,
    GROUP_COUNT,
    OUT_DTYPE,
    SPLIT_K,
    OWN_ARGUMENTS
};

typedef struct {
    Call common;
    GradientCall call;
    Gradient gradient;
    Wishes wishes;
} State;

static bool parse_geometry(PyObject *const *args, GradientCall *call) {
    ConvCall *conv = &call->conv;
    if (!parse_shape("weight_shape", args[WEIGHT_SHAPE], 3, &call->weight.rank, call->weight.shape))
        return false;
    conv->rank = call->weight.rank - 2;
    return parse_axes("stride", args[STRIDE], conv, conv->stride) && parse_padding(args[PADDING], conv) &&
           parse_axes("dilation", args[DILATION], conv, conv->dilation) &&
           parse_int((Argument){"groups", "an int", args[GROUP_COUNT]}, args[GROUP_COUNT], &conv->groups);
}

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    GradientCall *call = &state->call;
    return borrow_first(operands, args[IMAGES_IN], "input", stream, &call->conv.input) &&
           borrow(operands, args[GRAD_OUTPUT], "grad_output", INPUT, &call->grad_output) &&
           parse_geometry(args, call) && optional_text(args[OUT_DTYPE], "out_dtype", &call->conv.out_dtype) &&
           parse_splits(args[SPLIT_K], MAX_SPLITS, &state->wishes.splits);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.conv.out = state->common.out;
    state->call.conv.workspace = state->common.workspace;
    return gradient_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->gradient = gradient_fold(&state->call, out);
}

static Text key(const void *context) {
    const State *state = context;
    Conv conv = state->gradient.conv;
    conv.weight_format = conv.input_format;
    Text text = {""};
    append(&text, "gradient %s", conv_key(&conv).chars);
    if (state->wishes.splits) append(&text, " split_k=%d", state->wishes.splits);
    return text;
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    Call *call = &state->common;
    state->wishes = wishes_of(variant, state->wishes.splits);
    return run_gradient(&state->gradient,
                        dry_runner(&call->queue, state->wishes, &call->workspace_bytes, NULL, error));
}

static Text describe(const void *context) {
    const State *state = context;
    const Queue *queue = &state->common.queue;
    Text text = {"weight's gradient of "};
    describe_conv_shape(&text, &state->gradient.conv);
    append(&text, " on %s: ", queue->device.target->name);
    int64_t bytes = 0;
    Error unused;
    run_gradient(&state->gradient, dry_runner(queue, state->wishes, &bytes, &text, &unused));
    return text;
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    const Queue *queue = &state->common.queue;
    if (logs_plans(queue)) log_once(describe(state).chars);
    const Runner runner = {
        .queue = queue, .wishes = state->wishes, .workspace = state->common.scratch, .error = error};
    return run_gradient(&state->gradient, runner) && finish_queue(queue, error);
}

static const Operation operation = {
    "conv_gradient", OWN_ARGUMENTS, borrow_inputs, check, fold, key, plan, describe, run};

PyObject *py_conv_gradient(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    state.call = (GradientCall){0};
    return run_operation(&operation, &state.common, args, count);
}
