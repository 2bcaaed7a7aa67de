#include <string.h>

#include "cpu/elements.h"
#include "ops/quantize/quantize.h"
#include "ops/scaled/expand.h"
#include "selftest/trial.h"

// More rows than a workgroup takes at once, and a partial block of each kind.
enum { ROWS = 70, K = 160, VALUE_BYTES = K * 2, SCALE_BYTES = 16 };

typedef struct {
    Conversion conversion;
    const char *format;
    int64_t block_rows;
} Case;

// The inputs and the outputs alike are all the rows' values, and then their scales.
static int64_t rows_of(const Trial *trial) { return (int64_t)trial->out / (VALUE_BYTES + SCALE_BYTES); }

// Read as bf16, fp8 or E8M0, these bytes are all finite, and of many sizes.
static void fill(const Trial *trial, char *block) {
    uint64_t seed = trial->end;
    for (size_t i = 0; i < trial->out; i++) {
        const int random = (int)next_random(&seed);
        block[i] = (char)((int64_t)i >= rows_of(trial) * VALUE_BYTES ? 120 + random % 16
                          : i % 2                                    ? (random & 0x83) | 0x3C
                                                                     : random & 0xF7);
    }
}

static Tensor matrix_at(char *data, DLDataType dtype, int64_t rows, int64_t columns) {
    return (Tensor){.name = "x",
                    .data = data,
                    .dtype = dtype,
                    .rank = 2,
                    .shape = {rows, columns},
                    .strides = {columns, 1}};
}

static bool run(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const Case *shape = trial->layout;
    const DLDataType byte = {kDLUInt, 8, 1}, e4m3 = {kDLFloat8_e4m3fn, 8, 1};
    const bool is_packed = strcmp(shape->format, "mxfp4") == 0;
    const int64_t rows = rows_of(trial), scales = rows * VALUE_BYTES;
    const Tensor x = matrix_at(block, dtype_of(BF16), rows, K),
                 scale = matrix_at(block + scales, byte, rows, K / MX_BLOCK);
    const Tensor data = is_packed ? matrix_at(block, byte, rows, K / 2) : matrix_at(block, e4m3, rows, K);
    char *out = block + trial->out;
    const int64_t block_shape[] = {shape->block_rows, SCALE_BLOCK};
    QuantizeCall call;
    const bool checked =
        shape->conversion == TO_MX     ? check_quantize_mx(&x, shape->format, "rceil", CPU, &call, error)
        : shape->conversion == FROM_MX ? check_dequantize_mx(&data, &scale, NULL, &call, error)
        : shape->conversion == TO_TOKENS
            ? check_quantize_tokens(&x, NULL, shape->format, CPU, &call, error)
            : check_quantize_block(&x, block_shape, shape->format, CPU, &call, error);
    return checked && quantize_run(&call, (char *const[]){out, out + scales, NULL}, queue, error);
}

// The codes take at most half of the values' room, and the scales and the third result follow them.
static bool run_weights(const Trial *trial, char *block, const char *variant, const Queue *queue,
                        Error *error) {
    const Case *shape = trial->layout;
    const int64_t rows = rows_of(trial), room = round_up(rows * K / 4, PIECE_BYTES);
    const Tensor weight = matrix_at(block, dtype_of(BF16), rows, K);
    char *out = block + trial->out;
    int64_t block_shape[] = {shape->block_rows, strcmp(shape->format, "nvfp4") == 0 ? NV_BLOCK : 64};
    QuantizeCall call;
    return check_quantize_weight(&weight, shape->format, block_shape, CPU, &call, error) &&
           quantize_run(&call, (char *const[]){out, out + rows * K, out + rows * K + room}, queue, error);
}

bool selftest_weights(const Tester *tester) {
    static const Case cases[] = {
        {TO_CODES, "int4", 1}, {TO_CODES, "int8", 0}, {TO_CODES, "fp8", 32}, {TO_CODES, "nvfp4", 1}};
    const size_t bytes = (size_t)grid_size(tester) * ROWS * (VALUE_BYTES + SCALE_BYTES);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Trial trial = {.layout = &cases[i],
                       .out = bytes,
                       .end = 2 * bytes,
                       .is_bytes = true,
                       .out_pitch = K,
                       .fill = fill,
                       .run = run_weights};
        append(&trial.name, "%s", cases[i].format);
        if (!run_trial(tester, &trial)) return false;
    }
    return true;
}

// It takes those bytes for int4, with a bf16 scale and a zero point for each 32.
static bool run_expand(const Trial *trial, char *block, const char *variant, const Queue *queue,
                       Error *error) {
    const int64_t rows = rows_of(trial);
    const Tensor codes = matrix_at(block, BYTE_DTYPE, rows, K / 2),
                 scales = matrix_at(block, dtype_of(BF16), rows, K / MX_BLOCK),
                 zeros = matrix_at(block + rows * VALUE_BYTES, BYTE_DTYPE, rows, K / MX_BLOCK);
    GivenOperand weight = {.codes = &codes, .scales = &scales, .zeros = &zeros, .description.format = "int4"};
    Tensor result;
    if (!expand_check(&weight, NULL, CPU, &result, error)) return false;
    result.data = block + trial->out;
    return expand_run(&weight, &result, queue, error);
}

bool selftest_expand(const Tester *tester) {
    const size_t bytes = (size_t)grid_size(tester) * ROWS * (VALUE_BYTES + SCALE_BYTES);
    const Trial trial = {.name = {"int4"},
                         .out = bytes,
                         .end = 2 * bytes,
                         .is_bytes = true,
                         .out_pitch = K,
                         .fill = fill,
                         .run = run_expand};
    return run_trial(tester, &trial);
}

bool selftest_quantize(const Tester *tester) {
    static const struct {
        const char *variant;
        Case shape;
    } cases[] = {
        {"to_mx", {TO_MX, "mxfp8", 1}},
        {"to_mx", {TO_MX, "mxfp8_e5m2", 1}},
        {"to_mx", {TO_MX, "mxfp4", 1}},
        {"from_mx", {FROM_MX, "mxfp8", 1}},
        {"from_mx", {FROM_MX, "mxfp4", 1}},
        {"rows", {TO_BLOCKS, "float8_e4m3fn", 1}},
        {"rows", {TO_BLOCKS, "float8_e4m3fnuz", 1}},
        {"tiles", {TO_BLOCKS, "float8_e4m3fn", 67}},
        {"tokens", {TO_TOKENS, "int8", 1}},
        {"tokens", {TO_TOKENS, "float8_e4m3fn", 1}},
    };
    const size_t bytes = (size_t)grid_size(tester) * ROWS * (VALUE_BYTES + SCALE_BYTES);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Trial trial = {.layout = &cases[i].shape,
                       .out = bytes,
                       .end = 2 * bytes,
                       .is_bytes = true,
                       .out_pitch = K,
                       .fill = fill,
                       .run = run};
        append(&trial.name, "%s", cases[i].shape.format);
        if (strcmp(cases[i].variant, tester->variant.chars) == 0 && !run_trial(tester, &trial)) return false;
    }
    return true;
}
