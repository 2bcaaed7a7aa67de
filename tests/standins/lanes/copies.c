// Copies from memory straight to LDS. Each reads its source at once, and lands as late as the waits allow.
#include "copies.h"

#include <string.h>

#include "lds.h"
#include "waves.h"

enum { COPY_BYTES = 16, MAX_IN_FLIGHT = 63 }; // what the counters hold

typedef struct {
    char *to;
    size_t bytes;
    char data[COPY_BYTES];
} LaneCopy;

static struct {
    LaneCopy ring[MAX_IN_FLIGHT][MODEL_WAVE_SIZE];
    int started, landed;
} queues[MAX_WAVES];

void copies_start_group(void) {
    for (int wave = 0; wave < MAX_WAVES; wave++) queues[wave].started = queues[wave].landed = 0;
}

void copies_end_group(void) {
    for (int wave = 0; wave < MAX_WAVES; wave++)
        if (queues[wave].started != queues[wave].landed)
            fault("wave %d ended with a copy to LDS in flight", wave);
}

static void start_copy(void *const operands[MODEL_WAVE_SIZE]) {
    const int wave = current_wave();
    if (queues[wave].started - queues[wave].landed == MAX_IN_FLIGHT)
        fault("more copies are in flight than can be counted");
    LaneCopy *copies = queues[wave].ring[queues[wave].started++ % MAX_IN_FLIGHT];
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++) {
        copies[lane] = *(const LaneCopy *)operands[lane];
        lds_start_copy(copies[lane].to, copies[lane].bytes);
    }
}

// The LDS address is one for the wave, and lanes write one after another from it.
static void start_wave_copy(void *const operands[MODEL_WAVE_SIZE]) {
    char *first = ((const LaneCopy *)operands[0])->to;
    for (size_t lane = 0; lane < MODEL_WAVE_SIZE; lane++) {
        LaneCopy *own = operands[lane];
        if (own->to != first) fault("lanes 0 and %zu give a buffer load to LDS different addresses", lane);
        own->to += lane * own->bytes;
    }
    start_copy(operands);
}

void model_buffer_copy(ModelBuffer buffer, void *lds, int bytes, uint32_t offset, int other_offsets,
                       int line) {
    if (bytes != COPY_BYTES && bytes != sizeof(uint32_t) && bytes != 1)
        fault("a buffer load to LDS of %d bytes is not modelled", bytes);
    LaneCopy own = {
        lds, bytes == COPY_BYTES ? COPY_BYTES : sizeof(uint32_t), {0}}; // a byte is widened to a word
    model_buffer_load(buffer, offset, other_offsets, own.data, (size_t)bytes);
    across_wave(start_wave_copy, &own, line);
}

void model_async_copy(const void *from, void *lds, int offset, int line) {
    if (offset || (uintptr_t)from % COPY_BYTES) fault("an async copy has an offset, or is misaligned");
    LaneCopy own = {lds, COPY_BYTES, {0}};
    memcpy(own.data, from, COPY_BYTES);
    across_wave(start_copy, &own, line);
}

static void land_copies(void *const operands[MODEL_WAVE_SIZE]) {
    const int wave = current_wave(), left = *(const int *)operands[0];
    while (queues[wave].started - queues[wave].landed > left) {
        const LaneCopy *copies = queues[wave].ring[queues[wave].landed++ % MAX_IN_FLIGHT];
        for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++)
            lds_land_copy(copies[lane].to, copies[lane].data, copies[lane].bytes);
    }
}

void model_await_copies(int left, int line) { across_wave(land_copies, &left, line); }

// With gfx9's fields. Loads into registers share the chip's count, which only makes a wait cover more.
void model_waitcnt(int fields, int line) {
    model_await_copies((fields & 0xF) | (fields >> 14 & 3) << 4, line);
    if (!(fields >> 8 & 0xF)) model_fence(__ATOMIC_RELEASE, "workgroup", line);
}
