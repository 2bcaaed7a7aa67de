// conv1d, conv2d and conv3d. A call goes check, fold, plan, run.
#pragma once

#include "cpu/cpu.h"
#include "ops/product/product.h"
#include "ops/tile/tile.h"

typedef enum { EITHER, CHANNELS_FIRST, CHANNELS_LAST } ImageLayout;

typedef struct {
    int rank; // 1 to 3 axes, which are the first entries of the arrays
    const Tensor *input, *weight;
    const Tensor *bias, *residual, *input_scale, *weight_scale, *out, *workspace; // null if left out
    int64_t stride[CONV_AXES], dilation[CONV_AXES], groups;
    int64_t padding[CONV_AXES][2];      // before and after
    bool pads_to_same_size;             // in which case conv_check() works out the padding
    const char *activation, *out_dtype; // null for none, and for the input's
    ImageLayout layout;                 // the result's, or EITHER to follow the input
} ConvCall;

// This decides only the result's strides. Operands are read by their own, whatever they are.
ImageLayout layout_of(const Tensor *tensor, int rank);

// Checks a call for a platform and describes its result, in the input's layout and with no memory yet.
bool conv_check(ConvCall *call, Platform platform, Tensor *result, Error *error);
bool check_conv_types(const ConvCall *call, Platform platform, DLDataType *result, Error *error);
bool check_conv_shapes(ConvCall *call, Tensor *result, Error *error); // and describes the result
bool check_conv_parameters(const ConvCall *call, Error *error);
bool lay_out_result(const ConvCall *call, Tensor *result, Error *error); // whose shape is set
bool parse_activation(const char *name, ActivationKind *kind, Error *error);

// For messages: by rank, as torch's documentation spells them.
extern const char *const image_axes[], *const filter_axes[];
const char *axis_name(const ConvCall *call, int axis);

bool is_int8(const Tensor *tensor);

// What the operands are multiplied as: the type of one that is not fp8, or else bfloat16.
ElementType product_type(const ConvCall *call);

Conv conv_fold(const ConvCall *call, const Tensor *out);

// The same convolution, on a view of only those pixels that a strided filter of one tap sees.
Conv without_skipped_input(const Conv *conv);

// A convolution that outgrows the device's reach, its grid or a fair workspace runs a part of its outputs at
// a time.
enum { GROUPS, FILTERS, IMAGES, PIXELS, PART_AXES = PIXELS + CONV_AXES };
typedef struct {
    int64_t along[PART_AXES];
} Extent;

Extent whole_extent(const Conv *conv);
int64_t extent_rows(Extent extent);

// The part that starts at `start` and is no larger than `size`, with only the input that it needs. Its
// padding is negative where it keeps some input before its first window.
Conv conv_part(const Conv *conv, Extent start, Extent size);

// How far `outputs` windows in a row reach, padding included, and how much input their part keeps.
int64_t padded_reach(ConvAxis axis, int64_t outputs);
int64_t kept_size(const Conv *conv, int axis, int64_t outputs);

typedef enum {
    ON_CPU,
    TILES,
    POINTWISE,
    FIRST_LAYER,
    DEPTHWISE_CHANNELS,
    DEPTHWISE_PIXELS,
    DEPTHWISE_LINES,
    DIRECT,
    GENERAL
} ConvPath;

typedef struct {
    ConvPath path;
    CpuPlan cpu;
    TilePlan tiles; // for TILES, POINTWISE and FIRST_LAYER
    Wishes wishes;  // for GENERAL
    Extent extent;
    int64_t tap_channels;    // a group's channels, with the zeros that packing adds
    int64_t filter_elements; // likewise
    bool packs_input, packs_weight;
    int64_t weight_offset, partial_offset, workspace_bytes; // the packed input comes first
} ConvPlan;

// A pure function, blind to the output's strides. `variant` is a name, or null for the plan's choice.
bool conv_plan(const Conv *whole, const Device *device, const char *variant, ConvPlan *plan, Error *error);
Text conv_plan_text(const Conv *conv, const Device *device, const ConvPlan *plan);
void describe_conv_shape(Text *text, const Conv *conv);
void describe_conv_plan(Text *text, const Conv *conv, const Device *device, const ConvPlan *plan);
const char *narrow_variant_name(ConvPath path);
TileProblem conv_tile_problem(Extent extent, const ConvPlan *plan);

// Finds the largest part for a plan whose path and packing are set. False if its windows reach too far.
bool fit_part(const Conv *conv, const Device *device, ConvPlan *plan);
double packed_input_bytes(const Conv *conv, const ConvPlan *plan);
double packed_weight_bytes(const ConvPlan *plan);

// What each path can load where it lies.
bool tiles_load_input(const Conv *conv, const Device *device);
bool tiles_load_weight(const Conv *conv);
bool suits_pointwise(const Conv *conv, const Device *device);
bool suits_shallow(const Conv *conv); // besides suiting the other
bool suits_first_layer(const Conv *conv, const Device *device);
bool suits_depthwise(const Conv *conv, const Device *device, ConvPath path);
bool has_channels_inner(const Conv *conv); // in a weight that suits the first layer

// fp32 on a GPU, and int8 everywhere.
bool is_general_conv(const Conv *conv, const Device *device);
void conv_as_product(const Conv *conv, GeneralProduct *product);
bool run_general_conv(const Conv *conv, Runner runner);

bool conv_run(const Conv *whole, const ConvPlan *plan, char *workspace, const Queue *queue, Error *error);

// One part, whose operands are as its path loads them.
bool launch_conv(const Conv *part, const ConvPlan *plan, char *partial_sums, const Queue *queue,
                 Error *error);

// False if the rows of the output or the residual take more axes than a kernel's views have.
bool describe_output(const Conv *part, Output *out);
