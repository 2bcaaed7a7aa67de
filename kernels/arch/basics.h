// What every family's header builds on.
#pragma once

#ifndef __cplusplus // where static_assert is a keyword, and a GPU compiler need have no C library
#include <assert.h>
#endif

#include "common/element.h"
#include "formats/format.h"

enum { MATRIX_SIDE = 16, MATRIX_STEP_PIECES = 4 };

typedef enum { TOKENS_PATH, WEIGHTS_PATH } Path; // whose format a branch is on

#define UNROLL _Pragma("unroll")
#ifdef __clang__ // which would otherwise unroll by vectorising
#define NO_UNROLL _Pragma("clang loop unroll(disable) vectorize(disable) interleave(disable)")
#else
#define NO_UNROLL _Pragma("unroll 1")
#endif
