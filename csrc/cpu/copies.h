// Copies of evenly spaced items, at any address.
#pragma once

#include <stdint.h>
#include <string.h>

static inline void copy_each(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                             int64_t count, size_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

// Items have 1, 2, 4, 8 or 16 bytes, and strides count bytes.
static inline void copy_run(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count,
                            int bytes) {
    if (to_stride == bytes && from_stride == bytes) {
        memcpy(to, from, (size_t)(count * bytes));
        return;
    }
    switch (bytes) { // a loop for each size, with no call inside it
    case 1: copy_each(to, to_stride, from, from_stride, count, 1); break;
    case 2: copy_each(to, to_stride, from, from_stride, count, 2); break;
    case 4: copy_each(to, to_stride, from, from_stride, count, 4); break;
    case 8: copy_each(to, to_stride, from, from_stride, count, 8); break;
    default: copy_each(to, to_stride, from, from_stride, count, 16); break;
    }
}
