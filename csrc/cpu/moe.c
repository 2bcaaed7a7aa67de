// An expert layer: a chunk of tokens at a time, and within it an expert and a batch of its rows at a time.
#include <stdlib.h>

#include "core/integers.h"
#include "cpu/elements.h"
#include "cpu/experts.h"
#include "cpu/threads.h"

#include "common/gate.h"

enum { BATCH_ROWS = 512, CHUNK_BYTES = 256 << 20 };

typedef struct {
    const ExpertLayer *layer;
    CpuPlan plan;
    int64_t hidden, intermediate, top_k;
    int64_t first_token, tokens;  // the chunk
    int32_t *ends, *order, *rows; // for each expert, for each row, and for each route
    MatrixView results;           // a hidden row for each route
    float *sums;                  // a batch's gates and ups
    void *inputs;                 // a batch's activations for either GEMM
    int expert, first_row, batch_rows;
} Work;

static int expert_of_route(const Work *work, int64_t route) {
    return expert_of(&work->layer->routes, work->first_token + route / work->top_k, route % work->top_k);
}

static float weight_of_route(const Work *work, int64_t route) {
    const Routes *routes = &work->layer->routes;
    return read_element(routes->weight_type,
                        element_at(routes->weight_type, routes->weights,
                                   work->first_token + route / work->top_k, route % work->top_k));
}

// Each id is read once, so that not even a caller who changes them meanwhile gets a row out of range.
static void sort_routes(const Work *work) {
    const int experts = work->layer->routes.experts, count = (int)(work->tokens * work->top_k);
    int32_t *next = work->ends;
    memset(next, 0, (size_t)experts * sizeof *next);
    for (int route = 0; route < count; route++) {
        work->rows[route] = expert_of_route(work, route);
        if (work->rows[route] != NO_EXPERT) next[work->rows[route]]++;
    }
    for (int expert = 0, start = 0; expert < experts; expert++) {
        start += next[expert];
        next[expert] = start - next[expert];
    }
    for (int route = 0; route < count; route++) {
        if (work->rows[route] == NO_EXPERT) continue;
        work->rows[route] = next[work->rows[route]]++;
        work->order[work->rows[route]] = route;
    }
}

// To the values that quantising gives, which floats hold.
static void round_row(const ExpertGemms *gemms, float *values) {
    const Format format = gemms->quantizes_to;
    const bool is_mx = gemms->gemm.b.scaling == MX_SCALED;
    const int64_t block = format == INT8 ? gemms->gemm.k : is_mx ? MX_BLOCK : SCALE_BLOCK;
    for (int64_t first = 0; first < gemms->gemm.k; first += block) {
        const int64_t end = smaller(first + block, gemms->gemm.k);
        uint32_t peak = 0;
        for (int64_t i = first; i < end; i++) peak = greater(peak, magnitude_bits(values[i]));
        const float scale = format == INT8 ? scale_for_peak(peak, INT8_MAX)
                            : is_mx        ? scale_value(mx_scale(format, RCEIL_NAN, peak))
                                           : block_scale(peak);
        for (int64_t i = first; i < end; i++)
            values[i] = scale * (format == INT8 ? int8_value(INT8, encode_int8(values[i] / scale))
                                                : decode(format, encode(format, values[i] / scale)));
    }
}

static ElementType input_type(const Work *work, const ExpertGemms *gemms) {
    return is_quantized(gemms->quantizes_to) ? FP32 : work->layer->type;
}
static MatrixView inputs_of(const Work *work, const ExpertGemms *gemms) {
    return (MatrixView){work->inputs, gemms->gemm.k, 1};
}

// Rounds to the layer's type, whatever holds it.
static void put_input(const Work *work, const ExpertGemms *gemms, int row, int64_t k, float value) {
    const ElementType type = input_type(work, gemms);
    char *to = element_at(type, inputs_of(work, gemms), row, k);
    write_element(work->layer->type, to, value);
    if (type != work->layer->type) write_element(FP32, to, read_element(work->layer->type, to));
}

static void finish_input(const Work *work, const ExpertGemms *gemms, int row) {
    if (!is_quantized(gemms->quantizes_to)) return;
    const fenv_t callers = use_default_float_modes();
    round_row(gemms, (float *)work->inputs + row * gemms->gemm.k);
    fesetenv(&callers);
}

static void gather_share(const void *context, int thread) {
    const Work *work = context;
    const ExpertLayer *layer = work->layer;
#pragma omp for schedule(static)
    for (int row = 0; row < work->batch_rows; row++) {
        const int64_t token = work->first_token + work->order[work->first_row + row] / work->top_k;
        for (int64_t k = 0; k < work->hidden; k++)
            put_input(work, &layer->first, row, k,
                      read_element(layer->type, element_at(layer->type, layer->x, token, k)));
        finish_input(work, &layer->first, row);
    }
}

