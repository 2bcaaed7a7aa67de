#include "binding/call.h"

#include "binding/images.h"
#include "ops/keys.h"

// Python passes every argument, in this order.
enum {
    RANK,
    IMAGES_IN,
    WEIGHT,
    BIAS,
    STRIDE,
    PADDING,
    DILATION,
    GROUP_COUNT,
    ACTIVATION,
    RESIDUAL,
    INPUT_SCALE,
    WEIGHT_SCALE,
    OUT_DTYPE,
    IS_CHANNELS_LAST, // None, unless a layer must match torch's choice
    OWN_ARGUMENTS
};

typedef struct {
    Call common;
    ConvCall call;
    Conv conv;
    ConvPlan plan;
} State;

// By rank, from 1.
static bool parse_geometry(PyObject *const *args, ConvCall *call) {
    call->rank = (int)PyLong_AsLong(args[RANK]);
    if (call->rank < 1 || call->rank > CONV_AXES)
        return refuse((Argument){"rank", "1, 2 or 3", args[RANK]}, PyExc_ValueError);
    return parse_axes("stride", args[STRIDE], call, call->stride) && parse_padding(args[PADDING], call) &&
           parse_axes("dilation", args[DILATION], call, call->dilation) &&
           parse_int((Argument){"groups", "an int", args[GROUP_COUNT]}, args[GROUP_COUNT], &call->groups);
}

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    Operands *operands = &state->common.operands;
    ConvCall *call = &state->call;
    return borrow_first(operands, args[IMAGES_IN], "input", stream, &call->input) &&
           borrow(operands, args[WEIGHT], "weight", INPUT, &call->weight) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->bias) && parse_geometry(args, call) &&
           choose_layout(args[IS_CHANNELS_LAST], operands, call) &&
           optional_text(args[ACTIVATION], "activation", &call->activation) &&
           borrow(operands, args[RESIDUAL], "residual", OPTIONAL_INPUT, &call->residual) &&
           borrow(operands, args[INPUT_SCALE], "input_scale", OPTIONAL_INPUT, &call->input_scale) &&
           borrow(operands, args[WEIGHT_SCALE], "weight_scale", OPTIONAL_INPUT, &call->weight_scale) &&
           optional_text(args[OUT_DTYPE], "out_dtype", &call->out_dtype);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return conv_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->conv = conv_fold(&state->call, out);
}

static Text key(const void *context) {
    const State *state = context;
    return conv_key(&state->conv);
}

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    if (!conv_plan(&state->conv, &state->common.queue.device, variant, &state->plan, error)) return false;
    state->common.workspace_bytes = state->plan.workspace_bytes;
    return true;
}

static Text describe(const void *context) {
    const State *state = context;
    return conv_plan_text(&state->conv, &state->common.queue.device, &state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return conv_run(&state->conv, &state->plan, state->common.scratch, &state->common.queue, error);
}

static const Operation operation = {"conv", OWN_ARGUMENTS, borrow_inputs, check, fold,
                                    key,    plan,          describe,      run};

PyObject *py_conv(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    State state;
    return run_operation(&operation, &state.common, args, count);
}
