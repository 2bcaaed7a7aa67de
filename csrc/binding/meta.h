// torch's meta tensors, which have sizes, strides and a storage offset, but no memory for DLPack to export.
#pragma once

#include "binding/library.h"

typedef struct {
    const void *storage; // what its views share; null if the tensor is not meta
    DLTensor source;     // with null data
    int64_t shape[MAX_RANK], strides[MAX_RANK];
} MetaTensor;

bool describe_meta(const Library *library, PyObject *object, MetaTensor *meta);

// Addresses to plan with, which nothing may read: aligned as an allocator's are, and apart from each other
// and from all real memory. `slot` is below 16.
static inline char *imagined_memory(int slot) { return (char *)((uintptr_t)(slot + 1) << 58); }
