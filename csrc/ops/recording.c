#include "ops/recording.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/integers.h"

static bool grow(Recording *recording, Error *error) {
    recording->has_overflowed = recording->capacity >= MAX_RECORDED_LAUNCHES;
    if (recording->has_overflowed)
        return FAIL(error, VALUE_ERROR, "the call makes more than %d launches", MAX_RECORDED_LAUNCHES);
    const int capacity = (int)larger(2 * recording->capacity, 8);
    RecordedLaunch *launches = realloc(recording->launches, (size_t)capacity * sizeof *launches);
    if (!launches) return FAIL(error, MEMORY_ERROR, "no memory for a list of %d launches", capacity);
    recording->launches = launches;
    recording->capacity = capacity;
    return true;
}

bool record_launch(Recording *recording, const Launch *launch, const Target *target, Error *error) {
    if (recording->count == recording->capacity && !grow(recording, error)) return false;
    RecordedLaunch *recorded = &recording->launches[recording->count++];
    *recorded = (RecordedLaunch){.workgroups = (int64_t)launch->grid[0] * launch->grid[1],
                                 .waves = (int)ceil_div(launch->threads, target->wave_size),
                                 .splits = (int)larger(launch->splits, 1)};
    snprintf(recorded->kernel, sizeof recorded->kernel, "%s", launch->kernel);
    memcpy(recorded->tile, launch->tile, sizeof recorded->tile);
    return true;
}
