// The checks that operations share.
#pragma once

#include "core/tensor.h"

bool parse_out_dtype(const char *name, ElementType *type, Error *error);

// The CPU reads an element at any address. A GPU would fault, or round the address down.
bool check_aligned(const Tensor *tensor, Error *error);

// `bias` and `out_dtype` may be null. Gives the result's type.
bool check_product_types(const Tensor *first, const Tensor *weight, const Tensor *bias, const char *out_dtype,
                         bool takes_fp32, DLDataType *result, Error *error);

// That it is from `least` to 2^31 - 1.
bool check_range(const char *name, int64_t value, int64_t least, Error *error);

// `operands` ends with `out` and `workspace`. All but the first may be null.
bool check_places(const Tensor *const *operands, int count, Error *error);

// That `out`, if there is one, can take `result`, and that a GPU can address every element.
bool check_memory(const Tensor *const *operands, int count, const Tensor *result, Platform platform,
                  Error *error);

// Null for a residual that is `out` itself. That is safe, as the thread that reads an element writes it too.
const Tensor *unless_same_view(const Tensor *residual, const Tensor *out);

// A row-major result that is like `input`, but for its type and the length of its last axis.
bool describe_like(Tensor *result, const Tensor *input, DLDataType dtype, int64_t length, Error *error);

// That a tensor which is added to a product, or multiplies it, has a type that kernels read. It may be null.
bool check_float_term(const Tensor *term, Error *error);

// That it broadcasts to the result. It may be null, and need not be a bias.
bool check_bias_shape(const Tensor *bias, const Tensor *result, Error *error);

// The codes of an MX operand, the elements in a row of them, and their scales, which are refused if null.
bool check_mx_format(const Tensor *data, Format *format, Error *error);
bool check_mx_length(const Tensor *data, Format format, int64_t *k, Error *error);
bool check_mx_scale(const Tensor *scale, const char *name, const Tensor *data, int64_t k, Error *error);
bool is_e8m0(DLDataType dtype);

// For a tensor that has passed check_product_types().
ElementType checked_type(const Tensor *tensor);
