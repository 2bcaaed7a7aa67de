// A transposed convolution's plan and launches: the passes that its phases share, and then each phase.
#include <inttypes.h>
#include <string.h>

#include "ops/conv/transposed.h"
#include "ops/layout/layout.h"
#include "ops/workspace.h"

enum { MAX_STAGED_BYTES = 1 << 29 };

// The copy of the input, or of the result, to channels-last. `staged` then describes it.
static Permutation staging_of(const Conv *whole, bool is_out, char *to, ImageView *staged) {
    const ImageView view = is_out ? whole->out : whole->input;
    const int64_t bytes = element_bytes(whole->type),
                  channels = whole->groups * (is_out ? whole->filters : whole->channels);
    Permutation job = {.from = view.data, .to = to, .item_bytes = (int)bytes};
    *staged = (ImageView){to, channels, 1, {0}};
    append_dense_axis(&job, channels, view.channel * bytes);
    for (int axis = WIDTH; axis >= 0; axis--) {
        const int64_t size = is_out ? whole->axes[axis].outputs : whole->axes[axis].size;
        append_dense_axis(&job, size, view.along[axis] * bytes);
        staged->along[axis] = staged->outer;
        staged->outer *= size;
    }
    append_dense_axis(&job, whole->images, view.outer * bytes);
    return job;
}

static Permutation reversed(Permutation job) {
    char *to = (char *)job.from;
    job.from = job.to;
    job.to = to;
    for (CopiedAxis *axis = job.axes; axis < job.axes + job.rank; axis++)
        *axis = (CopiedAxis){axis->size, axis->to, axis->from};
    return job;
}

static int64_t staged_bytes(const Conv *whole, bool is_out) {
    ImageView staged;
    staging_of(whole, is_out, NULL, &staged);
    return round_up(whole->images * staged.outer * element_bytes(whole->type), WORKSPACE_ALIGNMENT);
}

static Conv as_staged(const Conv *whole, const TransposedPlan *plan, char *workspace) {
    Conv staged = *whole;
    if (plan->stages_input) staging_of(whole, false, workspace + plan->input_offset, &staged.input);
    if (plan->stages_out) staging_of(whole, true, workspace + plan->out_offset, &staged.out);
    return staged;
}

// Otherwise each phase would pack all the input, and scatter single elements over every line of the result.
static void choose_staging(const Conv *whole, const Device *device, bool has_phases, TransposedPlan *plan) {
    const bool takes_tiles = device->target->platform != CPU && whole->type != FP32 && has_phases;
    plan->stages_input = takes_tiles && whole->channels % PIECE_ELEMENTS == 0 &&
                         !tiles_load_input(whole, device) && staged_bytes(whole, false) <= MAX_STAGED_BYTES;
    plan->stages_out = takes_tiles && whole->filters % PIECE_ELEMENTS == 0 && whole->out.channel != 1 &&
                       whole->axes[WIDTH].stride > 1 && staged_bytes(whole, true) <= MAX_STAGED_BYTES;
}

static bool plan_phase(const Conv *phase, const Device *device, TransposedPlan *plan, Error *error) {
    ConvPlan own;
    if (!conv_plan(phase, device, *plan->variant.chars ? plan->variant.chars : NULL, &own, error))
        return false;
    if (!plan->phases++) describe_conv_plan(&plan->choices, phase, device, &own);
    plan->workspace_bytes = larger(plan->workspace_bytes, plan->scratch_offset + own.workspace_bytes);
    return true;
}

// With no taps, it gives every output its bias.
static Conv fill_of(const Conv *whole) {
    Conv fill = *whole;
    fill.input = fill.weight = (ImageView){0};
    fill.groups *= fill.filters;
    fill.channels = fill.filters = 1;
    for (int axis = 0; axis < CONV_AXES; axis++)
        fill.axes[axis] = (ConvAxis){0, whole->axes[axis].outputs, axis != WIDTH, 1, 1, 0};
    return fill;
}

