// The lane model's face as libamdhip64. A module's kernels are found by name in this library itself.
//
// STANDIN_CHIPS lists one chip for each device. STANDIN_UNITS and STANDIN_MAX_GRID describe them.
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"
#include "waves.h"

typedef struct {
    const ModelKernel *kernel;
    int device; // HIP ties a module to the device that was current when it loaded
} Module;

// For tests to read.
int model_last_device;
void *model_last_stream;

static const char *chips(void) {
    const char *listed = getenv("STANDIN_CHIPS");
    return listed ? listed : MODEL_CHIP;
}

static int max_grid(void) { return standin_setting("STANDIN_MAX_GRID", 65536); }

HipStatus hipGetDeviceCount(int *count) {
    *count = *chips() != '\0';
    for (const char *at = chips(); *at; at++) *count += *at == ' ';
    return *count ? HIP_OK : standin_fail(HIP_NO_DEVICE, "no ROCm-capable device is detected");
}

HipStatus hipGetDevicePropertiesR0600(HipProperties *properties, int device) {
    const char *chip = chips();
    for (; device > 0 && chip; device--) chip = strchr(chip, ' ') ? strchr(chip, ' ') + 1 : NULL;
    if (device || !chip) return standin_fail(HIP_INVALID_DEVICE, "invalid device ordinal");
    *properties = (HipProperties){.name = "lane model",
                                  .maxGridSize = {max_grid(), max_grid(), max_grid()},
                                  .multiProcessorCount = standin_setting("STANDIN_UNITS", 4),
                                  .asicRevision = standin_setting("STANDIN_REVISION", 1)};
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%.*s:xnack-", (int)strcspn(chip, " "),
             chip);
    return HIP_OK;
}

HipStatus hipModuleLoadData(void **handle, const void *code_object) {
    const Elf64_Ehdr *elf = code_object;
    if (memcmp(code_object, ELFMAG, SELFMAG) != 0 || elf->e_machine != EM_AMDGPU)
        return standin_fail(HIP_INVALID_IMAGE, "device kernel image is invalid");
    Module *module = standin_must_fail(__func__) ? NULL : calloc(1, sizeof *module);
    if (!module) return standin_fail(HIP_OUT_OF_MEMORY, "out of memory");
    *handle = module;
    return hipGetDevice(&module->device);
}

HipStatus hipModuleUnload(void *handle) {
    free(handle);
    return HIP_OK;
}

HipStatus hipModuleGetFunction(void **function, void *handle, const char *name) {
    Module *module = handle;
    Dl_info self;
    dladdr(&model_last_device, &self);
    module->kernel = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
    *function = module;
    return module->kernel ? HIP_OK : standin_fail(HIP_NOT_FOUND, "named symbol not found");
}

HipStatus hipModuleLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                unsigned by, unsigned bz, unsigned lds_bytes, void *stream, void **params,
                                void **extra) {
    const Module *module = function;
    const void *args = NULL;
    size_t bytes = 0;
    int device = 0;
    hipGetDevice(&device);
    if (standin_must_fail(__func__)) return standin_fail(HIP_LAUNCH_FAILED, "unspecified launch failure");
    if (device != module->device)
        return standin_fail(HIP_INVALID_DEVICE, "the kernel was loaded on another device");
    if (!standin_arguments(params, extra, &args, &bytes) || bytes != module->kernel->args_bytes)
        return standin_fail(HIP_INVALID_VALUE, "the arguments are not the kernel's");
    ModelKernel kernel = *module->kernel;
    if ((int)bx < kernel.least_threads || (int)bx > kernel.threads || bx % MODEL_WAVE_SIZE || by != 1 ||
        bz != 1 || lds_bytes)
        return standin_fail(HIP_INVALID_VALUE, "the workgroup is not the kernel's");
    if (!gx || !gy || gz != 1 || gx > (unsigned)max_grid() || gy > (unsigned)max_grid())
        return standin_fail(HIP_INVALID_VALUE, "the grid is empty or too large");

    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    model_last_device = device;
    model_last_stream = stream;
    kernel.threads = (int)bx;
    const char *fault_text = run_grid(&kernel, args, gx, gy, standin_cluster);
    const HipStatus status = fault_text ? standin_fail(HIP_LAUNCH_FAILED, fault_text) : HIP_OK;
    pthread_mutex_unlock(&lock);
    return status;
}
