#include "binding/call.h"
#include "binding/integers.h"
#include "core/integers.h"
#include "ops/layout/layout.h"

// Python passes every argument, in this order. A rank of 0 leaves it to the input, and im2col has no size.
enum { RANK, TENSOR, OUTPUT_SIZE, KERNEL_SIZE, DILATION, PADDING, STRIDE, OWN_ARGUMENTS };

typedef struct {
    Call common;
    PatchCall call;
    Patches job;
    LayoutPlan plan;
} State;

static bool parse_geometry(PyObject *const *args, PatchCall *call) {
    static const char *const wanted[] = {
        "an int, or one in a sequence", "an int, or two in a sequence",
        "an int, or three in a sequence, as there may be three axes at most"};
    const long told = PyLong_AsLong(args[RANK]);
    const int rank = call->rank = (int)larger(smaller(told ? told : call->input->rank - 2, CONV_AXES), 1);
    return (!call->folds ||
            parse_ints((Argument){"output_size", wanted[rank - 1], args[OUTPUT_SIZE]}, rank, call->size)) &&
           parse_ints((Argument){"kernel_size", wanted[rank - 1], args[KERNEL_SIZE]}, rank, call->taps) &&
           parse_ints((Argument){"dilation", wanted[rank - 1], args[DILATION]}, rank, call->dilation) &&
           parse_ints((Argument){"padding", wanted[rank - 1], args[PADDING]}, rank, call->padding) &&
           parse_ints((Argument){"stride", wanted[rank - 1], args[STRIDE]}, rank, call->stride);
}

static bool borrow_inputs(void *context, PyObject *const *args, PyObject *stream) {
    State *state = context;
    PatchCall *call = &state->call;
    return borrow_first(&state->common.operands, args[TENSOR], call->folds ? "columns" : "input", stream,
                        &call->input) &&
           parse_geometry(args, call);
}

static bool check(void *context, Platform platform, Error *error) {
    State *state = context;
    state->call.out = state->common.out;
    state->call.workspace = state->common.workspace;
    return patches_check(&state->call, platform, &state->common.result, error);
}

static void fold(void *context, const Tensor *out) {
    State *state = context;
    state->job = patches_fold(&state->call, out);
}

static Text key(const void *context) { return patches_key(&((const State *)context)->job); }

static bool plan(void *context, const char *variant, Error *error) {
    State *state = context;
    state->common.workspace_bytes = 0;
    return patches_plan(&state->job, &state->common.queue.device, variant, &state->plan, error);
}

static Text describe(const void *context) {
    const State *state = context;
    return patches_plan_text(&state->job, &state->common.queue.device, state->plan);
}

static bool run(const void *context, Error *error) {
    const State *state = context;
    return patches_run(&state->job, state->plan, &state->common.queue, error);
}

static PyObject *run_as(const char *name, bool folds, PyObject *const *args, Py_ssize_t count) {
    const Operation operation = {name, OWN_ARGUMENTS, borrow_inputs, check, fold, key, plan, describe, run};
    State state;
    state.call.folds = folds;
    return run_operation(&operation, &state.common, args, count);
}

PyObject *py_im2col(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return run_as("im2col", false, args, count);
}

PyObject *py_col2im(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return run_as("col2im", true, args, count);
}
