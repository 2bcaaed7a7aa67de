#include <inttypes.h>

#include "ops/moe/moe.h"
#include "ops/workspace.h"

enum { MAX_WORKSPACE = (1U << 31) - (1 << 20), MAX_CHUNK_ROUTES = 1 << 20 };

// Those that a route's ROUNDED row may have.
static int64_t block_scale_bytes(const ExpertGemms *gemms) {
    const bool has_any = is_quantized(gemms->quantizes_to) && gemms->gemm.b.scaling != MX_SCALED;
    return has_any ? ceil_div(gemms->gemm.k, SCALE_BLOCK) * (int64_t)sizeof(float) : 0;
}

static Operand rounded_rows(const ExpertGemms *gemms, const StagePlan *stage, Prepared at) {
    Operand operand = rows_as_operand((MatrixView){at.rows, stage->row_bytes / 2, 1}, BF16);
    if (gemms->gemm.b.scaling == MX_SCALED) return operand;
    operand.scales = plain_view(at.block_scales, block_scale_bytes(gemms), sizeof(float), SCALE_RUN_LOG2);
    operand.scale_format = AS_FP32;
    operand.scaling = BLOCK_SCALED;
    return operand;
}

Operand prepared_rows(const ExpertGemms *gemms, const StagePlan *stage, ElementType type, Prepared at) {
    char *rows = at.rows;
    if (stage->preparation == ROUNDED) return rounded_rows(gemms, stage, at);
    if (stage->preparation != QUANTIZED)
        return rows_as_operand((MatrixView){rows, stage->row_bytes / 2, 1}, type);
    const Format format = stage->format;
    const bool is_mx = gemms->gemm.b.scaling == MX_SCALED;
    const int64_t k = gemms->gemm.k;
    const char *scales =
        !rows ? NULL : rows + (format == INT8 ? int8_scale_place(k) : k * code_bits(format) / 8);
    const int64_t scale_stride = format == INT8 ? 0 : is_mx ? 1 : (int64_t)sizeof(float);
    return (Operand){.codes = plain_view(rows, stage->row_bytes, 1, code_run_log2(format)),
                     .scales = plain_view(scales, stage->row_bytes, scale_stride, SCALE_RUN_LOG2),
                     .format = format,
                     .scale_format = is_mx ? E8M0 : AS_FP32,
                     .scaling = is_mx ? MX_SCALED : BLOCK_SCALED};
}

// It depends on the chip and the weights alone, and so precision does not depend on the number of tokens.
static void plan_quantizing(ExpertGemms gemms, const Device *device, StagePlan *stage) {
    stage->preparation = QUANTIZED;
    stage->format = INT8;
    if (gemms.quantizes_to == INT8) return; // every chip multiplies it
    stage->format = is_fnuz(device->target->fp8) ? E4M3_FNUZ : gemms.quantizes_to;
    gemms.gemm.a = prepared_rows(&gemms, stage, BF16, (Prepared){0});
    if (gemms.gemm.k > MAX_QUANTIZED_K || !has_native_experts(&gemms, device)) stage->preparation = ROUNDED;
}

static bool plan_stage(const ExpertLayer *layer, bool is_first, const Device *device, const char *variant,
                       MoePlan *plan, Error *error) {
    ExpertGemms gemms = is_first ? layer->first : layer->second;
    StagePlan *stage = is_first ? &plan->first : &plan->second;
    gemms.gemm.tokens = plan->chunk_tokens * layer->routes.top_k.value;
    gemms.gemm.a = rows_as_operand(layer->x, layer->type);
    if (is_quantized(gemms.quantizes_to))
        plan_quantizing(gemms, device, stage);
    else if (is_first && !can_gather(&gemms.gemm, plan->chunk_tokens))
        stage->preparation = COPIED;
    if (stage->preparation || !is_first)
        gemms.gemm.a = prepared_rows(&gemms, stage, layer->type, (Prepared){0});
    return plan_experts(&gemms, plan->sorting != UNSORTED, device, variant, &stage->gemms, error);
}

static void plan_workspace(const ExpertLayer *layer, const Device *device, MoePlan *plan) {
    enum { FEW_TOKENS = 4 };
    const int64_t top_k = layer->routes.top_k.value, experts = layer->routes.experts;
    plan->first.row_bytes = 2 * round_up(layer->first.gemm.k, PIECE_ELEMENTS);
    plan->second.row_bytes = 2 * round_up(layer->second.gemm.k, PIECE_ELEMENTS);
    const int64_t scale_bytes = larger(block_scale_bytes(&layer->first), block_scale_bytes(&layer->second));
    const int64_t route_bytes =
        plan->first.row_bytes + plan->second.row_bytes + scale_bytes + 2 * (int64_t)sizeof(int32_t);
    plan->chunk_tokens = even_part(
        layer->tokens,
        larger(smaller(smaller(MAX_WORKSPACE / route_bytes, MAX_CHUNK_ROUTES) / top_k, device->max_grid), 1),
        1);
    const int64_t routes = plan->chunk_tokens * top_k;
    // With no sort, an expert that two tokens choose is read twice.
    const bool sorts = layer->tokens > FEW_TOKENS || (layer->tokens > 1 && 4 * routes > experts);
    plan->sorting = sorts ? SORTED_BY_PASS : UNSORTED;
    plan->hidden_offset =
        sorts ? round_up((experts + 2 * routes + 1) * (int64_t)sizeof(int32_t), WORKSPACE_ALIGNMENT) : 0;
    plan->intermediate_offset = plan->hidden_offset + routes * plan->first.row_bytes;
    plan->scales_offset = plan->intermediate_offset + routes * plan->second.row_bytes;
}

