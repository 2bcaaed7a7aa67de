#include "binding/binding.h"

#include "binding/integers.h"
#include "binding/operands.h"
#include "ops/quantize/quantize.h"

typedef struct {
    Operands operands;
    const Tensor *first;
    Queue queue;
    QuantizeCall call;
} State;

// Each function takes its first tensor first and its stream last. release_operands() is due in any case.
static bool borrow_values(State *state, PyObject *const *args, Py_ssize_t count, const char *name) {
    return borrow_first(&state->operands, args[0], name, args[count - 1], &state->first);
}

static bool open_state(State *state) { return open_queue_for(&state->operands, &state->queue); }

static PyObject *run(State *state, const char *name) {
    describe_plain_call(state->operands.question, name, state->queue.device.target);
    if (!needs_run(&state->operands, &state->queue)) Py_RETURN_NONE;
    const int count = result_count(&state->call);
    const Tensor *results[3] = {NULL};
    char *places[3] = {NULL};
    for (int i = 0; i < count; i++) {
        if (!borrow_new_in_pieces(&state->operands, &state->call.results[i], &results[i])) return NULL;
        places[i] = results[i]->data;
    }
    Error error;
    PyThreadState *thread = PyEval_SaveThread();
    const bool done = quantize_run(&state->call, places, &state->queue, &error);
    PyEval_RestoreThread(thread);
    if (!done) return raise_error(&error);
    if (count == 1) return object_of(results[0]);
    PyObject *all = PyTuple_New(count);
    for (int i = 0; all && i < count; i++) PyTuple_SetItem(all, i, object_of(results[i]));
    return all;
}

static PyObject *finish(State *state, const char *name, bool is_checked) {
    PyObject *result = is_checked ? run(state, name) : NULL;
    release_operands(&state->operands);
    return result;
}

static Platform platform_of(const State *state) { return state->queue.device.target->platform; }

PyObject *py_quantize_mx(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, 4)) return NULL;
    State state;
    Error error;
    const char *format = NULL, *rounding = NULL;
    return finish(
        &state, "quantize_mx",
        borrow_values(&state, args, count, "x") && open_state(&state) &&
            optional_text(args[1], "format", &format) && optional_text(args[2], "rounding", &rounding) &&
            (check_quantize_mx(state.first, format, rounding, platform_of(&state), &state.call, &error) ||
             failed_with(&error)));
}

PyObject *py_dequantize_mx(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, 4)) return NULL;
    State state;
    Error error;
    const Tensor *scale = NULL;
    const char *out_dtype = NULL;
    return finish(
        &state, "dequantize_mx",
        borrow_values(&state, args, count, "data") &&
            borrow(&state.operands, args[1], "scale", INPUT, &scale) && open_state(&state) &&
            optional_text(args[2], "out_dtype", &out_dtype) &&
            (check_dequantize_mx(state.first, scale, out_dtype, &state.call, &error) || failed_with(&error)));
}

PyObject *py_quantize_block(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, 4)) return NULL;
    State state;
    Error error;
    int64_t block[2] = {0};
    const char *out_dtype = NULL;
    return finish(
        &state, "quantize_block",
        borrow_values(&state, args, count, "x") && open_state(&state) &&
            parse_pair((Argument){"block", "two ints, (rows, 128)", args[1]}, args[1], block) &&
            optional_text(args[2], "out_dtype", &out_dtype) &&
            (check_quantize_block(state.first, block, out_dtype, platform_of(&state), &state.call, &error) ||
             failed_with(&error)));
}

PyObject *py_quantize_tokens(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, 4)) return NULL;
    State state;
    Error error;
    const Tensor *scale = NULL;
    const char *out_dtype = NULL;
    return finish(
        &state, "quantize_tokens",
        borrow_values(&state, args, count, "x") &&
            borrow(&state.operands, args[1], "scale", OPTIONAL_INPUT, &scale) && open_state(&state) &&
            optional_text(args[2], "out_dtype", &out_dtype) &&
            (check_quantize_tokens(state.first, scale, out_dtype, platform_of(&state), &state.call, &error) ||
             failed_with(&error)));
}

PyObject *py_quantize(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!expect_arguments(count, 4)) return NULL;
    State state;
    Error error;
    int64_t block[2] = {0};
    const char *format = NULL;
    return finish(
        &state, "quantize",
        borrow_values(&state, args, count, "weight") && open_state(&state) &&
            optional_text(args[1], "format", &format) &&
            (args[2] == Py_None || parse_pair((Argument){"block", "two ints", args[2]}, args[2], block)) &&
            (check_quantize_weight(state.first, format, block, platform_of(&state), &state.call, &error) ||
             failed_with(&error)));
}
