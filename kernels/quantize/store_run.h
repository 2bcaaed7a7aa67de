// A run as 8-bit codes under a float scale, into rows of any length.
#pragma once

#include "formats/fp8.h"
#include "quantize/runs.h"

INLINE uint32_t int8_word(const Run *run, int index) {
    uint32_t word = 0;
    UNROLL
    for (int i = 0; i < 4; i++) word |= encode_int8(run->value[4 * index + i]) << 8 * i;
    return word;
}

// `is_int8` is a constant. Otherwise the job says which e4m3.
INLINE void store_run(const QuantizeArgs *job, bool is_int8, int row, int first, Run run, float scale) {
    UNROLL
    for (int i = 0; i < RUN; i++) run.value[i] /= scale;
    uint8_t *to = (uint8_t *)job->data + (int64_t)row * job->k + first;
    const bool is_whole = first + RUN <= job->k && (uintptr_t)to % PIECE_BYTES == 0;
    UNROLL
    for (int top = 0; top < RUN; top += PIECE_BYTES) {
        uint32_t words[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            words[i] = is_int8 ? int8_word(&run, top / 4 + i) : encode_word(E4M3, &run, top / 4 + i);
        UNROLL
        for (int i = 0; i < 4 && !is_int8 && is_fnuz(job->format); i++) words[i] = e4m3_as_fnuz(words[i]);
        const Piece piece = {words[0], words[1], words[2], words[3]};
        if (is_whole) *(Piece *)(to + top) = piece;
        UNROLL
        for (int i = 0; i < PIECE_BYTES && !is_whole; i++)
            if (first + top + i < job->k) to[top + i] = (uint8_t)(words[i / 4] >> i % 4 * 8);
    }
}
