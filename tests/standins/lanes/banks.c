#include "banks.h"

#include <string.h>

#include "waves.h"

enum { WORD = 4 };

#if defined(__gfx950__) || defined(__gfx1250__)
enum { BANKS = 64 };
#else
enum { BANKS = 32 };
#endif

// The lanes of a phase are served together. They are neighbours, except in CDNA's 16-byte reads.
static int phase_of(int lane, int bytes, bool is_write) {
    if (MODEL_WAVE_SIZE == 64 && bytes == 16 && !is_write) {
        static const int of_32_banks[] = {0, 1, 2, 3, 1, 0, 3, 2}, of_64_banks[] = {0, 1, 1, 0, 1, 0, 0, 1};
        return (BANKS == 32 ? of_32_banks : of_64_banks)[lane % 32 / 4] + lane / 32 * 4;
    }
    return lane * (bytes < WORD ? WORD : bytes) / (BANKS * WORD);
}

// A lane's nth access since the wave last met belongs to the wave's nth instruction.
enum { MAX_INSTRUCTIONS = 1024, MAX_PHASES = 8 };
typedef struct {
    uint32_t word;
    uint8_t phase;
} Access;
static Access accesses[MAX_INSTRUCTIONS][MODEL_WAVE_SIZE];
static int access_counts[MODEL_WAVE_SIZE];

bool model_counts_banks;
BankCounts model_loop_counts, model_epilogue_counts;

// What each wave has counted since its last matrix instruction, which is the epilogue's if no other follows.
static BankCounts pending[MAX_WAVES];
static bool has_multiplied;

static void move_counts(BankCounts *from, BankCounts *to) {
    to->cycles += from->cycles;
    to->conflict_cycles += from->conflict_cycles;
    *from = (BankCounts){0};
}

// A phase takes as many cycles as its busiest bank has distinct words.
static void count_instruction(int instruction) {
    const Access *all = accesses[instruction];
    uint8_t words_in[MAX_PHASES][BANKS] = {{0}}, cycles[MAX_PHASES] = {0};
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++) {
        const Access access = all[lane];
        bool skip = access_counts[lane] <= instruction;
        for (int earlier = 0; earlier < lane && !skip; earlier++) // one word is broadcast
            skip = access_counts[earlier] > instruction && all[earlier].word == access.word &&
                   all[earlier].phase == access.phase;
        if (skip) continue;
        const uint8_t words =
            ++words_in[access.phase][access.word % BANKS]; // aligned, so its first bank decides
        if (words > cycles[access.phase]) cycles[access.phase] = words;
    }
    BankCounts *counts = &pending[current_wave()];
    for (int phase = 0; phase < MAX_PHASES; phase++) {
        counts->cycles += cycles[phase];
        counts->conflict_cycles += cycles[phase] ? cycles[phase] - 1U : 0;
    }
}

void banks_count_conflicts(void) {
    if (!model_counts_banks) return;
    int most = 0;
    for (int lane = 0; lane < MODEL_WAVE_SIZE; lane++)
        most = access_counts[lane] > most ? access_counts[lane] : most;
    for (int instruction = 0; instruction < most; instruction++) count_instruction(instruction);
    if (most) memset(access_counts, 0, sizeof access_counts);
}

void banks_note_access(size_t offset, int bytes, bool is_write) {
    const int lane = (int)(model_thread_id() % MODEL_WAVE_SIZE);
    if (access_counts[lane] == MAX_INSTRUCTIONS) fault("too many LDS accesses in a row to count conflicts");
    accesses[access_counts[lane]++][lane] =
        (Access){(uint32_t)(offset / WORD), (uint8_t)phase_of(lane, bytes, is_write)};
}

void banks_note_matrix_instruction(void) {
    move_counts(&pending[current_wave()], &model_loop_counts);
    has_multiplied = true;
}

void banks_start_group(void) {
    memset(access_counts, 0, sizeof access_counts);
    memset(pending, 0, sizeof pending);
    has_multiplied = false;
}

void banks_end_group(void) {
    for (int wave = 0; wave < MAX_WAVES; wave++)
        move_counts(&pending[wave], has_multiplied ? &model_epilogue_counts : &model_loop_counts);
}
