// gfx1250's tensor data mover, and the barriers that kernels write in assembly.
//
// Workgroups run one at a time, so a multicast fills only its own LDS. What is checked is the protocol: all
// of a cluster ask for the same boxes between the same cluster barriers, and none before its peers have done
// reading.
#include "tensors.h"

#include <string.h>

#include "lds.h"
#include "waves.h"

enum { MAX_IN_FLIGHT = 8, MAX_BOX_BYTES = 128 * 128, TENSOR_WAVES = 4 };

typedef struct {
    char *to;
    size_t run_bytes, runs, pitch;
    char data[MAX_BOX_BYTES];
} BoxCopy;

static BoxCopy rings[TENSOR_WAVES][MAX_IN_FLIGHT];

static struct {
    unsigned place, size, cluster_signals;
    struct {
        unsigned started, landed, cluster_waits;
        bool peers_have_read;
        uint64_t requests; // a digest
    } waves[MAX_WAVES];
} group;

void tensors_start_group(unsigned place, unsigned size) {
    memset(&group, 0, sizeof group);
    group.place = place;
    group.size = size;
}

void tensors_end_group(void) {
    static uint64_t of_peer;
    uint64_t requests = group.cluster_signals;
    for (int wave = 0; wave < MAX_WAVES; wave++) {
        if (group.waves[wave].started != group.waves[wave].landed)
            fault("wave %d ended with a tensor copy in flight", wave);
        if (wave < TENSOR_WAVES && group.waves[wave].cluster_waits != group.cluster_signals)
            fault("wave %d waited at %u cluster barriers, and its workgroup signalled %u", wave,
                  group.waves[wave].cluster_waits, group.cluster_signals);
        requests = requests * 31 + group.waves[wave].requests;
    }
    if (group.place + 1 < group.size && requests != of_peer)
        fault("a cluster's workgroups ask for different multicasts");
    of_peer = requests;
}

static void note_multicast(const uint32_t *words, unsigned mask) {
    const int wave = current_wave();
    if (mask != (1U << group.size) - 1 || group.size == 1)
        fault("the multicast mask %#x is not that of a cluster of %u", mask, group.size);
    if (!group.waves[wave].peers_have_read)
        fault("LDS race: wave %d multicasts with no cluster barrier since its workgroup's", wave);
    uint64_t *digest = &group.waves[wave].requests;
    for (int i = 0; i < 12; i++)
        *digest = (*digest + words[i] + group.waves[wave].cluster_waits) * 0x100000001B3U;
}

// Two axes of bytes. Where sources disagree on a value, it is refused.
static void start_box(void *const operands[MODEL_WAVE_SIZE]) {
    const uint32_t *ends = operands[0], *shape = ends + 4;
    for (int lane = 1; lane < MODEL_WAVE_SIZE; lane++)
        if (memcmp(operands[lane], ends, 12 * sizeof *ends) != 0)
            fault("lanes 0 and %d give different tensor descriptors", lane);
    const int wave = current_wave();
    const size_t valid_width = shape[1] >> 16 | shape[2] << 16,
                 valid_height = shape[2] >> 16 | shape[3] << 16;
    const size_t width = shape[3] >> 16, height = shape[4], interval = 8U << (shape[0] >> 22 & 7);
    const bool pads = shape[0] >> 20 & 1;
    if (ends[0] != 1 || ends[3] >> 25 != 2U << 5 || shape[0] >> 16 & 0xF || shape[6] || shape[7] || !width ||
        width % 4 || width * height > MAX_BOX_BYTES || wave >= TENSOR_WAVES ||
        (pads && (width % interval || interval == 8 || !(shape[0] >> 25))))
        fault("a tensor descriptor is invalid, or not modelled");
    if (!valid_width || !valid_height || (!shape[5] && valid_height > 1))
        fault("a tensor descriptor has an extent or a stride of zero");
    if (shape[0] & 0xFFFF) note_multicast(ends, shape[0] & 0xFFFF);
    if (group.waves[wave].started - group.waves[wave].landed == MAX_IN_FLIGHT)
        fault("more tensor copies are in flight than are modelled");

    BoxCopy *box = &rings[wave][group.waves[wave].started++ % MAX_IN_FLIGHT];
    const char *from = (const char *)(ends[2] | (uintptr_t)(ends[3] % (1U << 25)) << 32);
    box->to = lds_at(ends[1]);
    box->run_bytes = pads ? interval : width;
    box->runs = width * height / box->run_bytes;
    box->pitch = box->run_bytes + (pads ? 4 * ((shape[0] >> 25) + 1) : 0);
    memset(box->data, 0, width * height);
    for (size_t row = 0; row < height && row < valid_height; row++)
        memcpy(box->data + row * width, from + row * shape[5], valid_width < width ? valid_width : width);
    for (size_t run = 0; run < box->runs; run++) lds_start_copy(box->to + run * box->pitch, box->run_bytes);
}

void model_tensor_copy(const void *ends, const void *shape, int line) {
    uint32_t words[12];
    memcpy(words, ends, 4 * sizeof *words);
    memcpy(words + 4, shape, 8 * sizeof *words);
    across_wave(start_box, words, line);
}

static void land_boxes(void *const operands[MODEL_WAVE_SIZE]) {
    const int wave = current_wave();
    while (group.waves[wave].started - group.waves[wave].landed > *(const unsigned *)operands[0]) {
        const BoxCopy *box = &rings[wave][group.waves[wave].landed++ % MAX_IN_FLIGHT];
        for (size_t run = 0; run < box->runs; run++)
            lds_land_copy(box->to + run * box->pitch, box->data + run * box->run_bytes, box->run_bytes);
    }
}

void model_await_tensors(int left, int line) { across_wave(land_boxes, &left, line); }

static void signal_barrier(void *const operands[MODEL_WAVE_SIZE]) {
    group.waves[current_wave()].peers_have_read = false;
    lds_barrier_signalled();
}

static void signal_cluster(void *const operands[MODEL_WAVE_SIZE]) {
    if (group.size == 1) fault("a kernel with a cluster barrier was launched with no cluster");
    group.cluster_signals++;
}

static void await_cluster(void *const operands[MODEL_WAVE_SIZE]) {
    group.waves[current_wave()].cluster_waits++;
    group.waves[current_wave()].peers_have_read = true;
}

void model_assembly(const char *text, int line) {
    if (strcmp(text, "s_barrier_signal -1") == 0)
        across_wave(signal_barrier, NULL, line);
    else if (strcmp(text, "s_barrier_wait -1") == 0)
        model_await_barrier(line);
    else if (strcmp(text, "s_barrier_signal -3") == 0)
        across_wave(signal_cluster, NULL, line);
    else if (strcmp(text, "s_barrier_wait -3") == 0)
        across_wave(await_cluster, NULL, line);
    else if (strstr(text, "s_prefetch_inst") != text)
        fault("%s is not modelled", text);
}
