#include <string.h>

#include "cpu/cpu.h"

static const CpuKernels *const instruction_sets[] = {
#ifdef __x86_64__
    &avx2_kernels,
#endif
    &portable_kernels,
};

bool plan_cpu(double products, const Device *device, const char *variant, CpuPlan *plan, Error *error) {
    enum { PRODUCTS_PER_THREAD = 1 << 16 }; // fewer do not pay for waking it
    const double worthwhile = products / PRODUCTS_PER_THREAD + 1;
    plan->threads = worthwhile < device->units ? (int)worthwhile : device->units;
    plan->is_batch_invariant = device->is_batch_invariant;
    Text available = {""};
    for (size_t i = 0; i < sizeof instruction_sets / sizeof instruction_sets[0]; i++) {
        plan->kernels = instruction_sets[i];
        if (!plan->kernels->is_available()) continue;
        if (!variant || strcmp(variant, plan->kernels->name) == 0) return true;
        append(&available, "%s%s", *available.chars ? ", " : "", plan->kernels->name);
    }
    return FAIL(error, VALUE_ERROR, "variant is '%.64s', but on this CPU must be one of %s", variant,
                available.chars);
}

void describe_cpu(Text *text, CpuPlan plan) {
    append(text, "variant %s, %d thread%s", plan.kernels->name, plan.threads, plan.threads == 1 ? "" : "s");
}
