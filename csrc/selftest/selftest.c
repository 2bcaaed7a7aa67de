#include "selftest/selftest.h"

#include <stdlib.h>
#include <string.h>

// As many workgroups as the chip can hold at once, so that waves compete as they do in real work.
static void fill_the_chip(Tester *tester) {
    enum { LARGE_TILE = 256 * 128, MOST_DOWN = 16 };
    const int units = gpu_device(tester->gpu)->units;
    const int64_t workgroups =
        (int64_t)units * (tester->tile_rows * tester->tile_columns >= LARGE_TILE ? 2 : 8);
    tester->down = smaller(MOST_DOWN, units);
    tester->across = ceil_div(workgroups, tester->down);
}

// From OPERATION_VARIANT or OPERATION_VARIANT_TYPE, where a tile's variant ends with its rows and columns.
static void parse_kernel(const char *kernel, Tester *tester) {
    const char *variant = strchr(kernel, '_') + 1, *last = strrchr(kernel, '_');
    tester->type = strcmp(last, "_fp16") == 0 ? FP16 : BF16;
    const bool is_typed = tester->type == FP16 || strcmp(last, "_bf16") == 0;
    append(&tester->variant, "%.*s", is_typed ? (int)(last - variant) : (int)strlen(variant), variant);
    const char *tile = strrchr(tester->variant.chars, '_');
    char *end = NULL;
    tester->tile_rows = tile && strchr(tile, 'x') ? (int)strtol(tile + 1, &end, 10) : 0;
    if (tester->tile_rows) {
        tester->tile_columns = (int)strtol(end + 1, NULL, 10);
        append(&tester->variant, "_split1"); // or so few tiles would be split, and no pipeline would fill
    }
}

static bool has_kernel(const Gpu *gpu, const char *kernel) {
    const BuiltTarget *built = gpu_kernels(gpu);
    for (int i = 0; i < built->count; i++)
        if (strcmp(built->objects[i].kernel, kernel) == 0) return true;
    return false;
}

typedef bool Selftest(const Tester *tester);

static const struct {
    const char *prefix;
    Selftest *selftest;
} selftests[] = {
#define OPERATION(name, kernels) kernels
#define KERNELS(prefix, test) {prefix, selftest_##test},
#include "ops/ops.def"
#undef KERNELS
#undef OPERATION
};

// Null if there is none.
static Selftest *selftest_of(const char *kernel, Tester *tester) {
    if (strcmp(kernel, "scaled_dequantize") == 0) kernel = "scaled_widened8_128x128"; // which needs that pass
    for (size_t i = 0; i < sizeof selftests / sizeof *selftests; i++) {
        if (!after_prefix(kernel, selftests[i].prefix)) continue;
        parse_kernel(kernel, tester);
        return selftests[i].selftest;
    }
    // The passes before and after the engine are tested with a convolution that needs them.
    const bool reduces = strcmp(kernel, "tile_reduce") == 0;
    if (!reduces && strcmp(kernel, "tile_pack") != 0) return NULL;
    append(&tester->variant, "uniform_64x64_split%d", reduces ? 3 : 1);
    tester->tile_rows = tester->tile_columns = 64;
    return selftest_conv;
}

bool selftest_kernel(Place place, const char *kernel, int stress_runs, Verdict *verdict, Error *error) {
    Tester tester = {.gpu = open_gpu(place, error),
                     .runs = (int)larger(stress_runs, 1),
                     .down = 1,
                     .across = 1,
                     .verdict = verdict,
                     .error = error};
    if (!tester.gpu) return false;
    if (!has_kernel(tester.gpu, kernel)) return FAIL(error, VALUE_ERROR, "there is no kernel %.64s", kernel);
    Selftest *selftest = selftest_of(kernel, &tester);
    if (!selftest) return FAIL(error, VALUE_ERROR, "there is no self-test for %s", kernel);
    if (stress_runs) fill_the_chip(&tester);
    return selftest(&tester);
}
