// The element types and sizes that kernels and host code both name.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { BF16, FP16, FP32 } ElementType;

typedef enum { NO_ACTIVATION, SILU, GELU, GELU_TANH, RELU2, SWIGLUSTEP, SITU, RELU } ActivationKind;

// A piece is 16 bytes, the widest load on every chip. It holds so many 16-bit elements.
enum { PIECE_BYTES = 16, PIECE_ELEMENTS = 8 };

// A buffer load has 32-bit offsets. One with this bit set is out of range, and loads zeros.
#define BUFFER_REACH 0x80000000U

// For constant expressions.
#define LESSER(a, b) ((int)(a) < (int)(b) ? (int)(a) : (int)(b))
#define GREATER(a, b) ((int)(a) > (int)(b) ? (int)(a) : (int)(b))
