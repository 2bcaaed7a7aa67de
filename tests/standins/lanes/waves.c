#include "waves.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include "banks.h"
#include "copies.h"
#include "lds.h"
#include "tensors.h"

// Not a power of two, which would put the tops of all stacks in the same cache sets.
enum { STACK_BYTES = 32 * 1024 + 320 };

typedef struct {
    WaveInstruction *instruction; // null at the kernel's end
    int line;
} Stop;

typedef struct {
    jmp_buf registers;
    bool started;
    Stop stop;
} Lane;

static Lane lanes[MAX_THREADS];
static _Alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
static void *operands_of[MAX_THREADS];
static jmp_buf scheduler, grid_start;

static struct {
    const ModelKernel *kernel;
    const void *args;
    unsigned group[2];
    int thread;
    char fault[400];
} now;

// libc's own _longjmp. ASan's makes a system call and forgets the stack's red zones, at every switch.
static void (*switch_to)(jmp_buf registers, int value);

__attribute__((constructor)) static void find_switch(void) {
    *(void **)&switch_to = dlsym(dlopen(LIBC_SO, RTLD_LAZY), "_longjmp");
}

unsigned model_thread_id(void) { return (unsigned)now.thread; }
unsigned model_group_id(int axis) { return now.group[axis]; }
int current_wave(void) { return now.thread / MODEL_WAVE_SIZE; }

void fault(const char *format, ...) {
    const int used =
        snprintf(now.fault, sizeof now.fault, "lane model, workgroup (%u, %u): ", now.group[0], now.group[1]);
    va_list values;
    va_start(values, format);
    vsnprintf(now.fault + used, sizeof now.fault - (size_t)used, format, values);
    va_end(values);
    _longjmp(grid_start, 1);
}

static void run_lane(int thread);

// Each lane hands over to the next, and the last to the scheduler.
void across_wave(WaveInstruction *instruction, void *operands, int line) {
    Lane *lane = &lanes[now.thread];
    lane->stop = (Stop){instruction, line};
    operands_of[now.thread] = operands;
    if (_setjmp(lane->registers)) return;
    if ((now.thread + 1) % MODEL_WAVE_SIZE) run_lane(now.thread + 1);
    switch_to(scheduler, 1);
}

static void barrier(void *const operands[MODEL_WAVE_SIZE]) {}
void model_await_barrier(int line) { across_wave(barrier, NULL, line); }

void model_barrier(int line) {
    if (now.thread % MODEL_WAVE_SIZE == MODEL_WAVE_SIZE - 1) lds_barrier_signalled(); // the last to run
    model_await_barrier(line);
}

static void lane_main(void) {
    for (;;) {
        now.kernel->enter(now.args);
        across_wave(NULL, NULL, 0);
    }
}

// A context only starts a fibre: swapcontext would make a system call at every switch.
static void start_lane(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&context, lane_main, 0);
    lanes[thread].started = true;
    setcontext(&context);
}

static void run_lane(int thread) {
    now.thread = thread;
    if (lanes[thread].started) switch_to(lanes[thread].registers, 1);
    start_lane(thread);
}

static void run_lanes_from(int first) {
    if (!_setjmp(scheduler)) run_lane(first);
}

// Runs a wave as far ahead of the others as it can get. Returns whether it stopped at a barrier.
static bool run_wave(int wave) {
    const int first = wave * MODEL_WAVE_SIZE;
    for (;;) {
        run_lanes_from(first);
        banks_count_conflicts();
        const Stop stop = lanes[first].stop;
        for (int lane = 1; lane < MODEL_WAVE_SIZE; lane++) {
            const Stop other = lanes[first + lane].stop;
            if (other.instruction != stop.instruction || other.line != stop.line)
                fault("lanes 0 and %d of wave %d diverge at an instruction that needs both (lines %d and %d)",
                      lane, wave, stop.line, other.line);
        }
        if (!stop.instruction || stop.instruction == barrier) return stop.instruction == barrier;
        stop.instruction(&operands_of[first]);
    }
}

// Hostile orders: the first wave and the direction change from one barrier to the next.
static void run_group(unsigned turn) {
    const int waves = now.kernel->threads / MODEL_WAVE_SIZE;
    lds_start_group();
    copies_start_group();
    banks_start_group();
    for (;; turn++) {
        int waiting = 0;
        for (int i = 0; i < waves; i++)
            waiting += run_wave(((turn % 2 ? i : waves - 1 - i) + (int)(turn / 2 % MAX_WAVES)) % waves);
        if (!waiting) break;
        if (waiting < waves)
            fault("%d of %d waves ended while the others wait at a barrier", waves - waiting, waves);
        lds_barrier_passed(waves);
    }
    copies_end_group();
    banks_end_group();
}

const char *run_grid(const ModelKernel *kernel, const void *args, unsigned groups_x, unsigned groups_y,
                     unsigned cluster) {
    now.kernel = kernel;
    now.args = args;
    if (_setjmp(grid_start)) {
        memset(lanes, 0, sizeof lanes); // they stopped in mid-kernel
        return now.fault;
    }
    for (unsigned y = groups_y; y--;) // backwards, as nothing promises an order
        for (unsigned x = groups_x; x--;) {
            now.group[0] = x;
            now.group[1] = y;
            tensors_start_group(x % cluster, cluster);
            run_group(x + y);
            tensors_end_group();
        }
    return NULL;
}
