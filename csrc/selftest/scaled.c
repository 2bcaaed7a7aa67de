#include <inttypes.h>
#include <string.h>

#include "cpu/elements.h"
#include "formats/dequantize.h"
#include "ops/scaled/scaled.h"
#include "ops/scaled/shuffle.h"
#include "ops/workspace.h"
#include "scaled/small_args.h"
#include "selftest/trial.h"

// A problem whose data are offsets into one block of memory, which has the same layout on host and device.
typedef struct {
    ScaledGemm gemm;
    size_t a, a_scales, b, b_scales, zeros, bias, workspace, out, end;
} Layout;

static size_t reserve(Layout *layout, int64_t bytes) {
    const size_t start = layout->end;
    layout->end += (size_t)round_up(bytes, WORKSPACE_ALIGNMENT);
    return start;
}

static size_t lay_out_items(Layout *layout, ItemView *view, int64_t rows, int64_t items, int64_t bytes,
                            int run_log2, bool is_shuffled) {
    *view = is_shuffled ? shuffled_view(NULL, items >> run_log2, bytes, run_log2)
                        : plain_view(NULL, (items + PIECE_BYTES) * bytes, bytes, run_log2);
    return reserve(layout, ceil_div(rows, SHUFFLE_ROWS) * view->group_stride);
}

static void lay_out_operand(Layout *layout, Operand *operand, int64_t rows, bool is_shuffled, size_t *codes,
                            size_t *scales) {
    const int64_t k = round_up(layout->gemm.k, SCALE_BLOCK);
    const bool is_mx = operand->scaling == MX_SCALED, is_nv = operand->scaling == NV_SCALED;
    operand->scale_format = is_mx ? E8M0 : is_nv ? E4M3 : operand->format == INT4 ? AS_FP16 : AS_FP32;
    *codes =
        lay_out_items(layout, &operand->codes, rows, k >> is_packed(operand->format),
                      is_quantized(operand->format) ? 1 : 2, code_run_log2(operand->format), is_shuffled);
    *scales = lay_out_items(layout, &operand->scales, rows, k / (is_nv ? NV_BLOCK : MX_BLOCK),
                            format_bits(operand->scale_format) / 8, SCALE_RUN_LOG2, is_shuffled && is_mx);
    if (operand->format == INT8 && operand->scaling == BLOCK_SCALED)
        operand->scales.run_stride = operand->scales.item_stride = 0;
}

static Layout lay_out(ScaledGemm gemm) {
    Layout layout = {.gemm = gemm};
    lay_out_operand(&layout, &layout.gemm.a, gemm.tokens, false, &layout.a, &layout.a_scales);
    lay_out_operand(&layout, &layout.gemm.b, gemm.rows, gemm.is_shuffled, &layout.b, &layout.b_scales);
    if (gemm.b.format == INT4)
        layout.zeros = lay_out_items(&layout, &layout.gemm.scale_map.zeros, gemm.rows,
                                     ceil_div(gemm.k, MX_BLOCK), 1, SCALE_RUN_LOG2, false);
    layout.bias = reserve(&layout, 2 * gemm.rows);
    layout.workspace = reserve(&layout, gemm.tokens * (2 * gemm.k + SCALE_BLOCK));
    layout.out = reserve(&layout, (gemm.tokens + 1) * pitch_for(gemm.rows) * element_bytes(gemm.out_type));
    return layout;
}

static ScaledGemm gemm_in(char *block, const Layout *layout) {
    ScaledGemm gemm = layout->gemm;
    gemm.a.codes.data = block + layout->a;
    gemm.a.scales.data = block + layout->a_scales;
    gemm.b.codes.data = block + layout->b;
    gemm.b.scales.data = block + layout->b_scales;
    if (gemm.b.format == INT4) gemm.scale_map.zeros.data = block + layout->zeros;
    gemm.bias = (MatrixView){block + layout->bias, 0, 1};
    gemm.out = (MatrixView){block + layout->out, pitch_for(gemm.rows), 1};
    return gemm;
}

// Every quantised format has a code for each of the small integers that are used here.
static uint32_t code_for(Format format, int value) {
    if (format == INT4) return (uint32_t)(value + UNSTORED_ZERO);
    uint32_t code = 0;
    while (is_quantized(format) && code < UINT8_MAX && exact_value(format, code) != (float)value) code++;
    return code;
}

static void put_code(const Operand *operand, int64_t row, int64_t k, int value, uint32_t code) {
    uint8_t *to = (uint8_t *)code_at(operand, row, k);
    if (!is_quantized(operand->format))
        write_element(TYPE_OF(operand->format), to, (float)value);
    else
        *to = (uint8_t)(is_packed(operand->format) && k % 2 ? *to | code << 4 : code);
}

