#include "ops/sm90/conv.h"

#include <stdlib.h>

#include "ops/sm90/tensors.h"

// None unless each step of K lies in one tap and one group, and the windows suit the TMA's few bits.
// Nor for a tall tile, whose threads copy as fast, and fill in padding faster.
static TmaTensor windows_for_tma(const Conv *part, const ConvPlan *plan) {
    enum { MOST_ROWS = 64, MOST_MARGIN = 15, MOST_STRIDE = 8 };
    TmaTensor source = {.data = part->input.data,
                        .rank = MAX_TMA_AXES,
                        .has_windows = true,
                        .axes = {{part->groups * plan->tap_channels * 2, 1, STEP_PIECES * PIECE_BYTES}}};
    bool suits = plan->tiles.shape->rows <= MOST_ROWS &&
                 (plan->tap_channels % STEP_ELEMENTS == 0 || part->groups * tap_count(part) == 1);
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const ConvAxis along = part->axes[axis];
        const int64_t last_start = (along.outputs - 1) * along.stride - along.padding - (along.size - 1);
        suits &= llabs(along.padding) <= MOST_MARGIN && llabs(last_start) <= MOST_MARGIN &&
                 (along.taps - 1) * along.dilation <= 2L * MOST_MARGIN && along.stride <= MOST_STRIDE;
        source.axes[CONV_AXES - axis] =
            (TmaAxis){along.size, part->input.along[axis] * 2, plan->tiles.shape->rows};
        source.starts[CONV_AXES - axis] =
            (WindowStarts){(int)-along.padding, (int)last_start, (int)along.stride};
    }
    source.axes[1 + CONV_AXES] = (TmaAxis){.size = part->images, .stride = part->input.outer * 2};
    return suits && is_mappable(&source) ? source : (TmaTensor){0};
}

void describe_conv_for_tma(const Conv *part, const ConvPlan *plan, TileLaunch *launch) {
    launch->a = windows_for_tma(part, plan);
    launch->b = rows_for_tma(part->weight.data, part->groups * part->filters, plan->filter_elements * 2,
                             part->weight.outer * 2, plan->tiles.shape->columns);
}