static int64_t workspace_bytes(const ExpertLayer *layer, const MoePlan *plan) {
    if (!layer->tokens || !layer->first.gemm.k) return 0;
    const int64_t of_first = plan->first.preparation == ROUNDED ? block_scale_bytes(&layer->first) : 0,
                  of_second = plan->second.preparation == ROUNDED ? block_scale_bytes(&layer->second) : 0;
    return plan->scales_offset + plan->chunk_tokens * layer->routes.top_k.value * larger(of_first, of_second);
}

static bool can_sort(const StagePlan *stage) {
    return stage->gemms.variant->kind == STREAMED && stage->preparation == AS_THEY_ARE;
}

// Where experts have several rows each, most of the slots would be empty, and cost more than the pass.
static bool gemms_can_sort(const ExpertLayer *layer, const MoePlan *plan) {
    const int64_t routes = plan->chunk_tokens * layer->routes.top_k.value;
    return can_sort(&plan->first) && can_sort(&plan->second) &&
           routes <= smaller(2L * layer->routes.experts, MAX_SELF_SORTED_ROUTES);
}

// A workgroup of moe_down reads a token's experts for it alone, as those of an unsorted layer do anyway.
static bool can_end_in_one_launch(const ExpertLayer *layer, const Device *device, const MoePlan *plan) {
    const ScaledGemm *second = &layer->second.gemm;
    const ScaledProblem problem = {.gemm = *second};
    return plan->sorting == UNSORTED && !device->is_batch_invariant && !is_quantized(second->b.format) &&
           !second->is_shuffled && has_loadable_codes(&problem, &second->b) &&
           second->b.codes.batch_stride % PIECE_BYTES == 0 && second->k % PIECE_ELEMENTS == 0 &&
           layer->routes.top_k.value <= MOST_DOWN_WAVES &&
           ceil_div(second->rows, DOWN_ROWS) <= device->max_grid;
}

bool moe_plan(const ExpertLayer *layer, const Device *device, const char *variant, MoePlan *plan,
              Error *error) {
    const ScaledGemm *first = &layer->first.gemm;
    *plan = (MoePlan){0};
    if (device->target->platform == CPU)
        return plan_cpu((double)first->rows * (double)first->k * (double)layer->tokens, device, variant,
                        &plan->cpu, error);
    plan_workspace(layer, device, plan);
    if (!plan_stage(layer, true, device, variant, plan, error) ||
        !plan_stage(layer, false, device, variant, plan, error))
        return false;
    if (plan->sorting && gemms_can_sort(layer, plan)) plan->sorting = SORTED_BY_GEMMS;
    plan->ends_in_one_launch = !variant && can_end_in_one_launch(layer, device, plan);
    plan->workspace_bytes = workspace_bytes(layer, plan);
    return true;
}

static void describe_stage(Text *text, const StagePlan *stage) {
    static const char *const preparations[] = {[AS_THEY_ARE] = "",
                                               [COPIED] = " on copied rows",
                                               [ROUNDED] = " on rounded rows",
                                               [QUANTIZED] = " on quantised rows"};
    describe_experts(text, &stage->gemms);
    append(text, "%s", preparations[stage->preparation]);
}

Text moe_plan_text(const ExpertLayer *layer, const Device *device, const MoePlan *plan) {
    Text text = {""};
    append(&text, "moe_gemm %s by %s T=%" PRId64 " E=%d top_k=%u H=%" PRId64 " I=%" PRId64 " on %s: ",
           element_name(layer->type), format_text(layer->first.gemm.b.format).chars, layer->tokens,
           layer->routes.experts, layer->routes.top_k.value, layer->first.gemm.k, layer->second.gemm.k,
           device->target->name);
    if (plan->cpu.kernels) {
        describe_cpu(&text, plan->cpu);
        return text;
    }
    static const char *const sortings[] = {
        [UNSORTED] = "not sorted", [SORTED_BY_GEMMS] = "sorted in the GEMMs", [SORTED_BY_PASS] = "sorted"};
    append(&text, "%s, ", sortings[plan->sorting]);
    describe_stage(&text, &plan->first);
    append(&text, " and then ");
    if (plan->ends_in_one_launch)
        append(&text, "one launch for the rest");
    else
        describe_stage(&text, &plan->second);
    if (plan->chunk_tokens < layer->tokens)
        append(&text, ", %" PRId64 " tokens at a time", plan->chunk_tokens);
    return text;
}
