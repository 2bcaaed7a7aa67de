// Lays a convolution's input and grad_output out for conv/gradient.c. A thread takes eight channels of the
// eight pixels that make one piece.
#include "conv/gradient_args.h"
#include "util/pixels.h"
#include "util/scalar.h"

enum { SLABS = PIECE_ELEMENTS };

// In channel 0.
typedef struct {
    int64_t bytes;
    bool exists;
} Source;

INLINE Source pixel_at(const SlabJob *job, uint32_t place, const int *plane) {
    Source pixel = {0, true};
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) {
        const GridAxis *along = &job->axes[axis];
        const int at = take_digit(&place, along->places) * along->stride + plane[axis] * along->dilation -
                       along->padding;
        pixel.exists &= (uint32_t)at < (uint32_t)along->size;
        pixel.bytes += at * along->bytes;
    }
    pixel.exists &= place < (uint32_t)job->images;
    pixel.bytes =
        pixel.exists ? pixel.bytes + place * job->image_bytes : 0; // which can be loaded all the same
    return pixel;
}

INLINE Piece masked(Piece piece, const uint32_t *masks) {
    const Piece kept = {piece.x & masks[0], piece.y & masks[1], piece.z & masks[2], piece.w & masks[3]};
    return kept;
}

// Where the channels are neighbours, a pixel's are one load, and the block is turned over in registers.
INLINE void load_by_pixel(const char *from, const Source *pixels, Piece *channels) {
    Piece loaded[SLABS];
    UNROLL
    for (int s = 0; s < SLABS; s++) loaded[s] = *(const Piece *)(from + pixels[s].bytes);
    UNROLL
    for (int c = 0; c < PIECE_ELEMENTS; c++) {
        uint32_t pairs[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            pairs[i] =
                pair_of_halves(word_of(loaded[2 * i], c / 2), word_of(loaded[2 * i + 1], c / 2), c % 2);
        const Piece piece = {pairs[0], pairs[1], pairs[2], pairs[3]};
        channels[c] = piece;
    }
}

INLINE void load_by_channel(const char *from, int64_t channel_bytes, int count, const Source *pixels,
                            Piece *channels) {
    UNROLL
    for (int c = 0; c < PIECE_ELEMENTS; c++) {
        const char *own = from + lesser(c, count - 1) * channel_bytes;
        uint32_t pairs[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            pairs[i] = *(const uint16_t *)(own + pixels[2 * i].bytes) |
                       (uint32_t)*(const uint16_t *)(own + pixels[2 * i + 1].bytes) << 16;
        const Piece piece = {pairs[0], pairs[1], pairs[2], pairs[3]};
        channels[c] = piece;
    }
}

INLINE void copy_block(const SlabArgs *args, const SlabJob *job, int row_bytes, uint32_t index) {
    const uint32_t near = job->near_octets ? index % NEAR_OCTETS : 0;
    if (job->near_octets) index /= NEAR_OCTETS;
    const int piece = take_digit(&index, job->pieces), plane = take_digit(&index, job->planes);
    const int first = (int)(job->near_octets ? index * NEAR_OCTETS + near : index) * PIECE_ELEMENTS;
    const int count = job->channels - first;
    if (count <= 0) return;

    uint32_t rest = (uint32_t)plane, masks[4] = {0};
    int planes[CONV_AXES];
    UNROLL
    for (int axis = WIDTH; axis >= 0; axis--) planes[axis] = take_digit(&rest, job->axes[axis].planes);
    Source pixels[SLABS];
    UNROLL
    for (int s = 0; s < SLABS; s++) {
        pixels[s] = pixel_at(job, (uint32_t)(args->first + piece + s * args->slab), planes);
        masks[s / 2] |= pixels[s].exists ? 0xFFFFU << s % 2 * 16 : 0;
    }

    const char *from = job->from + first * job->channel_bytes;
    Piece channels[PIECE_ELEMENTS];
    if (job->near_octets)
        load_by_pixel(from, pixels, channels);
    else
        load_by_channel(from, job->channel_bytes, count, pixels, channels);
    UNROLL
    for (int c = 0; c < PIECE_ELEMENTS; c++) {
        const int64_t row = (int64_t)(first + c) * job->planes.value + plane;
        if (c < count) ((Piece *)(job->to + row * row_bytes))[piece] = masked(channels[c], masks);
    }
}

KERNEL(KERNEL_NAME, SLAB_THREADS, SlabArgs) {
    const SlabJob *job = &args.jobs[group_y()];
    await_previous_kernel();
    NO_UNROLL
    for (int index = group_x() * SLAB_THREADS + thread_id(); index < job->threads;
         index += args.workgroups * SLAB_THREADS)
        copy_block(&args, job, args.row_bytes[group_y()], (uint32_t)index);
}
