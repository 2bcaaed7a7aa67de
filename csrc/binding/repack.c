// preshuffle and dequantize, which copy a weight into another form. Each takes the weight first and its
// stream last.
#include "binding/binding.h"

#include "binding/weights.h"
#include "ops/scaled/expand.h"
#include "ops/scaled/shuffle.h"

typedef struct {
    Operands operands;
    GivenOperand weight;
    Tensor merged; // for with_whole_rows()
    Queue queue;
} State;

// release_operands() is due in any case.
static bool open_state(State *state, PyObject *const *args, PyObject *stream) {
    const Tensor *codes = NULL;
    if (!borrow_first(&state->operands, args[WEIGHT_DATA], "weight", stream, &codes) ||
        !borrow_scales(&state->operands, args, WEIGHT_NAMES("weight", "scale"), codes, &state->weight) ||
        !open_queue_for(&state->operands, &state->queue))
        return false;
    if (!state->weight.is_shuffled) state->weight.codes = with_whole_rows(codes, &state->merged);
    return true;
}

static bool shuffle_one(State *state, const Tensor *from, Format format, const Tensor *wanted,
                        const Tensor **result) {
    if (!borrow_new_in_pieces(&state->operands, wanted, result)) return false;
    if (!needs_run(&state->operands, &state->queue)) return true;
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = shuffle_into(from, format, *result, &state->queue, &error);
    PyEval_RestoreThread(thread);
    return done || failed_with(&error);
}

static PyObject *preshuffle(State *state, PyObject *given_scales) {
    GivenOperand *weight = &state->weight;
    Tensor wanted[2];
    Error error;
    if (!shuffle_check(weight, state->queue.device.target->platform, wanted, &error))
        return raise_error(&error);
    describe_plain_call(state->operands.question, "preshuffle", state->queue.device.target);
    const Tensor *codes = NULL, *scales = NULL;
    if (!shuffle_one(state, weight->codes, weight->format, &wanted[0], &codes) ||
        (weight->scaling == MX_SCALED && !shuffle_one(state, weight->scales, E8M0, &wanted[1], &scales)))
        return NULL;
    return Py_BuildValue("NN(LL)", object_of(codes), scales ? object_of(scales) : Py_NewRef(given_scales),
                         (long long)weight->rows, (long long)row_items(weight->codes));
}

PyObject *py_preshuffle(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, WEIGHT_ARGUMENTS + 1)) return NULL;
    State state;
    PyObject *result =
        open_state(&state, args, args[count - 1]) ? preshuffle(&state, args[WEIGHT_SCALE]) : NULL;
    release_operands(&state.operands);
    return result;
}

static PyObject *dequantize(State *state, PyObject *type_name) {
    const char *out_dtype = NULL;
    const Tensor *result = NULL;
    Tensor wanted;
    Error error;
    if (!optional_text(type_name, "out_dtype", &out_dtype)) return NULL;
    if (!expand_check(&state->weight, out_dtype, state->queue.device.target->platform, &wanted, &error))
        return raise_error(&error);
    describe_plain_call(state->operands.question, "dequantize", state->queue.device.target);
    if (!needs_run(&state->operands, &state->queue)) Py_RETURN_NONE;
    if (!borrow_new_in_pieces(&state->operands, &wanted, &result)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = expand_run(&state->weight, result, &state->queue, &error);
    PyEval_RestoreThread(thread);
    return done ? object_of(result) : raise_error(&error);
}

PyObject *py_dequantize(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, WEIGHT_ARGUMENTS + 2)) return NULL;
    State state;
    PyObject *result =
        open_state(&state, args, args[count - 1]) ? dequantize(&state, args[WEIGHT_ARGUMENTS]) : NULL;
    release_operands(&state.operands);
    return result;
}
