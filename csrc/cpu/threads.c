#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool forked;

static void note_fork(void) { forked = true; }

// Linux flags a process that was forked and has not run a new program since.
static bool was_forked_before_loading(void) {
    enum { PF_FORKNOEXEC = 0x40, FLAGS_FIELD = 7 };
    char line[512] = "";
    FILE *stat = fopen("/proc/self/stat", "re");
    if (!stat) return false;
    line[fread(line, 1, sizeof line - 1, stat)] = '\0';
    fclose(stat);
    const char *field = strrchr(line, ')'); // which ends the program's name
    for (int i = 0; field && i < FLAGS_FIELD; i++) field = strchr(field + 1, ' ');
    return field && strtoul(field, NULL, 10) & PF_FORKNOEXEC;
}

// OpenMP's pool does not survive a fork, and another library may have started it before amdkern's first call.
__attribute__((constructor)) static void watch_forks(void) {
    forked = was_forked_before_loading();
    pthread_atfork(NULL, NULL, note_fork);
}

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
