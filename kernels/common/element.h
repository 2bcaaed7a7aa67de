// The element types that kernels and host code both name.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { BF16, FP16, FP32 } ElementType;

// Those three again, and what is narrower. E4M3 and E5M2 are OCP's. FNUZ has a bias one higher, no infinity,
// and its only NaN in the place of -0. E8M0 is for scales alone.
typedef enum { AS_BF16, AS_FP16, AS_FP32, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, E2M1, E8M0 } Format;

#define TYPE_OF(format) ((format) == AS_BF16 ? BF16 : (format) == AS_FP16 ? FP16 : FP32) // for those three
#define FORMAT_BITS(format) ((format) == E2M1 ? 4 : (format) == AS_FP32 ? 32 : (format) < AS_FP32 ? 16 : 8)

typedef enum { NO_ACTIVATION, SILU, GELU, GELU_TANH, RELU2, RELU } ActivationKind;

// Kernels move 16-bit operands in pieces of 16 bytes, the widest load on every chip.
enum { PIECE_BYTES = 16, PIECE_ELEMENTS = 8 };

// A buffer load has 32-bit offsets, and masks a lane by giving it this one.
#define BUFFER_REACH 0x80000000U
