// The transposed convolutions and conv_backward_data. Outputs that are a stride apart meet the same taps, so
// each such phase is a forward convolution of stride 1, and no zeros are multiplied for the stride.
#pragma once

#include "core/layouts.h"
#include "ops/conv/conv.h"

typedef struct {
    ConvCall conv; // whose weight is [C, K / groups, taps], and whose padding crops the result
    int64_t output_padding[CONV_AXES];
    int shape_rank; // unless 0, the call is conv_backward_data, and the result has `shape`
    int64_t shape[CONV_AXES + 2];
} TransposedCall;

bool transposed_check(TransposedCall *call, Platform platform, Tensor *result, Error *error);

// Input i adds to the outputs i * stride - padding + tap * dilation. The weight's `outer` steps through its
// channels, and its `channel` through a group's filters.
Conv transposed_fold(const TransposedCall *call, const Tensor *out);

// The workspace has the sorted weight first, and the phases' own scratch last.
typedef struct {
    Text variant; // every phase's, or empty for each to choose
    Text choices; // the first phase's plan, in words
    int64_t phases;
    bool fills;                    // where some outputs meet no input, and are only the bias
    bool stages_input, stages_out; // channels-last, in the workspace
    int64_t input_offset, out_offset, scratch_offset, workspace_bytes;
} TransposedPlan;

bool transposed_plan(const Conv *whole, const Device *device, const char *variant, TransposedPlan *plan,
                     Error *error);
Text transposed_plan_text(const Conv *whole, const Device *device, const TransposedPlan *plan);
bool transposed_run(const Conv *whole, const TransposedPlan *plan, char *workspace, const Queue *queue,
                    Error *error);

// Along an axis, a phase is named by its first tap, and has every period-th one. The first few phases may
// have one tap more than the rest. So a weight's phases fall into up to 2^CONV_AXES families of one shape.
typedef struct {
    int64_t first[CONV_AXES], count[CONV_AXES], taps[CONV_AXES];
    int64_t phases, phase_bytes;
    int64_t offset, end; // in the sorted weight
} PhaseFamily;

enum { PHASE_FAMILIES = 1 << CONV_AXES };

// Returns how many there are.
int find_families(const Conv *whole, PhaseFamily *families);

// Into [phases, filters, taps, channels], with the taps reversed.
Permutation sorting_of(const Conv *whole, const PhaseFamily *family, char *sorted);

// False if it has no outputs, or sees no input.
bool find_phase(const Conv *whole, const PhaseFamily *family, int64_t index, const char *sorted, Conv *phase);
