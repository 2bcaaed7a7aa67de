// What the general kernels share: where an index leads, and single elements on their way in and out.
#pragma once

#include "common/activation.h"
#include "formats/dequantize.h"
#include "general/general_args.h"
#include "util/pixels.h"

// A variant's SUMS.
#define IN_FP32 0
#define IN_FP64 1
#define IN_INT32 2

// A Real is what the epilogue computes in, and Bits hold any element that a kernel loads.
#if SUMS == IN_FP64
typedef double Sum, Real;
typedef uint64_t Bits;
#elif SUMS == IN_INT32
typedef uint32_t Sum, Bits; // unsigned, so that sums wrap
typedef float Real;
#else
typedef float Sum, Real;
typedef uint32_t Bits;
#endif

typedef struct {
    int64_t bytes[TERMS], at[CONV_AXES];
} Place;

INLINE Place corner_of(const GeneralArgs *args) {
    const Place corner = {{args->corner_bytes}, {args->corner[0], args->corner[1], args->corner[2]}};
    return corner;
}

// From `place`, by an index of one kind.
INLINE Place moved(Place place, const GeneralArgs *args, AxisKind kind, int index) {
    uint32_t rest = (uint32_t)index;
    NO_UNROLL
    for (int i = args->first_axis[kind]; i < args->first_axis[kind + 1]; i++) {
        const GeneralAxis *axis = &args->axes[i];
        const uint32_t digit = (uint32_t)take_digit(&rest, axis->size);
        UNROLL
        for (int term = 0; term < TERMS; term++) place.bytes[term] += digit * axis->bytes[term];
        UNROLL
        for (int j = 0; j < CONV_AXES; j++) place.at[j] += digit * (axis->image_axis == j ? axis->step : 0);
    }
    return place;
}

// A branch between loads would wait for each, so there is one for them all. `count` is a constant.
INLINE void load_all(Bits *bits, const char *data, const int64_t *offsets, int count, Scalar type) {
#define LOAD_ALL(Type)                                                                                       \
    UNROLL                                                                                                   \
    for (int i = 0; i < count; i++) bits[i] = (Bits) * (const Type *)(data + offsets[i])
    if (SUMS == IN_FP64) {
        LOAD_ALL(uint64_t);
    } else if (scalar_bytes(type) == 4) {
        LOAD_ALL(uint32_t);
    } else if (scalar_bytes(type) == 2) {
        LOAD_ALL(uint16_t);
    } else {
        LOAD_ALL(uint8_t);
    }
#undef LOAD_ALL
}

INLINE float float_of_scalar(Scalar type, uint32_t bits) {
    if (type == AS_FP32) return float_from_bits(bits);
    return type < AS_FP32 ? widen((ElementType)type, (uint16_t)bits) : decode((Format)type, bits);
}

INLINE Sum value_of(Scalar type, Bits bits) {
#if SUMS == IN_FP64
    return double_from_bits(bits);
#elif SUMS == IN_INT32
    return type == INT8 ? (Sum)(int8_t)bits : bits;
#else
    return float_of_scalar(type, bits);
#endif
}

INLINE Bits load_term(const GeneralArgs *args, int term, const int64_t *offsets) {
    Bits bits = 0;
    load_all(&bits, args->data[term], &offsets[term], 1, args->types[term]);
    return bits;
}

INLINE Real real_term(const GeneralArgs *args, int term, const int64_t *offsets) {
    const Bits bits = load_term(args, term, offsets);
#if SUMS == IN_FP64
    return double_from_bits(bits);
#else
    return args->types[term] == AS_FP32 ? float_from_bits(bits)
                                        : widen(args->types[term] == AS_FP16 ? FP16 : BF16, (uint16_t)bits);
#endif
}

// An int32 result has only a bias and a residual, and an fp64 one no activation but ReLU.
INLINE void store_result(const GeneralArgs *args, const int64_t *offsets, Sum sum) {
    char *to = args->data[TERM_OUT] + offsets[TERM_OUT];
    if (SUMS == IN_INT32 && args->types[TERM_OUT] == AS_INT32) {
        if (args->data[TERM_BIAS]) sum += (Sum)load_term(args, TERM_BIAS, offsets);
        if (args->data[TERM_RESIDUAL]) sum += (Sum)load_term(args, TERM_RESIDUAL, offsets);
        *(Sum *)to = sum;
        return;
    }
    Real value = (SUMS == IN_INT32 ? (Real)(int32_t)sum : (Real)sum) * (Real)args->alpha;
    if (args->data[TERM_BIAS]) value += real_term(args, TERM_BIAS, offsets);
    if (args->data[TERM_RESIDUAL]) value += real_term(args, TERM_RESIDUAL, offsets) * (Real)args->beta;
#if SUMS == IN_FP64
    if (args->activation && value < 0) value = 0;
#else
    apply_activation(args->activation, 1, &value, 1);
#endif
    if (args->data[TERM_MULTIPLIER]) value *= real_term(args, TERM_MULTIPLIER, offsets);
    if (SUMS == IN_FP64 || args->types[TERM_OUT] == AS_FP32)
        *(Real *)to = value;
    else
        *(uint16_t *)to = narrow((ElementType)args->types[TERM_OUT], (float)value);
}
