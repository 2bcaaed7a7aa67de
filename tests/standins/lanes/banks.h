// Counts LDS bank conflicts.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void banks_start_group(void);
void banks_note_access(size_t offset, int bytes, bool is_write);
void banks_note_matrix_instruction(void);
void banks_end_group(void);

// Groups what the current wave's lanes did since they last met into instructions, and counts those.
void banks_count_conflicts(void);

typedef struct {
    uint64_t cycles, conflict_cycles;
} BankCounts;

// Off until a test sets it, as counting is slow.
extern bool model_counts_banks;

// Before a wave's last matrix instruction, and after it. Tests read and reset them.
extern BankCounts model_loop_counts, model_epilogue_counts;
