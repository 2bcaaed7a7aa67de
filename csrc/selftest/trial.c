#include "selftest/trial.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cpu/elements.h"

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

// Run 0 is held to the CPU's result, and each later one to the very bits of run 0.
static void compare(const Trial *trial, int run, const char *got, const char *wanted, Verdict *verdict) {
    const size_t bytes = trial->is_bytes ? 1 : (size_t)element_bytes(trial->out_type),
                 end = trial->end - trial->out;
    verdict->checked += (int64_t)(end / bytes);
    if (memcmp(got, wanted, end) == 0) return;
    for (size_t at = 0; at < end; at += bytes) {
        const bool is_right = trial->is_bytes || run ? memcmp(got + at, wanted + at, bytes) == 0
                                                     : agrees(trial->out_type, got + at, wanted + at);
        if (is_right || verdict->wrong++) continue;
        const int64_t index = (int64_t)(at / bytes);
        append(&verdict->first_wrong, "%s: out[%" PRId64 ", %" PRId64 "] is %g, not %g", trial->name.chars,
               index / trial->out_pitch, index % trial->out_pitch, value_at(trial, got + at),
               value_at(trial, wanted + at));
        if (run) append(&verdict->first_wrong, " as in the first run; this is run %d", run + 1);
    }
}

// `block` holds the CPU's result, and then the GPU's first. `got` has room for the output alone.
static bool run_on_gpu(const Tester *tester, const Trial *trial, char *block, char *got, char *memory) {
    Gpu *gpu = tester->gpu;
    Error *error = tester->error;
    const Queue queue = {.device = *gpu_device(gpu), .gpu = gpu, .synchronous = true};
    const size_t out_bytes = trial->end - trial->out;
    for (int run = 0; run < tester->runs; run++) {
        memset(got, NAN_BYTE, out_bytes); // or a store that is lost would leave the last run's value
        if (!gpu_copy(gpu, memory + trial->out, got, out_bytes, TO_DEVICE, error) ||
            !trial->run(trial, memory, tester->variant.chars, &queue, error) ||
            !gpu_copy(gpu, got, memory + trial->out, out_bytes, TO_HOST, error))
            return false;
        compare(trial, run, got, block + trial->out, tester->verdict);
        if (!run) memcpy(block + trial->out, got, out_bytes);
    }
    return true;
}

bool run_trial(const Tester *tester, const Trial *trial) {
    Error *error = tester->error;
    const size_t bytes = 2 * trial->end - trial->out;
    char *block = malloc(bytes);
    if (!block) return FAIL(error, MEMORY_ERROR, "no memory for the self-test's %zu bytes", bytes);
    memset(block, NAN_BYTE, trial->end);
    trial->fill(trial, block);

    void *memory = NULL;
    Queue cpu;
    const bool ran = gpu_allocate(tester->gpu, &memory, trial->end, error) &&
                     gpu_copy(tester->gpu, memory, block, trial->out, TO_DEVICE, error) &&
                     imagine_queue(cpu_target.name, &cpu, error) &&
                     trial->run(trial, block, NULL, &cpu, error) &&
                     run_on_gpu(tester, trial, block, block + trial->end, memory);
    if (memory) gpu_release(tester->gpu, memory);
    free(block);
    return ran;
}
