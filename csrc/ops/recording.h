// The launches of a call that is only asked about. A queue with a recording writes them here, and runs none.
#pragma once

#include "runtime/driver.h"

// A tensor with no memory can describe more launches than could ever be listed.
enum { MAX_RECORDED_LAUNCHES = 1 << 16 };

typedef struct {
    char kernel[96];
    int64_t workgroups;
    int waves, tile[3], splits; // a pass has a tile of zeros, and one split
} RecordedLaunch;

// Starts as zeros. Its owner frees `launches`.
typedef struct {
    RecordedLaunch *launches;
    int count, capacity;
    bool has_overflowed;
} Recording;

bool record_launch(Recording *recording, const Launch *launch, const Target *target, Error *error);
