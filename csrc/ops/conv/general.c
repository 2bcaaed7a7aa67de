// A convolution as a GeneralProduct, for the types and shapes that have no kernels of their own.
#include "ops/conv/conv.h"

static Scalar scalar_of_term(const Conv *conv, ElementType type) {
    return conv->gives_int32 ? AS_INT32 : (Scalar)type;
}

// Unsigned, since the stride of an axis of size 1 may be any.
static void add_conv_axis(GeneralProduct *product, ProductAxis axis) {
    for (int term = 0; term < TERMS; term++)
        axis.bytes[term] =
            (int64_t)((uint64_t)axis.bytes[term] * (uint64_t)scalar_bytes(product->types[term]));
    add_axis(product, axis);
}

static void add_image_axis(const Conv *conv, int axis, GeneralProduct *product) {
    const ConvAxis along = conv->axes[axis];
    const uint64_t stride = (uint64_t)conv->input.along[axis];
    const bool leaves_image =
        along.padding > 0 || padded_reach(along, along.outputs) - along.padding > along.size;
    product->corner_bytes -=
        (int64_t)((uint64_t)along.padding * stride * (uint64_t)format_bytes(conv->input_format));
    if (leaves_image) {
        product->has_windows = true;
        product->image[axis] = along.size;
        product->corner[axis] = -along.padding;
    }
    add_conv_axis(product, (ProductAxis){ROW,
                                         axis,
                                         along.outputs,
                                         leaves_image * along.stride,
                                         {(int64_t)(stride * (uint64_t)along.stride), 0,
                                          conv->out.along[axis], 0, conv->residual.along[axis]}});
    add_conv_axis(product,
                  (ProductAxis){SUMMED,
                                axis,
                                along.taps,
                                leaves_image * along.dilation,
                                {(int64_t)(stride * (uint64_t)along.dilation), conv->weight.along[axis]}});
}

void conv_as_product(const Conv *conv, GeneralProduct *product) {
    const ImageView input = conv->input, weight = conv->weight, out = conv->out, residual = conv->residual;
    char *const data[TERMS] = {input.data, weight.data, out.data, conv->bias.data, residual.data};
    const Scalar types[TERMS] = {conv->input_format, conv->weight_format,
                                 scalar_of_term(conv, conv->out_type), scalar_of_term(conv, conv->bias_type),
                                 scalar_of_term(conv, conv->residual_type)};
    begin_product(product);
    for (int term = 0; term < TERMS; term++) {
        product->data[term] = data[term];
        product->types[term] = types[term];
    }
    product->activation = conv->activation;
    const ProductAxis filters = {COLUMN,
                                 0,
                                 conv->filters,
                                 0,
                                 {0, weight.outer, out.channel, conv->bias.column_stride, residual.channel}};
    ProductAxis groups = {BATCH, 0, conv->groups, 0, {conv->channels * input.channel}};
    for (int term = TERM_B; term < TERMS; term++) groups.bytes[term] = conv->filters * filters.bytes[term];
    add_conv_axis(product, groups);
    add_conv_axis(product, filters);
    add_conv_axis(product, (ProductAxis){SUMMED, 0, conv->channels, 0, {input.channel, weight.channel}});
    for (int axis = WIDTH; axis >= 0; axis--) add_image_axis(conv, axis, product);
    add_conv_axis(product,
                  (ProductAxis){ROW, 0, conv->images, 0, {input.outer, 0, out.outer, 0, residual.outer}});
    if (product->has_windows || !input.data) return;
    product->data[TERM_A] += product->corner_bytes;
    product->corner_bytes = 0;
}

bool is_general_conv(const Conv *conv, const Device *device) {
    return conv->input_format == INT8 || (conv->type == FP32 && device->target->platform != CPU);
}

bool run_general_conv(const Conv *conv, Runner runner) {
    GeneralProduct product;
    conv_as_product(conv, &product);
    return run_product(&product, runner);
}
