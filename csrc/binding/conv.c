#include "binding/call.h"

#include "binding/integers.h"
#include "ops/conv/conv.h"

// Python passes every argument, in this order. Only conv_explain takes the last.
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
    OUT,
    WORKSPACE,
    STREAM,
    VARIANT,
    TARGET
};

typedef struct {
    Call common;
    ConvCall call;
    Conv conv;
    ConvPlan plan;
} State;

// By rank, from 1.
static const char *const one_for_each[] = {"an int, or one in a sequence",
                                           "an int, or two: for the height and the width",
                                           "an int, or three: for the depth, the height and the width"};
static const char *const paddings[] = {
    "an int, ((left, right),), 'same' or 'valid'",
    "an int, two ints, ((top, bottom), (left, right)), 'same' or 'valid'",
    "an int, three ints, ((front, back), (top, bottom), (left, right)), 'same' or 'valid'"};

static bool parse_padding(PyObject *object, ConvCall *call) {
    const Argument argument = {"padding", paddings[call->rank - 1], object};
    int64_t sides[2 * CONV_AXES] = {0};
    const bool is_text = PyUnicode_Check(object);
    call->pads_to_same_size = is_text && PyUnicode_CompareWithASCIIString(object, "same") == 0;
    if (is_text && !call->pads_to_same_size && PyUnicode_CompareWithASCIIString(object, "valid") != 0)
        return refuse(argument, PyExc_ValueError);
    if (!is_text && !parse_pairs(argument, call->rank, sides)) return false;
    memcpy(call->padding, sides, sizeof sides);
    return true;
}

static bool parse_geometry(PyObject *const *args, ConvCall *call) {
    call->rank = (int)PyLong_AsLong(args[RANK]);
    if (call->rank < 1 || call->rank > CONV_AXES)
        return refuse((Argument){"rank", "1, 2 or 3", args[RANK]}, PyExc_ValueError);
    const char *wanted = one_for_each[call->rank - 1];
    return parse_ints((Argument){"stride", wanted, args[STRIDE]}, call->rank, call->stride) &&
           parse_padding(args[PADDING], call) &&
           parse_ints((Argument){"dilation", wanted, args[DILATION]}, call->rank, call->dilation) &&
           parse_int((Argument){"groups", "an int", args[GROUP_COUNT]}, args[GROUP_COUNT], &call->groups);
}

static bool parse_inputs(PyObject *const *args, Operands *operands, ConvCall *call) {
    PyObject *is_last = args[IS_CHANNELS_LAST];
    call->layout = is_last == Py_None ? EITHER : is_last == Py_True ? CHANNELS_LAST : CHANNELS_FIRST;
    return borrow_first(operands, args[IMAGES_IN], "input", args[STREAM], &call->input) &&
           borrow(operands, args[WEIGHT], "weight", INPUT, &call->weight) &&
           borrow(operands, args[BIAS], "bias", OPTIONAL_INPUT, &call->bias) && parse_geometry(args, call) &&
           optional_text(args[ACTIVATION], "activation", &call->activation) &&
           borrow(operands, args[RESIDUAL], "residual", OPTIONAL_INPUT, &call->residual) &&
           borrow(operands, args[INPUT_SCALE], "input_scale", OPTIONAL_INPUT, &call->input_scale) &&
           borrow(operands, args[WEIGHT_SCALE], "weight_scale", OPTIONAL_INPUT, &call->weight_scale) &&
           optional_text(args[OUT_DTYPE], "out_dtype", &call->out_dtype);
}

// Everything short of allocating and running.
static bool prepare(State *state, PyObject *const *args, PyObject *target) {
    Call *common = &state->common;
    ConvCall *call = &state->call;
    if (!parse_inputs(args, &common->operands, call) || !open_call(common, args + OUT, target)) return false;
    call->out = common->out;
    call->workspace = common->workspace;
    const Device *device = &common->queue.device;
    Error error;
    if (!conv_check(call, device->target->platform, &common->result, &error)) return failed_with(&error);
    state->conv = conv_fold(call, &common->result);
    return conv_plan(&state->conv, device, common->variant, &state->plan, &error) || failed_with(&error);
}

static PyObject *run(State *state) {
    Call *common = &state->common;
    if (!provide_memory(common, state->plan.workspace_bytes)) return NULL;
    const Conv conv = conv_fold(&state->call, common->out);
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = conv_run(&conv, &state->plan, common->scratch, &common->queue, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(common->out) : raise_error(&error);
}

PyObject *py_conv(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, VARIANT + 1)) return NULL;
    State state;
    PyObject *result = prepare(&state, args, Py_None) ? run(&state) : NULL;
    release_operands(&state.common.operands);
    return result;
}

PyObject *py_conv_explain(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, TARGET + 1)) return NULL;
    State state;
    PyObject *answer = NULL;
    if (prepare(&state, args, args[TARGET]))
        answer = explanation(conv_plan_text(&state.conv, &state.common.queue.device, &state.plan),
                             state.plan.workspace_bytes);
    release_operands(&state.common.operands);
    return answer;
}
