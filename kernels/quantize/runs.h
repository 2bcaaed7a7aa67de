// A thread's run of 32 elements: loaded, measured, encoded and stored.
#pragma once

#include "quantize/args.h"
#include "util/octet.h"
#include "util/pixels.h"

typedef struct {
    float value[RUN];
} Run;

INLINE int64_t workgroup_id(const QuantizeLaunch *launch) {
    return (int64_t)group_y() * launch->grid_width + group_x();
}

INLINE Run load_whole_run(ElementType type, const void *data, int64_t offset) {
    const Piece *from = (const Piece *)((const char *)data + offset * (type == FP32 ? 4 : 2));
    Run run;
    UNROLL
    for (int64_t i = 0; i < RUN / PIECE_ELEMENTS; i++) {
        const Octet octet = type == FP32 ? octet_of(from[2 * i], from[2 * i + 1]) : widened(type, from[i]);
        UNROLL
        for (int j = 0; j < PIECE_ELEMENTS; j++) run.value[i * PIECE_ELEMENTS + j] = octet.value[j];
    }
    return run;
}

// Past the row's end it holds zeros.
INLINE Run load_run(const QuantizeArgs *job, int row, int first) {
    const int64_t offset = row_offset(&job->values, row);
    if (job->is_aligned && first + RUN <= job->k) {
        if (job->type == BF16) return load_whole_run(BF16, job->values.data, offset + first);
        if (job->type == FP16) return load_whole_run(FP16, job->values.data, offset + first);
        return load_whole_run(FP32, job->values.data, offset + first);
    }
    const MatrixView by_offset = {job->values.data, 1, job->values.column_stride};
    Run run;
    UNROLL
    for (int i = 0; i < RUN; i++)
        run.value[i] = first + i < job->k ? load_element(job->type, by_offset, offset, first + i) : 0;
    return run;
}

INLINE uint32_t peak_of(const Run *run) {
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < RUN; i++) peak = greater(peak, magnitude_bits(run->value[i]));
    return peak;
}

// Every lane of a wave must call it.
INLINE uint32_t peak_of_four_lanes(uint32_t peak) {
    peak = greater(peak, from_lane_in_quad(peak, 1));
    return greater(peak, from_lane_in_quad(peak, 2));
}

// The run's nth word of codes, low ones first.
INLINE uint32_t encode_word(Format format, const Run *run, int index) {
    const int count = 32 / code_bits(format);
    uint32_t word = 0;
    UNROLL
    for (int i = 0; i < count; i++)
        word |= encode(format, run->value[index * count + i]) << i * code_bits(format);
    return word;
}

INLINE void store_whole_run(Format format, const Run *run, Piece *to) {
    UNROLL
    for (int i = 0; i < code_bits(format) / 4; i++) {
        const Piece piece = {encode_word(format, run, 4 * i), encode_word(format, run, 4 * i + 1),
                             encode_word(format, run, 4 * i + 2), encode_word(format, run, 4 * i + 3)};
        to[i] = piece;
    }
}
