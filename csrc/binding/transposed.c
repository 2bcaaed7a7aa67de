#include "ops/conv/transposed.h"
#include "binding/call.h"
#include "binding/images.h"
#include "ops/keys.h"

// Python passes every argument, in this order. conv_backward_data has a rank of 0, and input_shape for SIZES,
// which are otherwise output_padding.
enum {
    RANK,
    IMAGES_IN,
    WEIGHT,
    BIAS,
    STRIDE,
    PADDING,
    SIZES,
    GROUP_COUNT,
    DILATION,
    IS_CHANNELS_LAST,
    OWN_ARGUMENTS
};

typedef struct {
    Call common;
    TransposedCall call;
    Conv whole;
    TransposedPlan plan;
} State;

static bool parse_geometry(PyObject *const *args, TransposedCall *call) {
    ConvCall *conv = &call->conv;
    const long told = PyLong_AsLong(args[RANK]);
    conv->rank = (int)larger(smaller(told ? told : conv->weight->rank - 2, CONV_AXES), 1);
    int64_t padding[CONV_AXES] = {0};
    if (!parse_axes("stride", args[STRIDE], conv, conv->stride) ||
        !parse_axes("padding", args[PADDING], conv, padding) ||
        !parse_axes("dilation", args[DILATION], conv, conv->dilation) ||
        !parse_int((Argument){"groups", "an int", args[GROUP_COUNT]}, args[GROUP_COUNT], &conv->groups))
        return false;
    for (int axis = 0; axis < CONV_AXES; axis++)
        conv->padding[axis][0] = conv->padding[axis][1] = padding[axis];
    return told ? parse_axes("output_padding", args[SIZES], conv, call->output_padding)
                : parse_shape("input_shape", args[SIZES], 2, &call->shape_rank, call->shape);
}

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    ConvCall *conv = &state->call.conv;
    return borrow_first(operands, args[IMAGES_IN], PyObject_IsTrue(args[RANK]) ? "input" : "grad_output",
                        stream, &conv->input) &&
           borrow(operands, args[WEIGHT], "weight", INPUT, &conv->weight) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &conv->bias) &&
           parse_geometry(args, &state->call) && choose_layout(args[IS_CHANNELS_LAST], operands, conv);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.conv.out = state->common.out;
    state->call.conv.workspace = state->common.workspace;
    return transposed_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->whole = transposed_fold(&state->call, out);
}

static Text key(const void *context) {
    Text text = {""};
    append(&text, "transposed %s", conv_key(&((const State *)context)->whole).chars);
    return text;
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    if (!transposed_plan(&state->whole, &state->common.queue.device, variant, &state->plan, error))
        return false;
    state->common.workspace_bytes = state->plan.workspace_bytes;
    return true;
}

static Text describe(const void *context) {
    const State *state = context;
    return transposed_plan_text(&state->whole, &state->common.queue.device, &state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return transposed_run(&state->whole, &state->plan, state->common.scratch, &state->common.queue, error);
}

static const Operation operation = {
    "conv_transpose", OWN_ARGUMENTS, borrow_inputs, check, fold, key, plan, describe, run};

PyObject *py_conv_transpose(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    state.call = (TransposedCall){0};
    return run_operation(&operation, &state.common, args, count);
}
