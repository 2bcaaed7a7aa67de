// The passes, each with a small layer that needs it. Its values are such that every sum is exact.
#include <string.h>

#include "cpu/elements.h"
#include "ops/moe/grouped.h"
#include "ops/moe/moe.h"
#include "ops/trial.h"

enum { TOKENS = 21, EXPERTS = 3, TOP_K = 2, SIDE = 32, OUT_PITCH = SIDE + PIECE_ELEMENTS };

typedef struct {
    _Alignas(PIECE_BYTES) uint16_t x[TOKENS][SIDE];
    uint8_t codes[EXPERTS][SIDE][SIDE], scales[EXPERTS][SIDE];
    float weights[TOKENS][TOP_K];
    int32_t ids[TOKENS][TOP_K], ends[EXPERTS];
    _Alignas(PIECE_BYTES) char workspace[1024 + TOKENS * TOP_K * SIDE * 4];
    uint16_t out[TOKENS + 1][OUT_PITCH];
} Block;

static void fill(const Trial *trial, char *bytes) {
    Block *block = (Block *)bytes;
    uint64_t seed = trial->end;
    fill_with_integers(BF16, (MatrixView){block->x, SIDE, 1}, TOKENS, SIDE, &seed);
    fill_with_integers(FP32, (MatrixView){block->weights, TOP_K, 1}, TOKENS, TOP_K, &seed);
    for (int i = 0; i < EXPERTS * SIDE * SIDE; i++)
        block->codes[i / SIDE / SIDE][i / SIDE % SIDE][i % SIDE] =
            (uint8_t)encode(E4M3, (float)(next_random(&seed) % 3) - 1);
    memset(block->scales, UNIT_SCALE, sizeof block->scales);
    for (int i = 0; i < TOKENS * TOP_K; i++)
        block->ids[i / TOP_K][i % TOP_K] = (int)(next_random(&seed) % (EXPERTS + 2)) - 1;
    memcpy(block->ends, (int32_t[]){2, 2, TOKENS - 2}, sizeof block->ends);
}

static ExpertGemms gemms_in(Block *block) {
    const Factor b = {.codes = plain_view((char *)block->codes, SIDE, 1, code_run_log2(E4M3)),
                      .scales = plain_view((char *)block->scales, 1, 1, SCALE_RUN_LOG2),
                      .format = E4M3,
                      .scale_format = E8M0,
                      .scaling = MX_SCALED};
    return (ExpertGemms){.gemm = {.b = b, .rows = SIDE, .k = SIDE},
                         .strides = {sizeof block->codes[0], sizeof block->scales[0], 0, 0},
                         .experts = EXPERTS,
                         .quantizes_to = E4M3};
}

static bool run_layer(const Trial *trial, char *bytes, const char *variant, const Queue *queue,
                      Error *error) {
    Block *block = (Block *)bytes;
    ExpertLayer layer = {.x = {block->x, SIDE, 1},
                         .out = {block->out, OUT_PITCH, 1},
                         .tokens = TOKENS,
                         .routes = {.ids.view = {block->ids, TOP_K, 1},
                                    .weights = {block->weights, TOP_K, 1},
                                    .weight_type = FP32,
                                    .top_k = divisor_of(TOP_K),
                                    .experts = EXPERTS,
                                    .id_count = EXPERTS},
                         .first = gemms_in(block),
                         .second = gemms_in(block)};
    layer.first.activation = (Activation){.kind = RELU2, .limit = INFINITY};
    MoePlan plan;
    return moe_plan(&layer, &queue->device, NULL, &plan, error) &&
           moe_run(&layer, &plan, block->workspace, queue, error);
}

static bool run_grouped(const Trial *trial, char *bytes, const char *variant, const Queue *queue,
                        Error *error) {
    Block *block = (Block *)bytes;
    GroupedGemm grouped = {gemms_in(block), {{block->ends, 0, 1}, false}};
    grouped.gemms.gemm.a = rows_as_factor((MatrixView){block->x, SIDE, 1}, BF16);
    grouped.gemms.gemm.out = (MatrixView){block->out, OUT_PITCH, 1};
    grouped.gemms.gemm.tokens = TOKENS;
    GroupedPlan plan;
    return grouped_plan(&grouped, &queue->device, NULL, &plan, error) &&
           grouped_run(&grouped, &plan, queue, error);
}

bool selftest_moe(const Tester *tester) {
    const bool clears = strcmp(tester->variant.chars, "clear") == 0;
    Trial trial = {.out = offsetof(Block, out),
                   .end = sizeof(Block),
                   .out_type = BF16,
                   .out_pitch = OUT_PITCH,
                   .fill = fill,
                   .run = clears ? run_grouped : run_layer};
    append(&trial.name, clears ? "grouped_gemm" : "moe_gemm");
    return run_trial(tester, &trial);
}
