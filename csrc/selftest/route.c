// route(), on logits with many ties. Only the ids must have the CPU's bits, so the weights lie before them.
#include "ops/moe/route.h"
#include "selftest/trial.h"

enum { EXPERTS = 160, TOP_K = 6 };

typedef struct {
    int64_t tokens, groups;
    size_t weights; // their offset
} Case;

static void fill(const Trial *trial, char *block) {
    uint64_t seed = 1;
    fill_with_integers(BF16, (MatrixView){block, EXPERTS, 1}, ((const Case *)trial->layout)->tokens, EXPERTS,
                       &seed);
}

static bool run(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const Case *shape = trial->layout;
    const Tensor logits = {.name = "logits",
                           .data = block,
                           .dtype = dtype_of(BF16),
                           .rank = 2,
                           .shape = {shape->tokens, EXPERTS},
                           .strides = {EXPERTS, 1}};
    const RouteCall call = {&logits,
                            NULL,
                            shape->groups > 1 ? "sigmoid" : "softmax",
                            TOP_K,
                            shape->groups,
                            ceil_div(shape->groups, 4),
                            true,
                            1};
    return route_run(&call, (float *)(block + shape->weights), (int32_t *)(block + trial->out), queue, error);
}

bool selftest_route(const Tester *tester) {
    for (int64_t groups = 1; groups <= 8; groups *= 8) {
        const int64_t tokens = 2 + grid_size(tester);
        const size_t bytes = (size_t)(tokens * EXPERTS) * sizeof(uint16_t);
        const Case shape = {tokens, groups, bytes};
        Trial trial = {.layout = &shape,
                       .out = 2 * bytes,
                       .end = 3 * bytes,
                       .is_bytes = true,
                       .out_pitch = TOP_K * sizeof(int32_t),
                       .fill = fill,
                       .run = run};
        append(&trial.name, groups > 1 ? "sigmoid in groups" : "softmax");
        if (!run_trial(tester, &trial)) return false;
    }
    return true;
}
