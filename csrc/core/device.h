// Targets, which kernels are built for, and the description of a device, which is all that a plan sees of it.
#pragma once

#include <stdint.h>

#include "core/error.h"
#include "formats/format.h"

typedef enum { CPU, HIP, CUDA, PLATFORM_COUNT } Platform;

typedef enum { NO_FAMILY, CDNA3, CDNA4, RDNA, GFX1250, HOPPER } Family;

enum { DOT2_NONE = 0, DOT2_FP16 = 1 << FP16, DOT2_BOTH = 1 << FP16 | 1 << BF16 };

#define NO_FP8 AS_BF16

typedef struct {
    const char *name;
    Platform platform;
    Family family, borrows;
    int wave_size;
    int typical_units;
    int dot2_types; // a bit for each ElementType
    Format fp8;     // the e4m3 of its matrix instructions
    bool has_mx;
    const char *chips; // separated by spaces
} Target;

typedef struct {
    const Target *target;
    int units;               // compute units, or the CPU's threads
    int max_grid;            // workgroups along either axis of one launch
    int64_t reach;           // bytes that one launch of a convolution may span in an operand
    bool lacks_multicast;    // which would hang the first revision of gfx1250
    bool is_batch_invariant; // its plans must be: see ops/tile/invariance.c
} Device;

enum { MAX_GRID = 65535 }; // what every runtime allows on every axis

extern const Target cpu_target;
extern const Target gpu_targets[];
extern const int gpu_target_count;

const char *platform_name(Platform platform);
bool target_serves(const Target *target, const char *chip);
