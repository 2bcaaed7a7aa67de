// Eight neighbouring floats, which are one piece in 16 bits.
#pragma once

#include "util/scalar.h"

typedef struct {
    float value[PIECE_ELEMENTS];
} Octet;

INLINE Piece narrowed(ElementType type, const float *value) {
    const Piece piece = {narrow_pair(type, value[0], value[1]), narrow_pair(type, value[2], value[3]),
                         narrow_pair(type, value[4], value[5]), narrow_pair(type, value[6], value[7])};
    return piece;
}

INLINE Piece piece_of_floats(const float *value) {
    const Piece piece = {bits_from_float(value[0]), bits_from_float(value[1]), bits_from_float(value[2]),
                         bits_from_float(value[3])};
    return piece;
}

INLINE Octet octet_of(Piece low, Piece high) {
    const Octet octet = {{float_from_bits(low.x), float_from_bits(low.y), float_from_bits(low.z),
                          float_from_bits(low.w), float_from_bits(high.x), float_from_bits(high.y),
                          float_from_bits(high.z), float_from_bits(high.w)}};
    return octet;
}

INLINE Octet add_octets(Octet a, Octet b) {
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) a.value[i] += b.value[i];
    return a;
}

INLINE Octet widened(ElementType type, Piece piece) {
    Octet octet;
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i += 2) {
        octet.value[i] = widen(type, (uint16_t)word_of(piece, i / 2));
        octet.value[i + 1] = widen_high(type, word_of(piece, i / 2));
    }
    return octet;
}

INLINE Octet repeated(float value) {
    const Octet octet = {{value, value, value, value, value, value, value, value}};
    return octet;
}

INLINE Octet times(Octet values, float factor) {
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) values.value[i] *= factor;
    return values;
}

// Rounded once, which add_octets() of times() is not.
INLINE Octet times_plus(Octet values, float factor, Octet terms) {
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) terms.value[i] += values.value[i] * factor;
    return terms;
}

INLINE Octet less(Octet values, float subtrahend) {
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++) values.value[i] -= subtrahend;
    return values;
}

// To an aligned run.
INLINE void store_octet(ElementType type, void *data, int64_t offset, Octet values) {
    if (type == FP32) {
        Piece *to = (Piece *)((float *)data + offset);
        to[0] = piece_of_floats(values.value);
        to[1] = piece_of_floats(values.value + 4);
    } else {
        *(Piece *)((uint16_t *)data + offset) =
            type == FP16 ? narrowed(FP16, values.value) : narrowed(BF16, values.value);
    }
}

// Neighbours are added first, and then their sums, in place. So a kernel may add some neighbouring splits of
// K itself and leave the rest to another, and the bits stay the same. `count` is 1, 2, 4 or 8.
INLINE float sum_in_pairs(float *terms, int count) {
    UNROLL
    for (int i = 0; i < count - 1; i++) terms[i] = terms[2 * i % count] + terms[(2 * i + 1) % count];
    return terms[count > 1 ? count - 2 : 0];
}

INLINE Octet octets_in_pairs(Octet *terms, int count) {
    UNROLL
    for (int i = 0; i < count - 1; i++)
        terms[i] = add_octets(terms[2 * i % count], terms[(2 * i + 1) % count]);
    return terms[count > 1 ? count - 2 : 0];
}
