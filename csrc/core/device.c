#include "core/device.h"

#include <string.h>

#include "core/text.h"

const Target cpu_target = {"cpu", CPU, NO_FAMILY, 1, 1, DOT2_NONE, NO_FP8, ""};

const Target gpu_targets[] = {
#define TARGET(...) {__VA_ARGS__},
#include "targets.def"
#undef TARGET
};
const int gpu_target_count = sizeof gpu_targets / sizeof *gpu_targets;

const char *platform_name(Platform platform) {
    static const char *const names[] = {[CPU] = "cpu", [HIP] = "hip", [CUDA] = "cuda"};
    return names[platform];
}

bool target_serves(const Target *target, const char *chip) { return has_word(target->chips, chip); }

bool typical_device(const char *name, Device *device, Error *error) {
    Text known = {"cpu"};
    for (const Target *target = gpu_targets; target < gpu_targets + gpu_target_count; target++) {
        if (strcmp(target->name, name) == 0 || target_serves(target, name)) {
            *device = (Device){target, target->typical_units, MAX_GRID, BUFFER_REACH, false};
            return true;
        }
        append(&known, ", %s", target->name);
    }
    return FAIL(error, VALUE_ERROR, "target is '%.64s', but must be one of %s", name, known.chars);
}
