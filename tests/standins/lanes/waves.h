// Runs a grid, a workgroup at a time. For the model's own files, and one thread at a time.
#pragma once

#include "model.h"

enum { MAX_THREADS = 1024, MAX_WAVES = MAX_THREADS / MODEL_WAVE_SIZE };

// Returns null, or the text of the fault that stopped the kernel.
const char *run_grid(const ModelKernel *kernel, const void *args, unsigned groups_x, unsigned groups_y,
                     unsigned cluster);

// Waits for the wave, then runs `instruction` once over what each of its lanes passed.
typedef void WaveInstruction(void *const operands[MODEL_WAVE_SIZE]);
void across_wave(WaveInstruction *instruction, void *operands, int line);

int current_wave(void);
void model_await_barrier(int line); // the second half of a barrier

_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
