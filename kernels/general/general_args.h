// The arguments of the kernels that take any product: any types, any axes and strides, and for a convolution,
// windows. They load one element at a time, which the slow arithmetic of fp32 and fp64 leaves them time for.
#pragma once

#include "common/pixel_view.h"
#include "conv/axes.h"
#include "general/scalars.h"

// A step along this axis also moves A's element `step` places along axis `image_axis` of an image.
typedef struct {
    Divisor size;
    int32_t image_axis;
    int64_t step, bytes[TERMS];
} GeneralAxis;

enum { GENERAL_AXES = 32, GENERAL_THREADS = 256, GENERAL_STEP = 16 };

typedef struct {
    char *data[TERMS]; // null where absent. With no B, A alone is summed
    Scalar types[TERMS];
    double alpha, beta;
    ActivationKind activation;
    // A is zero outside its image. `corner` is where all indices are zero, which may lie there.
    int64_t image[CONV_AXES], corner[CONV_AXES], corner_bytes;
    // Each kind's axes make one index, of which the first is the lowest digit.
    int32_t counts[AXIS_KINDS], first_axis[AXIS_KINDS + 1];
    // Each split of K has an output of its own.
    int32_t splits, split_k;
    int64_t split_bytes;
    int32_t along_rows[TERM_OUT + 1]; // whether memory follows the rows of A, the columns of B, and the rows
                                      // of the output
    int32_t tasks, workgroups;
    GeneralAxis axes[GENERAL_AXES];
} GeneralArgs;
