// From checked tensors to a Conv, and from a Conv to its parts.
#include "ops/checks.h"
#include "ops/conv/conv.h"

static ImageView image_view(const Tensor *tensor, int rank) {
    if (!tensor) return (ImageView){0};
    const int64_t *strides = tensor->strides + tensor->rank - rank - 1;
    ImageView view = {tensor->data, tensor->rank == rank + 2 ? tensor->strides[0] : 0, strides[0], {0}};
    for (int axis = 0; axis < rank; axis++) view.along[CONV_AXES - rank + axis] = strides[1 + axis];
    return view;
}

static MatrixView row_view(const Tensor *tensor) {
    return (MatrixView){tensor ? tensor->data : NULL, 0, tensor ? only_stride(tensor, 0) : 0};
}

static Format checked_format(const Tensor *tensor) {
    Format format = AS_FP32;
    if (tensor) format_of(tensor->dtype, &format);
    return tensor && is_int8(tensor) ? INT8 : format;
}

static ConvAxis fold_axis(const ConvCall *call, const Tensor *out, int axis) {
    if (axis < 0) return (ConvAxis){1, 1, 1, 1, 1, 0};
    const int at = out->rank - call->rank + axis;
    return (ConvAxis){call->input->shape[at], out->shape[at],       call->weight->shape[2 + axis],
                      call->stride[axis],     call->dilation[axis], call->padding[axis][0]};
}

Conv conv_fold(const ConvCall *call, const Tensor *out) {
    const int rank = call->rank;
    Conv conv = {.input = image_view(call->input, rank),
                 .weight = image_view(call->weight, rank),
                 .out = image_view(out, rank),
                 .residual = image_view(call->residual, rank),
                 .weight_scale = row_view(call->weight_scale),
                 .bias = row_view(call->bias),
                 .input_scale = call->input_scale ? call->input_scale->data : NULL,
                 .images = out->rank == rank + 2 ? out->shape[0] : 1,
                 .groups = call->groups,
                 .channels = call->weight->shape[1],
                 .filters = call->weight->shape[0] / call->groups,
                 .rank = rank,
                 .input_format = checked_format(call->input),
                 .weight_format = checked_format(call->weight),
                 .scale_format = checked_format(call->weight_scale),
                 .type = product_type(call),
                 .bias_type = checked_type(call->bias ? call->bias : out),
                 .residual_type = checked_type(call->residual ? call->residual : out),
                 .out_type = checked_type(out),
                 .gives_int32 = out->dtype.code == kDLInt};
    for (int axis = 0; axis < CONV_AXES; axis++)
        conv.axes[axis] = fold_axis(call, out, axis - (CONV_AXES - rank));
    Error unused;
    parse_activation(call->activation, &conv.activation, &unused);
    return conv;
}

Conv without_skipped_input(const Conv *conv) {
    Conv seen = *conv;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        ConvAxis *along = &seen.axes[axis];
        if (along->taps > 1 || along->padding || along->size <= along->stride) continue;
        seen.input.along[axis] *= along->stride;
        along->size = ceil_div(along->size, along->stride);
        along->stride = 1;
    }
    return seen;
}

Extent whole_extent(const Conv *conv) {
    Extent extent = {{[GROUPS] = conv->groups, [FILTERS] = conv->filters, [IMAGES] = conv->images}};
    for (int axis = 0; axis < CONV_AXES; axis++) extent.along[PIXELS + axis] = conv->axes[axis].outputs;
    return extent;
}

int64_t extent_rows(Extent extent) {
    int64_t rows = 1;
    for (int axis = IMAGES; axis < PART_AXES; axis++) rows *= extent.along[axis];
    return rows;
}

int64_t padded_reach(ConvAxis axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

// A few elements that no window sees are kept, if that leaves whole lines or whole pieces, which pack
// fastest.
int64_t kept_size(const Conv *conv, int axis, int64_t outputs) {
    const ConvAxis *along = &conv->axes[axis];
    const bool is_cut = outputs < along->outputs;
    const int64_t reach = padded_reach(*along, outputs);
    if (axis != WIDTH && is_cut) return smaller(along->size, reach);
    return smaller(along->size, round_up(reach + (is_cut ? PIECE_ELEMENTS - 1 : 0), PIECE_ELEMENTS));
}

// Returns the first input that the part keeps. A part that sees only padding keeps none.
static int64_t cut_axis(Conv *part, int axis, int64_t start, int64_t outputs) {
    ConvAxis *along = &part->axes[axis];
    const int64_t corner = start * along->stride - along->padding, seen = larger(corner, 0);
    const int64_t first = axis == WIDTH ? seen - seen % PIECE_ELEMENTS : seen,
                  kept = kept_size(part, axis, outputs);
    along->outputs = smaller(outputs, along->outputs - start);
    if (seen >= along->size || corner + padded_reach(*along, along->outputs) <= 0) {
        along->size = along->padding = 0;
        return 0;
    }
    along->size = smaller(kept, along->size - first);
    along->padding = first - corner;
    return first;
}

static void advance_image(ImageView *view, int64_t bytes, int64_t outer, int64_t channel,
                          const int64_t *pixel) {
    if (!view->data) return;
    view->data += bytes * (outer * view->outer + channel * view->channel);
    for (int axis = 0; pixel && axis < CONV_AXES; axis++)
        view->data += bytes * pixel[axis] * view->along[axis];
}

static void advance_row(MatrixView *row, int64_t bytes, int64_t column) {
    if (row->data) row->data = (char *)row->data + bytes * column * row->column_stride;
}

// Filters are cut only within a single group, so a part's output channels are one run.
Conv conv_part(const Conv *conv, Extent start, Extent size) {
    const int64_t *at = start.along, filter = at[GROUPS] * conv->filters + at[FILTERS];
    Conv part = *conv;
    part.groups = smaller(size.along[GROUPS], conv->groups - at[GROUPS]);
    part.filters = smaller(size.along[FILTERS], conv->filters - at[FILTERS]);
    part.images = smaller(size.along[IMAGES], conv->images - at[IMAGES]);
    int64_t first[CONV_AXES];
    for (int axis = 0; axis < CONV_AXES; axis++)
        first[axis] = cut_axis(&part, axis, at[PIXELS + axis], size.along[PIXELS + axis]);
    advance_image(&part.input, format_bytes(conv->input_format), at[IMAGES], at[GROUPS] * conv->channels,
                  first);
    advance_image(&part.weight, format_bytes(conv->weight_format), filter, 0, NULL);
    advance_image(&part.out, element_bytes(conv->out_type), at[IMAGES], filter, at + PIXELS);
    advance_image(&part.residual, element_bytes(conv->residual_type), at[IMAGES], filter, at + PIXELS);
    advance_row(&part.bias, element_bytes(conv->bias_type), filter);
    advance_row(&part.weight_scale, format_bytes(conv->scale_format), filter);
    return part;
}
