#include "core/device.h"

#include "core/text.h"

const Target cpu_target = {"cpu", CPU, NO_FAMILY, NO_FAMILY, 1, 1, DOT2_NONE, NO_FP8, false, ""};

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
