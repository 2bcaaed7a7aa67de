#include <inttypes.h>
#include <stdlib.h>

#include "cpu/elements.h"
#include "ops/trial.h"

enum { NAN_BYTE = 0xFF };

uint32_t next_random(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 33);
}

void fill_with_integers(ElementType type, MatrixView matrix, int64_t rows, int64_t columns, uint64_t *seed) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            write_element(type, element_at(type, matrix, row, column),
                          (float)((int)(next_random(seed) % 9) - 4));
}

static bool run_on_gpu(const Tester *tester, const Trial *trial, char *block) {
    Gpu *gpu = tester->gpu;
    Error *error = tester->error;
    void *memory = NULL;
    if (!gpu_allocate(gpu, &memory, trial->end, error)) return false;
    const Queue queue = {*gpu_device(gpu), gpu, NULL, true};
    const bool ran = gpu_copy(gpu, memory, block, trial->end, TO_DEVICE, error) &&
                     trial->run(trial, memory, tester->variant.chars, &queue, error) &&
                     gpu_copy(gpu, block, memory, trial->end, TO_HOST, error);
    gpu_release(gpu, memory);
    return ran;
}

// Matrix units need not round as IEEE does, even on integers, so equal bits would be too much to ask.
static bool agrees(ElementType type, const char *got, const char *wanted) {
    if (memcmp(got, wanted, (size_t)element_bytes(type)) == 0) return true;
    const float right = read_element(type, wanted), last_place = type == FP32   ? 0
                                                                 : type == FP16 ? 0x1p-10F
                                                                                : 0x1p-7F;
    return fabsf(read_element(type, got) - right) <= 0x1p-4F + fabsf(right) * last_place;
}

static float value_at(const Trial *trial, const char *address) {
    return trial->is_bytes ? (float)(uint8_t)*address : read_element(trial->out_type, address);
}

static void compare(const Trial *trial, const char *got, const char *wanted, Verdict *verdict) {
    const size_t bytes = trial->is_bytes ? 1 : (size_t)element_bytes(trial->out_type);
    for (size_t at = trial->out; at < trial->end; at += bytes, verdict->checked++) {
        const bool is_right =
            trial->is_bytes ? got[at] == wanted[at] : agrees(trial->out_type, got + at, wanted + at);
        if (is_right || verdict->wrong++) continue;
        const int64_t index = (int64_t)((at - trial->out) / bytes);
        append(&verdict->first_wrong, "%s: out[%" PRId64 ", %" PRId64 "] is %g, not %g", trial->name.chars,
               index / trial->out_pitch, index % trial->out_pitch, value_at(trial, got + at),
               value_at(trial, wanted + at));
    }
}

bool run_trial(const Tester *tester, const Trial *trial) {
    char *wanted = malloc(2 * trial->end);
    if (!wanted)
        return FAIL(tester->error, MEMORY_ERROR, "no memory for the self-test's %zu bytes", 2 * trial->end);
    char *got = wanted + trial->end;
    memset(wanted, NAN_BYTE, trial->end);
    trial->fill(trial, wanted);
    memcpy(got, wanted, trial->end);

    const Queue cpu = {.device = {&cpu_target, 1, 0, INT64_MAX}};
    const bool ran = trial->run(trial, wanted, NULL, &cpu, tester->error) && run_on_gpu(tester, trial, got);
    if (ran) compare(trial, got, wanted, tester->verdict);
    free(wanted);
    return ran;
}

// From OPERATION_VARIANT or OPERATION_VARIANT_TYPE, where a tile's variant ends with its rows and columns.
static bool parse_kernel(const char *kernel, const char *operation, Tester *tester) {
    const char *variant = after_prefix(kernel, operation), *last = strrchr(kernel, '_');
    if (!variant) return false;
    tester->type = strcmp(last, "_fp16") == 0 ? FP16 : BF16;
    const bool is_typed = tester->type == FP16 || strcmp(last, "_bf16") == 0;
    append(&tester->variant, "%.*s", is_typed ? (int)(last - variant) : (int)strlen(variant), variant);
    const char *tile = strrchr(tester->variant.chars, '_');
    char *end = NULL;
    tester->tile_rows = tile ? (int)strtol(tile + 1, &end, 10) : 0;
    if (tester->tile_rows) {
        tester->tile_columns = (int)strtol(end + 1, NULL, 10);
        append(&tester->variant, "_split1"); // or so few tiles would be split, and no pipeline would fill
    }
    return true;
}

static bool has_kernel(const Gpu *gpu, const char *kernel) {
    const BuiltTarget *built = gpu_kernels(gpu);
    for (int i = 0; i < built->count; i++)
        if (strcmp(built->objects[i].kernel, kernel) == 0) return true;
    return false;
}

bool selftest_kernel(Place place, const char *kernel, Verdict *verdict, Error *error) {
    Tester tester = {.gpu = open_gpu(place, error), .verdict = verdict, .error = error};
    if (!tester.gpu) return false;
    if (!has_kernel(tester.gpu, kernel)) return FAIL(error, VALUE_ERROR, "there is no kernel %.64s", kernel);
    if (parse_kernel(kernel, "wvsplitk_", &tester)) return selftest_skinny(&tester);
    if (parse_kernel(kernel, "dense_", &tester)) return selftest_dense(&tester);
    if (parse_kernel(kernel, "conv_", &tester)) return selftest_conv(&tester);
    if (parse_kernel(kernel, "quantize_", &tester)) return selftest_quantize(&tester);
    if (parse_kernel(kernel, "moe_", &tester)) return selftest_moe(&tester);
    if (strcmp(kernel, "scaled_shuffle") == 0) return selftest_shuffle(&tester);
    if (strcmp(kernel, "scaled_widen") == 0) kernel = "scaled_widened8_128x128"; // which needs that pass
    if (parse_kernel(kernel, "scaled_", &tester)) return selftest_scaled(&tester);
    // The passes before and after the engine are tested with a convolution that needs them.
    const bool reduces = strcmp(kernel, "tile_reduce") == 0;
    if (!reduces && strcmp(kernel, "tile_pack") != 0)
        return FAIL(error, VALUE_ERROR, "there is no self-test for %s", kernel);
    append(&tester.variant, "uniform_64x64_split%d", reduces ? 3 : 1);
    tester.tile_rows = tester.tile_columns = 64;
    return selftest_conv(&tester);
}
