// Arithmetic on sizes, which are never negative.
#pragma once

#include <stdint.h>

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The greatest.
static inline int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// At least 1.
static inline int64_t power_of_two_below(int64_t value) {
    return INT64_C(1) << (63 - __builtin_clzll((uint64_t)larger(value, 1)));
}

// The size of equal parts of at most `most`, in whole units where that allows.
static inline int64_t even_part(int64_t count, int64_t most, int64_t unit) {
    if (count <= most) return larger(count, 1);
    return most < unit ? most : round_up(ceil_div(count, ceil_div(count, most - most % unit)), unit);
}
