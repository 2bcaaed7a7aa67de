// The few calls that amdkern makes to a GPU runtime, behind one table that hip.c and cuda.c each fill.
#pragma once

#include <stddef.h>

#include "core/device.h"

enum { MAX_DEVICES = 128 };

typedef struct {
    char path[512];
    char version[32];
    int device_count;
    bool loads_generic_targets;
} RuntimeInfo;

typedef struct {
    char name[256]; // the product's
    char chip[32];  // as in targets.def
    int units, max_grid;
    bool lacks_multicast;
} ChipInfo;

enum { MAX_TMA_AXES = 5 };

typedef struct {
    int64_t size, stride; // in bytes, as is all of the first axis
    int box;              // how many one copy takes
} TmaAxis;

// Where the first window starts, where the last does from the last element, and how far apart they are.
typedef struct {
    int first, last, stride;
} WindowStarts;

// A tensor for Hopper's TMA, innermost axis first, or none if its rank is zero. With `has_windows`, a
// box is a run of a convolution's windows, as many as the second axis's `box`.
typedef struct {
    const void *data;
    int rank;
    bool has_windows;
    TmaAxis axes[MAX_TMA_AXES];
    WindowStarts starts[MAX_TMA_AXES];
} TmaTensor;

typedef struct {
    const char *kernel;
    unsigned grid[2], threads;
    int tile[3], splits; // for the record: a workgroup's tokens, weight rows and K a step; zeros for a pass
    unsigned cluster_height; // if more than 1, so many neighbours along y start together; for sm_90a alone
    unsigned cluster;        // if more than 1, so many neighbours along x start together; for gfx1250 alone
    void *args;
    size_t args_bytes;
    unsigned large_lds_bytes; // what the kernel declares as LARGE_SHARED, which only CUDA must be told
    bool starts_late;         // and not while the kernel before it ends, as on CUDA it otherwise may
    const TmaTensor *sources; // null, or those of the kernel's TensorMaps
} Launch;

typedef enum { TO_DEVICE, TO_HOST } CopyDirection;

// What leave() needs to put the calling thread's device back.
typedef struct {
    bool switched;
    int previous;
} DeviceScope;

// Calls after the first three return the runtime's status: zero, or what describe_status() explains.
typedef struct {
    bool (*open)(RuntimeInfo *info, Error *error);
    bool (*describe_chip)(int index, ChipInfo *chip, Error *error);
    const char *(*describe_status)(int status);
    int (*enter)(int index, DeviceScope *scope);
    void (*leave)(DeviceScope scope);
    int (*load)(const void *code_object, const Launch *launch, void **function);
    int (*launch)(void *function, const Launch *launch, void *stream);
    int (*synchronize)(void *stream);
    int (*allocate)(void **memory, size_t bytes);
    int (*release)(void *memory);
    int (*copy)(void *to, const void *from, size_t bytes, CopyDirection direction);
} Driver;

extern const Driver hip_driver, cuda_driver;

// Where ROCm from pip keeps its runtime. It counts if it comes before the runtime is opened.
void set_pip_hip_library(const char *path);