static void put_scale(const Operand *operand, const ScaleMap *map, int64_t row, int64_t k, bool exists,
                      uint64_t *seed) {
    const uint32_t exponent = UNIT_SCALE + next_random(seed) % 3;
    char *scale = (char *)(operand->scaling == GROUP_SCALED ? group_scale_at(operand, map, (int)row, k)
                                                            : scale_at(operand, row, k));
    if (operand->scaling == MX_SCALED)
        *scale = (char)(exists ? exponent : 0);
    else if (operand->scaling == NV_SCALED)
        *scale = (char)encode(E4M3, scale_value(exponent));
    else
        write_element((ElementType)operand->scale_format, scale, scale_value(exponent));
    if (operand->format == INT4)
        *(char *)item_at(&map->zeros, row, k >> map->group_log2) =
            (char)(UNSTORED_ZERO - 1 + next_random(seed) % 3);
}

// Small integers, and scales of 1, 2 and 4. Preshuffling pads with zeros.
static void fill_operand(const Operand *operand, const ScaleMap *map, int64_t rows, int64_t k,
                         bool is_shuffled, uint64_t *seed) {
    enum { MOST = 2, VALUES = 2 * MOST + 1 };
    uint32_t codes[VALUES];
    for (int i = 0; i < VALUES; i++) codes[i] = code_for(operand->format, i - MOST);
    for (int64_t row = 0; row < (is_shuffled ? round_up(rows, SHUFFLE_ROWS) : rows); row++)
        for (int64_t at = 0; at < (is_shuffled ? round_up(k, SCALE_BLOCK) : k); at++) {
            const bool exists = row < rows && at < k;
            const int index = exists ? (int)(next_random(seed) % VALUES) : MOST;
            put_code(operand, row, at, index - MOST, codes[index]);
            if (at % NV_BLOCK == 0 && operand->scaling != UNSCALED)
                put_scale(operand, map, row, at, exists, seed);
        }
}

static void fill(const Trial *trial, char *block) {
    const ScaledGemm gemm = gemm_in(block, trial->layout);
    uint64_t seed = trial->end;
    fill_operand(&gemm.a, &gemm.scale_map, gemm.tokens, gemm.k, false, &seed);
    fill_operand(&gemm.b, &gemm.scale_map, gemm.rows, gemm.k, gemm.is_shuffled, &seed);
    fill_with_integers(BF16, gemm.bias, 1, gemm.rows, &seed);
}

static bool run(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const Layout *layout = trial->layout;
    const ScaledProblem problem = {.gemm = gemm_in(block, layout)};
    ScaledPlan plan;
    return scaled_plan(&problem, &queue->device, variant, 1, &plan, error) &&
           scaled_run(&problem, &plan, block + layout->workspace, queue, error);
}

static bool try_case(const Tester *tester, ScaledGemm gemm, int64_t tokens, int64_t rows, int64_t k,
                     ElementType out_type) {
    gemm.tokens = tokens, gemm.rows = rows, gemm.k = k, gemm.out_type = out_type;
    const Layout layout = lay_out(gemm);
    Trial trial = {.layout = &layout,
                   .out = layout.out,
                   .end = layout.end,
                   .out_type = out_type,
                   .out_pitch = pitch_for(rows),
                   .fill = fill,
                   .run = run};
    append(&trial.name, "M=%" PRId64 " N=%" PRId64 " K=%" PRId64 "%s", tokens, rows, k,
           gemm.is_shuffled ? " preshuffled" : "");
    return run_trial(tester, &trial);
}

static ScaledGemm operands_for(const ScaledVariant *variant, ElementType type, const Target *target) {
    if (variant->product == NATIVE_INT8)
        return (ScaledGemm){.a = {.format = INT8, .scaling = BLOCK_SCALED}, .b.format = INT8};
    if (variant->group_k || variant->b_scaling == NV_SCALED)
        return (ScaledGemm){.a.format = (Format)type,
                            .b = {.format = variant->b_format, .scaling = variant->b_scaling},
                            .scale_map.group_log2 = __builtin_ctz((unsigned)variant->group_k | SCALE_BLOCK)};
    if (variant->tile.is_typed)
        return (ScaledGemm){.a.format = (Format)type, .b.format = (Format)type, .is_shuffled = true};
    const Scaling scaling = variant->kind == ANY_STRIDES ? MX_SCALED : variant->b_scaling;
    const Format a_format = is_quantized(variant->a_format) || scaling == UNSCALED ? variant->a_format : E4M3;
    const Format b_format = variant->kind == ANY_STRIDES ? E2M1 : variant->b_format;
    return (ScaledGemm){.a = {.format = variant->as_is ? target->fp8 : a_format, .scaling = scaling},
                        .b = {.format = variant->as_is ? target->fp8 : b_format,
                              .scaling = scaling,
                              .scale_rows_log2 = scaling == BLOCK_SCALED ? __builtin_ctz(SCALE_BLOCK) : 0},
                        .is_shuffled = variant->b_direct};
}