bool transposed_plan(const Conv *whole, const Device *device, const char *variant, TransposedPlan *plan,
                     Error *error) {
    // For the variant's name, which there may be no phase to refuse.
    Conv nothing = fill_of(whole);
    nothing.images = 0;
    ConvPlan unused;
    if (variant && !conv_plan(&nothing, device, variant, &unused, error)) return false;
    *plan = (TransposedPlan){0};
    append(&plan->variant, "%s", variant ? variant : "");
    if (!whole->images) return true;

    PhaseFamily families[PHASE_FAMILIES];
    const int count = find_families(whole, families);
    choose_staging(whole, device, count > 1 || families[0].phases > 1, plan);
    plan->input_offset = round_up(families[count - 1].end, WORKSPACE_ALIGNMENT);
    plan->out_offset = plan->input_offset + (plan->stages_input ? staged_bytes(whole, false) : 0);
    plan->workspace_bytes = plan->scratch_offset =
        plan->out_offset + (plan->stages_out ? staged_bytes(whole, true) : 0);
    char *const workspace = (char *)WORKSPACE_ALIGNMENT; // only its alignment counts
    Conv staged = as_staged(whole, plan, workspace), phase;
    if (!staged.out.data) staged.out.data = workspace;
    int64_t covered = 0;
    for (const PhaseFamily *family = families; family < families + count; family++)
        for (int64_t index = 0; index < family->phases; index++) {
            if (!find_phase(&staged, family, index, workspace, &phase)) continue;
            if (!plan_phase(&phase, device, plan, error)) return false;
            covered += pixel_count(&phase);
        }
    plan->fills = covered < pixel_count(whole);
    return true;
}

Text transposed_plan_text(const Conv *whole, const Device *device, const TransposedPlan *plan) {
    Text text = {"transposed "};
    describe_conv_shape(&text, whole);
    append(&text, " on %s: %" PRId64 " phase%s%s%s%s%s%s", device->target->name, plan->phases,
           plan->phases == 1 ? "" : "s", plan->stages_input ? ", input staged" : "",
           plan->stages_out ? ", result staged" : "", plan->fills ? ", bias filled in" : "",
           plan->phases ? "; the first has " : "", plan->choices.chars);
    return text;
}

// A result that someone else's allocator has not aligned may change a phase's plan. `direct` needs no
// scratch.
static bool run_forward(const Conv *conv, const char *variant, char *scratch, int64_t room,
                        const Queue *queue, Error *error) {
    ConvPlan plan;
    if ((!conv_plan(conv, &queue->device, variant, &plan, error) || plan.workspace_bytes > room) &&
        !conv_plan(conv, &queue->device, "direct", &plan, error))
        return false;
    return conv_run(conv, &plan, scratch, queue, error);
}

static bool run_family(const Conv *staged, const PhaseFamily *family, const TransposedPlan *plan,
                       char *workspace, const Queue *queue, Error *error) {
    Conv phase;
    for (int64_t index = 0; index < family->phases; index++)
        if (find_phase(staged, family, index, workspace, &phase) &&
            !run_forward(&phase, *plan->variant.chars ? plan->variant.chars : NULL,
                         workspace + plan->scratch_offset, plan->workspace_bytes - plan->scratch_offset,
                         queue, error))
            return false;
    return true;
}

bool transposed_run(const Conv *whole, const TransposedPlan *plan, char *workspace, const Queue *queue,
                    Error *error) {
    if (logs_plans(queue)) log_once(transposed_plan_text(whole, &queue->device, plan).chars);
    if (!whole->images) return true;
    const Conv staged = as_staged(whole, plan, workspace), fill = fill_of(&staged);
    ImageView view;
    if (plan->stages_input &&
        !run_permutation(staging_of(whole, false, staged.input.data, &view), queue, error))
        return false;
    if (plan->fills &&
        !run_forward(&fill, is_on_cpu(queue) || whole->type == FP32 ? NULL : "direct", NULL, 0, queue, error))
        return false;
    PhaseFamily families[PHASE_FAMILIES];
    const int count = find_families(whole, families);
    // The short passes go first, so that each phase's launch can follow hard on the last.
    for (int i = 0; i < count; i++)
        if (!run_permutation(sorting_of(&staged, &families[i], workspace), queue, error)) return false;
    for (int i = 0; i < count; i++)
        if (!run_family(&staged, &families[i], plan, workspace, queue, error)) return false;
    return !plan->stages_out ||
           run_permutation(reversed(staging_of(whole, true, staged.out.data, &view)), queue, error);
}