static float biased_sum(const Work *work, int row, float weight, int column, bool is_up) {
    const ExpertGemms *first = &work->layer->first;
    const ScaledGemm *gemm = &first->gemm;
    const int channel = weight_row(&first->activation, column, is_up);
    const float sum = weight * work->sums[row * gemm->rows + channel];
    if (!gemm->bias.data) return sum;
    return sum + read_element(gemm->bias_type, element_at(gemm->bias_type, gemm->bias, 0, channel) +
                                                   work->expert * first->bias_stride);
}

static void activate_share(const void *context, int thread) {
    const Work *work = context;
    const ExpertLayer *layer = work->layer;
#pragma omp for schedule(static)
    for (int row = 0; row < work->batch_rows; row++) {
        const float weight =
            layer->weighs_input ? weight_of_route(work, work->order[work->first_row + row]) : 1;
        for (int column = 0; column < work->intermediate; column++) {
            float value = biased_sum(work, row, weight, column, false);
            activate(&layer->first.activation, &value, &(float){biased_sum(work, row, weight, column, true)},
                     1);
            put_input(work, &layer->second, row, column, value);
        }
        finish_input(work, &layer->second, row);
    }
}

static bool run_batch(const Work *work, Error *error) {
    const ExpertLayer *layer = work->layer;
    const ExpertRows first = {inputs_of(work, &layer->first),
                              {work->sums, layer->first.gemm.rows, 1},
                              input_type(work, &layer->first),
                              FP32,
                              work->batch_rows,
                              false};
    const ExpertRows second = {inputs_of(work, &layer->second),
                               {element_at(layer->type, work->results, work->first_row, 0), work->hidden, 1},
                               input_type(work, &layer->second),
                               layer->type,
                               work->batch_rows,
                               true};
    run_on_threads(work->plan.threads, gather_share, work);
    if (work->intermediate && !cpu_expert_gemm(&layer->first, work->expert, first, work->plan, error))
        return false;
    run_on_threads(work->plan.threads, activate_share, work);
    return cpu_expert_gemm(&layer->second, work->expert, second, work->plan, error);
}

static void combine_share(const void *context, int thread) {
    const Work *work = context;
    const ExpertLayer *layer = work->layer;
#pragma omp for schedule(static)
    for (int64_t token = 0; token < work->tokens; token++) {
        const int32_t *rows = work->rows + token * work->top_k;
        float weights[MAX_TOP_K];
        for (int choice = 0; choice < work->top_k; choice++)
            weights[choice] = layer->weighs_input ? 1 : weight_of_route(work, token * work->top_k + choice);
        for (int64_t column = 0; column < work->hidden; column++) {
            float sum = 0;
            for (int choice = 0; choice < work->top_k; choice++)
                if (rows[choice] != NO_EXPERT)
                    sum += weights[choice] * read_element(layer->type, element_at(layer->type, work->results,
                                                                                  rows[choice], column));
            write_element(layer->type, element_at(layer->type, layer->out, work->first_token + token, column),
                          sum);
        }
    }
}

static bool run_chunk(Work *work, Error *error) {
    sort_routes(work);
    work->first_row = 0;
    for (work->expert = 0; work->expert < work->layer->routes.experts; work->expert++)
        for (; work->first_row < work->ends[work->expert]; work->first_row += work->batch_rows) {
            work->batch_rows = (int)smaller(BATCH_ROWS, work->ends[work->expert] - work->first_row);
            if (!run_batch(work, error)) return false;
        }
    run_on_threads(work->plan.threads, combine_share, work);
    return true;
}

bool cpu_expert_layer(const ExpertLayer *layer, CpuPlan plan, Error *error) {
    Work work = {.layer = layer,
                 .plan = plan,
                 .hidden = layer->first.gemm.k,
                 .intermediate = layer->second.gemm.k,
                 .top_k = layer->routes.top_k.value};
    const int64_t row_bytes = work.hidden * element_bytes(layer->type);
    const int64_t chunk =
        even_part(layer->tokens, larger(CHUNK_BYTES / (work.top_k * (row_bytes + 8)), 1), 1);
    const int64_t routes = chunk * work.top_k, batch = smaller(routes, BATCH_ROWS);
    const int64_t words = layer->routes.experts + 2 * routes +
                          batch * (layer->first.gemm.rows + larger(work.hidden, work.intermediate));
    const size_t bytes = (size_t)(4 * words + routes * row_bytes);
    work.ends = malloc(bytes);
    if (!work.ends) return FAIL(error, MEMORY_ERROR, "no memory for %zu bytes of the experts' rows", bytes);
    work.order = work.ends + layer->routes.experts;
    work.rows = work.order + routes;
    work.sums = (float *)(work.rows + routes);
    work.inputs = work.sums + batch * layer->first.gemm.rows;
    work.results = (MatrixView){work.ends + words, work.hidden, 1};
    bool done = true;
    for (; done && work.first_token < layer->tokens; work.first_token += chunk) {
        work.tokens = smaller(chunk, layer->tokens - work.first_token);
        done = run_chunk(&work, error);
    }
    free(work.ends);
    return done;
}
