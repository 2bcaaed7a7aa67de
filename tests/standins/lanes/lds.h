// Watches every LDS access: for races between waves or with copies, and for reads of what nobody wrote.
#pragma once

#include <stddef.h>

void lds_start_group(void);
char *lds_at(size_t address);

// A barrier orders what each wave had waited for when it signalled, and not what it has done since.
void lds_barrier_signalled(void);
void lds_barrier_passed(int waves);

// Between these two, no wave may touch the bytes.
void lds_start_copy(const char *to, size_t bytes);
void lds_land_copy(char *to, const char *data, size_t bytes);
