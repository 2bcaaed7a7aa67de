#pragma once

#include <fenv.h>

// OpenMP's thread count, or 1 in a forked child, where GNU OpenMP would wait for threads that are gone.
int cpu_threads(void);

// One OpenMP region, in which `work` may share out loops.
void run_on_threads(int threads, void (*work)(const void *context, int thread), const void *context);

// For the scaled formats, whose least scale is a subnormal and whose codes are defined by rounding to
// nearest. Returns the caller's modes, to give back to fesetenv().
fenv_t use_default_float_modes(void);
