#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>
#include <stdbool.h>

static bool forked;

static void note_fork(void) { forked = true; }

// At load time, because another library may start the shared pool before amdkern's first call.
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

int cpu_threads(void) { return forked ? 1 : omp_get_max_threads(); }

// Threads take the caller's rounding and denormal modes, or a result would depend on which one computed it.
void run_on_threads(int threads, void (*work)(const void *context, int thread), const void *context) {
    fenv_t callers;
    fegetenv(&callers);
#pragma omp parallel num_threads(threads)
    {
        const int thread = omp_get_thread_num();
        fenv_t own;
        if (thread) {
            fegetenv(&own);
            fesetenv(&callers);
        }
        work(context, thread);
        if (thread) fesetenv(&own);
    }
}

fenv_t use_default_float_modes(void) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    return callers;
}
