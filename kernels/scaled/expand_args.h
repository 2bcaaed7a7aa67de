// The arguments of dequantize()'s kernel, which the CPU back end takes too.
#pragma once

#include "tile/pass_args.h"

// EXPAND_LANES lanes share a segment of a row. Each has one piece in every span of it.
enum {
    EXPAND_LANES = SCALE_BLOCK / PIECE_ELEMENTS,
    EXPAND_SPANS = 8,
    SEGMENT_K = EXPAND_SPANS * SCALE_BLOCK,
    GROUP_SEGMENTS = PASS_THREADS / EXPAND_LANES,
};

// Writes the values of a batch of weights into dense rows.
typedef struct {
    ScaleMap scale_map;
    Operand from;
    Output out; // only its data, its type and its scale
    // In bytes. A span is 128 of K, which in every layout is whole groups and whole preshuffled runs.
    int64_t code_span_stride, scale_span_stride, zero_span_stride;
    int32_t rows, k;
    Divisor row_segments;
    int32_t segments, workgroups; // of one matrix
    int32_t first_matrix;
    int32_t is_in_words; // every piece's codes fill aligned words
} ExpandArgs;
