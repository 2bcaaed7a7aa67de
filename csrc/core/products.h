// Any product of two tensors, as a list of axes: gemm, contract, and the convolutions that have no tiles.
#pragma once

#include "conv/axes.h"
#include "core/tensor.h"
#include "general/scalars.h"

// A step along it also moves A's element `step` places along axis `image_axis` of an image.
typedef struct {
    AxisKind kind;
    int image_axis;
    int64_t size, step, bytes[TERMS];
} ProductAxis;

enum { MAX_PRODUCT_AXES = 64 };

// general/scalars.h has the formula.
typedef struct {
    char *data[TERMS]; // null where absent. With no B, A alone is summed
    Scalar types[TERMS];
    double alpha, beta;
    ActivationKind activation;
    // With windows, A is zero outside its image. `corner` is where all indices are zero, which may lie there.
    bool has_windows;
    int64_t image[CONV_AXES], corner[CONV_AXES], corner_bytes;
    int count;
    ProductAxis axes[MAX_PRODUCT_AXES]; // within each kind, from the innermost
} GeneralProduct;

// Of the index that one kind's axes make.
static inline int64_t extent_of(const GeneralProduct *product, AxisKind kind) {
    int64_t extent = 1;
    for (const ProductAxis *axis = product->axes; axis < product->axes + product->count; axis++)
        if (axis->kind == kind) extent *= axis->size;
    return extent;
}

static inline int64_t product_outputs(const GeneralProduct *product) {
    return extent_of(product, BATCH) * extent_of(product, ROW) * extent_of(product, COLUMN);
}

// The type that its products are added in.
static inline Scalar sum_type(const GeneralProduct *product) {
    const Scalar type = product->types[TERM_A];
    return type == AS_FP64 ? AS_FP64 : is_integer(type) ? AS_INT32 : (Scalar)AS_FP32;
}