bool selftest_scaled(const Tester *tester) {
    const ScaledVariant *variant = NULL; // the longest name that the kernel's starts with
    for (const ScaledVariant *each = scaled_variants; each < scaled_variants + scaled_variant_count; each++)
        if (after_prefix(tester->variant.chars, each->tile.name) &&
            (!variant || strlen(each->tile.name) > strlen(variant->tile.name)))
            variant = each;
    if (!variant)
        return FAIL(tester->error, VALUE_ERROR, "there is no self-test for %s", tester->variant.chars);
    const Device *device = gpu_device(tester->gpu);
    if (variant->tile.cluster > 1 && device->lacks_multicast) return true;
    const ScaledGemm gemm = operands_for(variant, tester->type, device->target);
    ScaledGemm shuffled = gemm;
    shuffled.is_shuffled = true;
    const int64_t tokens = tester->tile_rows ? tester->tile_rows : GATHER_ROWS,
                  rows = tester->tile_rows ? tester->tile_columns : GATHER_COLUMNS;
    TilePlan named = {0};
    const int64_t streamed_k =
        parse_tile_variant(tester->variant.chars, &variant->tile, device, &named) ? step_k_of(named) : 0;
    const int64_t whole_k = variant->kind == STREAMED ? 2 * streamed_k + SCALE_BLOCK
                                                      : (PIPELINE_STEPS + 1) * variant->tile.step_k;
    const int64_t cut_k = SCALE_BLOCK + (variant->scales_direct || variant->scale_words ? 0 : MX_BLOCK);
    return try_case(tester, gemm, tokens * tester->down, rows * tester->across, whole_k, BF16) &&
           try_case(tester, gemm, tokens + 1, 3, cut_k, FP32) &&
           (gemm.is_shuffled || !is_quantized(variant->a_format) ||
            try_case(tester, shuffled, 2, rows - 3, cut_k, FP32));
}

bool selftest_small(const Tester *tester) {
    const ScaledGemm gemm = {.a.format = (Format)tester->type,
                             .b = {.format = INT4, .scaling = GROUP_SCALED},
                             .scale_map.group_log2 = __builtin_ctz(LANE_K)};
    const int most_waves = SMALL_MOST_THREADS / gpu_device(tester->gpu)->target->wave_size;
    return try_case(tester, gemm, 1, LANES_ALONG_K * grid_size(tester), 2L * SMALL_STEP_K, BF16) &&
           try_case(tester, gemm, 1, 3, (int64_t)most_waves * SMALL_STEP_K + LANE_K, FP32);
}

enum { SHUFFLED_K = 150, SHUFFLED_PITCH = 2 * SCALE_BLOCK };

static void fill_with_bytes(const Trial *trial, char *block) {
    uint64_t seed = trial->end;
    for (size_t i = 0; i < trial->out; i++) block[i] = (char)next_random(&seed);
}

static bool shuffle(const Trial *trial, char *block, const char *variant, const Queue *queue, Error *error) {
    const int64_t rows = *(const int64_t *)trial->layout;
    const Tensor from = {.data = block,
                         .dtype = BYTE_DTYPE,
                         .rank = 2,
                         .shape = {rows, SHUFFLED_K},
                         .strides = {SHUFFLED_K + 1, 1}};
    Tensor to;
    if (!describe_shuffled_codes(&to, &from, 0, E4M3, rows, SHUFFLED_K, error)) return false;
    to.data = block + trial->out;
    return shuffle_into(&from, E5M2, &to, queue, error);
}

bool selftest_shuffle(const Tester *tester) {
    const int64_t rows = SHUFFLE_ROWS * grid_size(tester) + 3;
    const size_t bytes = (size_t)round_up(rows, SHUFFLE_ROWS) * SHUFFLED_PITCH;
    const Trial trial = {.name = {"bytes"},
                         .layout = &rows,
                         .out = bytes,
                         .end = 2 * bytes,
                         .is_bytes = true,
                         .out_pitch = PIECE_BYTES,
                         .fill = fill_with_bytes,
                         .run = shuffle};
    return run_trial(tester, &trial);
}
