#include "lds.h"

#include <stdlib.h>
#include <string.h>

#include "banks.h"
#include "waves.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern char __start_model_lds[], __stop_model_lds[];
// NOLINTEND(bugprone-reserved-identifier)

enum { WORD = 4, POISON = 0xFF }; // a NaN in every format

// A wave's accesses are pending until it waits for them, and ordered before other waves' only by a barrier
// after that wait. Each access is stamped with the number of waits that its wave has made.
static uint32_t waits[MAX_WAVES], ordered_below[MAX_WAVES], signalled[MAX_WAVES];
static uint32_t group_number, barriers_passed;

typedef struct {
    uint32_t group, writer, written, read[MAX_WAVES]; // a stamp of zero is no access
    bool copy_in_flight;
    uint32_t copy_ordered_at; // the count of barriers from which other waves may see a copy that has landed
} History;
static History *histories; // one for each word

char *lds_at(size_t address) { return __start_model_lds + address; }
uint32_t model_lds_address(const void *pointer) {
    return (uint32_t)((const char *)pointer - __start_model_lds);
}

void lds_barrier_signalled(void) {
    if (signalled[current_wave()]) fault("wave %d signals a barrier twice", current_wave());
    signalled[current_wave()] = waits[current_wave()];
}

void lds_barrier_passed(int waves) {
    for (int wave = 0; wave < waves; wave++) {
        if (!signalled[wave]) fault("wave %d waits at a barrier that it has not signalled", wave);
        ordered_below[wave] = signalled[wave];
        signalled[wave] = 0;
    }
    barriers_passed++;
}

static void wait_for_lds(void *const operands[MODEL_WAVE_SIZE]) { waits[current_wave()]++; }

void model_fence(int order, const char *scope, int line) {
    const bool reaches_other_waves = strcmp(scope, "wavefront") != 0 && strcmp(scope, "singlethread") != 0;
    if (order != __ATOMIC_ACQUIRE && reaches_other_waves) across_wave(wait_for_lds, NULL, line);
}

static void check_word(size_t word, bool is_write) {
    History *history = &histories[word];
    const uint32_t wave = (uint32_t)current_wave();
    if (history->group != group_number) {
        *history = (History){.group = group_number};
        memset(__start_model_lds + word * WORD, POISON, WORD);
    }
    if (history->copy_in_flight)
        fault("LDS race: wave %u %s where wave %u has a copy in flight", wave, is_write ? "writes" : "reads",
              history->writer);
    if (history->writer != wave &&
        (history->written >= ordered_below[history->writer] || history->copy_ordered_at > barriers_passed))
        fault("LDS race: wave %u %s what wave %u wrote, with no wait and barrier between", wave,
              is_write ? "overwrites" : "reads", history->writer);
    if (!is_write) {
        history->read[wave] = waits[wave];
        return;
    }
    for (uint32_t other = 0; other < MAX_WAVES; other++)
        if (other != wave && history->read[other] >= ordered_below[other])
            fault("LDS race: wave %u overwrites what wave %u read, with no wait and barrier between", wave,
                  other);
    history->writer = wave;
    history->written = waits[wave];
}

void lds_start_group(void) {
    const size_t bytes = (uintptr_t)__stop_model_lds - (uintptr_t)__start_model_lds;
    if (!histories) histories = calloc(bytes / WORD + 1, sizeof *histories);
    if (!histories) fault("no memory to watch LDS");
    group_number++;
    memset(signalled, 0, sizeof signalled);
    for (int wave = 0; wave < MAX_WAVES; wave++) waits[wave] = ordered_below[wave] = 1;
}

static inline void watch(const char *address, int bytes, bool is_write) {
    if (address < __start_model_lds || address >= __stop_model_lds) return;
    const size_t offset = (size_t)(address - __start_model_lds);
    if (offset % (size_t)bytes) fault("an LDS access of %d bytes is misaligned", bytes);
    for (size_t word = offset / WORD; word * WORD < offset + (size_t)bytes; word++)
        check_word(word, is_write);
    if (model_counts_banks) banks_note_access(offset, bytes, is_write);
}

static size_t first_word_of_copy(const char *to, size_t bytes) {
    if (to < __start_model_lds || to + bytes > __stop_model_lds || (uintptr_t)to % (bytes < 16 ? bytes : 16))
        fault("a copy's destination is misaligned, or not in LDS");
    return (size_t)(to - __start_model_lds) / WORD;
}

// A copy does not pass through the wave's own LDS queue, so it may overtake even that wave's reads.
void lds_start_copy(const char *to, size_t bytes) {
    const size_t first = first_word_of_copy(to, bytes);
    for (size_t word = first; word < first + bytes / WORD; word++) {
        check_word(word, true);
        if (histories[word].read[current_wave()] == waits[current_wave()])
            fault("LDS race: wave %d copies over what it read, with no wait between", current_wave());
        histories[word].copy_in_flight = true;
    }
}

void lds_land_copy(char *to, const char *data, size_t bytes) {
    const size_t first = first_word_of_copy(to, bytes);
    memcpy(to, data, bytes);
    for (History *history = &histories[first]; history < &histories[first + bytes / WORD]; history++) {
        history->copy_in_flight = false;
        history->written = 0;
        history->copy_ordered_at = barriers_passed + (signalled[current_wave()] ? 2 : 1);
    }
}

// What -fsanitize-coverage=trace-loads,trace-stores calls before each access. Hidden, so that a sanitizer's
// runtime in the same process does not take their place.
#define HOOKS(bytes)                                                                                         \
    __attribute__((visibility("hidden"))) void __sanitizer_cov_load##bytes(const void *at) {                 \
        watch(at, bytes, false);                                                                             \
    }                                                                                                        \
    __attribute__((visibility("hidden"))) void __sanitizer_cov_store##bytes(const void *at) {                \
        watch(at, bytes, true);                                                                              \
    }
// NOLINTBEGIN(bugprone-reserved-identifier)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
// NOLINTEND(bugprone-reserved-identifier)
