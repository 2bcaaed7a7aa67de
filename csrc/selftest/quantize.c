#include <string.h>

#include "cpu/elements.h"
#include "ops/quantize/quantize.h"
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
    return checked &&
           quantize_run(&call, out, shape->conversion == FROM_MX ? NULL : out + scales, queue, error);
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
