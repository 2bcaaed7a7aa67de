// A tensor argument as the operations see it, and the checks that they all make.
#pragma once

#include <dlpack/dlpack.h>

#include "common/matrix_view.h"
#include "core/device.h"
#include "core/text.h"
#include "formats/traits.h"

#define BYTE_DTYPE ((DLDataType){kDLUInt, 8, 1})

enum { MAX_RANK = 64 }; // torch's and NumPy's limit too

typedef struct {
    Platform platform;
    int index;
} Place;

typedef struct {
    const char *name; // of the argument, for messages
    char *data;
    DLDataType dtype;
    Place place;
    bool writable;
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; // in elements; zero on an axis of size 1
} Tensor;

// Refuses what cannot be addressed, so that later arithmetic on shapes and strides cannot overflow.
bool tensor_from_dlpack(Tensor *tensor, const char *name, const DLTensor *source, Error *error);

// Whether every element lies within so many bytes from the first. No stride may be negative.
bool fits_in(const Tensor *tensor, int64_t bytes);

// Gives row-major strides to a tensor whose name, type and shape are set.
bool make_contiguous(Tensor *tensor, Error *error);

// Starts the description of a result, which has no memory yet.
void begin_result(Tensor *result, Place place);

// Makes a row-major tensor's axis the innermost in memory. Its shape stays.
void move_axis_innermost(Tensor *tensor, int axis);
bool is_row_major(const Tensor *tensor);

int64_t item_bytes(const Tensor *tensor);
bool is_empty(const Tensor *tensor);
bool holds_one(const Tensor *tensor);

// Of the one axis from `first` on that is longer than 1, or zero if none is.
int64_t only_stride(const Tensor *tensor, int first);

bool same_shape(const Tensor *a, const Tensor *b);
bool same_dtype(DLDataType a, DLDataType b);

// False for a type that is none of bf16, fp16 and fp32.
bool element_type_of(DLDataType dtype, ElementType *type);
DLDataType dtype_of(ElementType type);
static inline int element_bytes(ElementType type) { return type == FP32 ? 4 : 2; }

static inline void advance(MatrixView *view, ElementType type, int64_t elements) {
    if (elements) view->data = (char *)view->data + elements * element_bytes(type);
}

// A byte, uint8 or int8, is taken for two fp4. False for a type that has no Format.
bool format_of(DLDataType dtype, Format *format);

// The same where the caller has named the codec, and so a byte may be another format.
bool format_in_codec(DLDataType dtype, Codec codec, Format *format);

DLDataType dtype_of_format(Format format);

const char *element_name(ElementType type); // as torch and NumPy spell it
Text dtype_text(DLDataType dtype);
Text format_text(Format format);      // its type, unless that would not tell it from another
Text type_text(const Tensor *tensor); // "None" if it is null
Text shape_text(const Tensor *tensor);
Text place_text(Place place);

// `tensor` may be null, for an argument that was left out.
bool check_same_place(const Tensor *tensor, const Tensor *first, Error *error);

// That `out` has the type, shape and place of `wanted`.
bool check_matches(const Tensor *out, const Tensor *wanted, Error *error);
