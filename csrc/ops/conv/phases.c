// From a transposed convolution to the forward convolutions of its phases.
#include "ops/conv/transposed.h"
#include "ops/layout/layout.h"

static int64_t period_of(ConvAxis axis) { return axis.stride / common_divisor(axis.stride, axis.dilation); }

int find_families(const Conv *whole, PhaseFamily *families) {
    int count = 0;
    for (int shorter = 0; shorter < PHASE_FAMILIES; shorter++) { // a bit for each axis
        PhaseFamily family = {.phases = 1,
                              .offset = count ? round_up(families[count - 1].end, PIECE_BYTES) : 0,
                              .phase_bytes = whole->groups * whole->filters * whole->channels *
                                             element_bytes(whole->type)};
        for (int axis = 0; axis < CONV_AXES; axis++) {
            const int64_t taps = whole->axes[axis].taps, period = period_of(whole->axes[axis]),
                          longer = taps % period;
            const bool is_shorter = shorter >> axis & 1;
            family.first[axis] = is_shorter ? longer : 0;
            family.taps[axis] = taps / period + !is_shorter;
            family.count[axis] = !family.taps[axis] ? 0 : is_shorter ? period - longer : longer;
            family.phases *= family.count[axis];
            family.phase_bytes *= family.count[axis] ? family.taps[axis] : 0;
        }
        family.end = family.offset + family.phases * family.phase_bytes;
        if (family.phases) families[count++] = family;
    }
    return count;
}

Permutation sorting_of(const Conv *whole, const PhaseFamily *family, char *sorted) {
    const ImageView weight = whole->weight;
    const int64_t bytes = element_bytes(whole->type);
    Permutation job = {.from = weight.data, .to = sorted + family->offset, .item_bytes = (int)bytes};
    append_dense_axis(&job, whole->channels, weight.outer * bytes);
    for (int axis = WIDTH; axis >= 0; axis--) {
        const int64_t taps = family->taps[axis], period = taps > 1 ? period_of(whole->axes[axis]) : 0;
        job.from += (family->first[axis] + (taps - 1) * period) * weight.along[axis] * bytes;
        append_dense_axis(&job, taps, -period * weight.along[axis] * bytes);
    }
    append_dense_axis(&job, whole->filters, weight.channel * bytes);
    append_dense_axis(&job, whole->groups, whole->channels * weight.outer * bytes);
    for (int axis = WIDTH; axis >= 0; axis--)
        append_dense_axis(&job, family->count[axis], weight.along[axis] * bytes);
    return job;
}

// Moves the views of `phase`, which start as the whole's, to its first output and the first input that it
// sees.
static bool cut_to_phase(Conv *phase, int axis, int64_t first_tap, int64_t taps) {
    const ConvAxis whole = phase->axes[axis];
    const int64_t bytes = element_bytes(phase->type),
                  gap = whole.dilation / common_divisor(whole.stride, whole.dilation);
    const int64_t of_first_input = first_tap * whole.dilation - whole.padding,
                  first = (of_first_input % whole.stride + whole.stride) % whole.stride;
    const int64_t padding = (taps - 1) * gap + (of_first_input - first) / whole.stride,
                  skipped = larger(-padding, 0);
    if (first >= whole.outputs || skipped >= whole.size) return false;
    ConvAxis *own = &phase->axes[axis];
    *own = (ConvAxis){whole.size - skipped, ceil_div(whole.outputs - first, whole.stride), taps, 1, gap,
                      padding + skipped};
    phase->input.data += skipped * phase->input.along[axis] * bytes;
    phase->out.data += first * phase->out.along[axis] * bytes;
    phase->out.along[axis] *= own->outputs > 1 ? whole.stride : 0;
    return true;
}

bool find_phase(const Conv *whole, const PhaseFamily *family, int64_t index, const char *sorted,
                Conv *phase) {
    *phase = *whole;
    phase->weight =
        (ImageView){(char *)sorted + family->offset + index * family->phase_bytes, whole->channels, 1, {0}};
    for (int axis = WIDTH; axis >= 0; axis--) {
        phase->weight.along[axis] = phase->weight.outer;
        phase->weight.outer *= family->taps[axis];
        if (!cut_to_phase(phase, axis, family->first[axis] + index % family->count[axis], family->taps[axis]))
            return false;
        index /= family->count[axis];
    }
    return true;
}
